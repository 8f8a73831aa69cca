//! `engine-build inspect --kernels`.

use super::console::table_under;
use crate::inspect::kernels::{Costs, KernelCost, Total};

/// Of a kernel's nodes, in the table.
const MOST_NODES: usize = 3;

pub fn lines(costs: &Costs, has_all_nodes: bool) -> Vec<String> {
    let shapes = match costs.shapes.0.is_empty() {
        true => "its fixed shapes".into(),
        false => costs.shapes.to_string(),
    };
    let mut lines = vec![format!("Profile {}, at {shapes}.", costs.profile)];
    let head = [
        "#",
        "kind",
        "vectorised",
        "GFLOP",
        "MB",
        "of bytes",
        "floor ms",
        "nodes",
    ];
    let rows = costs
        .kernels
        .iter()
        .enumerate()
        .map(|row| cells(row, has_all_nodes));
    lines.extend(table_under(head, rows));
    lines.push(String::new());
    let head = ["", "kernels", "GFLOP", "MB", "floor ms"];
    let totals = [
        ("dense layers", &costs.dense),
        ("other kernels", &costs.other),
        ("total", &costs.total),
    ];
    lines.extend(table_under(head, totals.map(total_cells)));
    lines.push(format!("\nFused attentions: {}", costs.fused_attentions));
    let largest = costs.largest_scalar().map(|(number, kernel)| {
        format!(
            "#{number}, with {} of the bytes",
            percent(kernel.share_of_bytes)
        )
    });
    lines.push(format!(
        "Largest scalar generated kernel: {}",
        largest.as_deref().unwrap_or("none")
    ));
    if costs.total.unknown > 0 {
        lines.push(format!(
            "Kernels with an unknown figure, which the totals and shares leave out: {}",
            costs.total.unknown
        ));
    }
    lines.push(format!(
            "The floor of {:.3} ms follows from {} TFLOP/s and {} TB/s. It is not a measurement: nothing was run.",
            costs.total.floor_ms, costs.rates.tflop_per_second, costs.rates.terabytes_per_second
        ));
    lines
}

fn cells((number, kernel): (usize, &KernelCost), has_all_nodes: bool) -> [String; 8] {
    let most = if has_all_nodes {
        usize::MAX
    } else {
        MOST_NODES
    };
    let (shown, others) = kernel.nodes.split_at(most.min(kernel.nodes.len()));
    let more = (!others.is_empty()).then(|| format!(" and {} more", others.len()));
    [
        number.to_string(),
        kernel.kind.clone(),
        kernel
            .vectorised
            .map_or("-", |is| if is { "yes" } else { "no" })
            .into(),
        figure(kernel.flop.map(|flop| flop as f64 / 1e9)),
        figure(kernel.bytes.map(|bytes| bytes as f64 / 1e6)),
        percent(kernel.share_of_bytes),
        figure(kernel.floor_ms),
        shown.join(", ") + &more.unwrap_or_default(),
    ]
}

fn total_cells((title, total): (&str, &Total)) -> [String; 5] {
    let bound = if total.unknown > 0 { "at least " } else { "" };
    let [flop, bytes, floor] = [
        total.flop as f64 / 1e9,
        total.bytes as f64 / 1e6,
        total.floor_ms,
    ]
    .map(|value| format!("{bound}{value:.3}"));
    [title.into(), total.kernels.to_string(), flop, bytes, floor]
}

fn figure(value: Option<f64>) -> String {
    value.map_or("unknown".into(), |value| format!("{value:.3}"))
}

fn percent(share: Option<f64>) -> String {
    share.map_or("unknown".into(), |share| format!("{:.2}%", share * 100.0))
}
