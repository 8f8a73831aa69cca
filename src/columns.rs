//! Rows of text, lined up.

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).add_rows(
        rows.into_iter()
            .map(|row| row.map(|cell| cell.replace('\n', " "))),
    );
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    table
        .lines()
        .map(|line| line.trim_end().to_owned())
        .collect()
}
