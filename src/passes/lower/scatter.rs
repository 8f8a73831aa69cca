//! An overlap-add that is written as a scatter, as `torch.istft` and `scatter_add_` are exported.
//!
//! Its indices are a table with a row for each frame: the frame's start, plus the places within it.

use super::masked_division;
use super::site::Site;
use crate::onnx::{DataType, Extent, Index, Node, axis_in};
use crate::passes::overlap::{MOST_PIECES, Overlap};
use anyhow::{Context, Result, ensure};

/// Operators that keep the order of their first input's values.
const KEEPS_ORDER: [&str; 6] = [
    "Cast",
    "Flatten",
    "Identity",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
];

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let (node, index) = (site.node, site.index);
    if node.text("reduction") != Some(b"add") {
        ensure!(node.is("ScatterND"), "it is not an overlap-add");
        return masked_division::body(site);
    }
    let shape = index.extents(node.input_at(0));
    let shape = shape.context("the graph does not show its input's shape")?;
    let (axis, indices) =
        flat_indices(index, node, shape.len()).context("it does not add along one axis")?;
    let table = Table::of(index, indices).context("its indices are not those of an overlap-add")?;
    let Overlap { frame, hop } = table.overlap;
    let pieces = table.overlap.pieces();
    ensure!(
        pieces <= MOST_PIECES,
        "{pieces} frames overlap, and the lowering takes up to {MOST_PIECES}"
    );
    let is_silent = is_zeros(index, node.input_at(0));
    let (data, updates) = (site.computed_input(0)?, site.computed_input(2)?);
    let (patch, rank) = (&mut *site.patch, shape.len() as i64);
    ensure!(
        rank <= 3 && index.rank(node.input_at(2)) == Some(shape.len()),
        "the lowering takes up to three axes, and updates that have as many"
    );

    // Time goes last, as [batch, channels, time].
    let mut order = Vec::from_iter(0..rank);
    order.swap(axis, shape.len() - 1);
    let is_last = axis + 1 == shape.len();
    let mut rows = if is_last {
        updates
    } else {
        patch.transpose(&updates, &order)
    };
    let missing = Vec::from_iter(rank - 1..2);
    if rank < 3 {
        rows = patch.op_ints("Unsqueeze", &rows, &[&missing]);
    }
    let (split, by_frame) = match table.is_transposed {
        false => ([0, 0, -1, frame], [0, 2, 1, 3]),
        true => ([0, 0, frame, -1], [0, 3, 1, 2]),
    };
    let rows = patch.op_ints("Reshape", &rows, &[&split]);
    let rows = patch.transpose(&rows, &by_frame);
    let added = table.overlap.add(patch, &rows);
    let made = table.frames.offset(pieces).and_then(|it| it.scaled(hop));
    let surplus = made.and_then(|it| it.minus(&shape[axis])?.fixed());
    let mut sum =
        match surplus.context("its input's length does not follow from the number of frames")? {
            surplus @ 1.. => patch.slice(&added, 2, 0, -surplus),
            surplus => patch.op_ints("Pad", &added, &[&[0, 0, 0, 0, 0, -surplus]]),
        };
    if rank < 3 {
        sum = patch.op_ints("Squeeze", &sum, &[&missing]);
    }
    if !is_last {
        sum = patch.transpose(&sum, &order);
    }
    if !is_silent {
        sum = patch.op("Add", &[&data, &sum]);
    }
    Ok(vec![site.typed_like(0, &sum)])
}

fn is_zeros(index: &Index, tensor: &str) -> bool {
    let source = index.source_through(
        tensor,
        &[&KEEPS_ORDER[..], &["Expand", "Transpose"]].concat(),
    );
    match index.written_by(source, "ConstantOfShape") {
        Some(node) => node.attribute("value").is_none_or(|value| {
            (value.t.as_ref()).is_some_and(|it| it.values().is_ok_and(|it| it == [0.0]))
        }),
        None => index.scalar(source) == Some(0.0),
    }
}

/// The axis that a node adds along, and the indices that every row has on it.
fn flat_indices<'a>(index: &Index<'a>, node: &'a Node, rank: usize) -> Option<(usize, &'a str)> {
    let indices = node.input_at(1);
    if node.is("ScatterND") {
        return matches!(index.sizes(indices)?[..], [_, Some(1)]).then_some((0, indices));
    }
    let axis = axis_in(rank, node.int("axis").unwrap_or(0))?;
    let shared = index.source_through(indices, &["Cast", "Expand", "Identity"]);
    let (own, all) = (index.extents(shared)?, index.extents(node.input_at(0))?);
    let is_own_axis = |(at, size): (usize, &Extent)| at + rank == axis + own.len() || size.is(1);
    // Updates that cover only some of the rows would leave the others alone.
    let written = index.extents(indices)?;
    let covers = (0..rank).all(|at| at == axis || written.get(at) == all.get(at));
    (covers && own.iter().enumerate().all(is_own_axis)).then_some((axis, shared))
}

struct Table {
    overlap: Overlap,
    frames: Extent,
    /// Whether it has a column for each frame.
    is_transposed: bool,
}

impl Table {
    fn of(index: &Index, indices: &str) -> Option<Self> {
        let mut table = index.source_through(indices, &KEEPS_ORDER);
        // `unfold` looks each place up in a count from zero.
        if let Some(gather) = index.written_by(table, "Gather") {
            (step_of(index, gather.input_at(0)) == Some(1)).then_some(())?;
            table = index.source_through(gather.input_at(1), &KEEPS_ORDER);
        }
        let sum = index.written_by(table, "Add")?;
        let read = |[starts, within]: [&str; 2]| {
            let ((frames_axis, frames), (own_axis, frame)) =
                (long_axis(index, starts)?, long_axis(index, within)?);
            let overlap = Overlap {
                frame: frame
                    .fixed()
                    .filter(|_| step_of(index, within) == Some(1))?,
                hop: step_of(index, starts)?,
            };
            let is_sound = |size: i64| (1..=i32::MAX.into()).contains(&size);
            (frames_axis != own_axis && is_sound(overlap.frame) && is_sound(overlap.hop)).then_some(
                Self {
                    overlap,
                    frames,
                    is_transposed: frames_axis < own_axis,
                },
            )
        };
        let (first, second) = (sum.input_at(0), sum.input_at(1));
        read([first, second]).or_else(|| read([second, first]))
    }
}

/// A tensor's only axis that is longer than 1, counted from the last, with its size.
fn long_axis(index: &Index, tensor: &str) -> Option<(usize, Extent)> {
    let sizes = index.extents(tensor)?.iter().rev().enumerate();
    let mut long = sizes.filter(|(_, size)| !size.is(1));
    let (axis, size) = long.next().filter(|_| long.next().is_none())?;
    Some((axis, size.clone()))
}

/// By how much a tensor's values rise, if they do so evenly from zero.
fn step_of(index: &Index, tensor: &str) -> Option<i64> {
    let whole = |name: &str| {
        index
            .scalar(name)
            .filter(|it| it.fract() == 0.0)
            .map(|it| it as i64)
    };
    if let Some(stored) = index
        .constant(tensor)
        .filter(|it| it.element_type() != DataType::BOOL)
    {
        let values = stored.values().ok()?;
        let step = *values.get(1)?;
        let is_even = values
            .iter()
            .enumerate()
            .all(|(at, &value)| value == at as f64 * step);
        return (is_even && step.fract() == 0.0).then_some(step as i64);
    }
    let node = index.producer(tensor)?;
    let (first, second) = (node.input_at(0), node.input_at(1));
    match node.standard_op() {
        "Range" => whole(node.input_at(2)).filter(|_| whole(first) == Some(0)),
        "Mul" => match whole(second) {
            Some(factor) => step_of(index, first)?.checked_mul(factor),
            None => step_of(index, second)?.checked_mul(whole(first)?),
        },
        op if KEEPS_ORDER.contains(&op) => step_of(index, first),
        _ => None,
    }
}
