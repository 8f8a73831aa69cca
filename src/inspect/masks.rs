//! Recognises an input that is a mask, by how the graph uses it.

use crate::onnx::{DataType, Index, Node, ValueInfo};

/// Operators after which a mask is still that mask.
#[rustfmt::skip]
const MOVES: [&str; 10] = [
    "Cast", "Expand", "Identity", "Reshape", "Resize", "Slice", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
];
/// A score under this hides a key.
const HIDES: f64 = -1000.0;

/// The value with which an input hides nothing, if it is a mask.
pub fn open_value(index: &Index, input: &ValueInfo) -> Option<f32> {
    let (mut pending, mut votes) = (vec![(input.name(), true)], Vec::new());
    let (mut seen, mut has_other_uses) = (std::collections::HashSet::new(), false);
    // `is_upright` is false where ones and zeros have changed places.
    while let Some((tensor, is_upright)) = pending.pop() {
        for node in index
            .consumers(tensor)
            .iter()
            .filter(|it| seen.insert(it.output_at(0)))
        {
            match used_by(index, node, tensor) {
                Use::Passes(same) => pending.push((node.output_at(0), is_upright == same)),
                Use::Opens(with_one) => votes.push(is_upright == with_one),
                Use::Other => has_other_uses |= !node.is("Shape"),
            }
        }
    }
    // One product with a float may as well apply a gain, which is not for us to fill in.
    let is_mask = input.element_type() == Some(DataType::BOOL)
        || input.name().to_lowercase().contains("mask")
        || votes.len() > 2 && !has_other_uses;
    let first = *votes.first().filter(|_| is_mask)?;
    votes
        .iter()
        .all(|&it| it == first)
        .then_some(f32::from(first))
}

enum Use {
    /// Whether as it is, or inverted.
    Passes(bool),
    /// Whether it is a one that hides nothing.
    Opens(bool),
    Other,
}

fn used_by(index: &Index, node: &Node, mask: &str) -> Use {
    let is_first = node.input_at(0) == mask;
    let scalar =
        |at| index.scalar(index.source_through(node.input_at(at), &["CastLike", "Expand"]));
    match (node.standard_op(), scalar(usize::from(is_first))) {
        (op, _) if MOVES.contains(&op) && is_first => Use::Passes(true),
        ("Not", _) | ("Equal", Some(0.0)) => Use::Passes(false),
        ("Sub", Some(1.0)) if !is_first => Use::Passes(false),
        ("And", _) | ("Equal", Some(1.0)) => Use::Passes(true),
        ("Mul", Some(..HIDES)) => Use::Opens(false),
        ("Mul", None) if node.inputs().all(|it| index.constant(it).is_none()) => {
            let signal = node.input_at(usize::from(is_first));
            let mut readers = index.consumers(node.output_at(0)).iter();
            readers
                .find_map(|it| undone_by(index, it, [signal, node.output_at(0)]))
                .unwrap_or(Use::Opens(true))
        }
        ("Where", _) if is_first => match (scalar(1), scalar(2)) {
            (Some(chosen), Some(other)) => Use::Opens(chosen > other),
            (None, Some(_)) => Use::Opens(true),
            (Some(_), None) => Use::Opens(false),
            (None, None) => Use::Other,
        },
        _ => Use::Other,
    }
}

/// Where `reader` takes a masked signal off the whole one, or makes a blend of two ends with it.
fn undone_by(index: &Index, reader: &Node, [signal, masked]: [&str; 2]) -> Option<Use> {
    (reader.is("Add") || reader.is("Sub")).then_some(())?;
    let start = reader.inputs().find(|it| *it != masked)?;
    if reader.is("Sub") && start == signal {
        return Some(Use::Opens(false));
    }
    let difference = index.written_by(signal, "Sub")?;
    let end = difference.input_at(1 - difference.inputs().position(|it| it == start)?);
    Some(match [start, end].map(|it| index.constant(it).is_some()) {
        [false, true] => Use::Opens(false),
        [true, false] => Use::Opens(true),
        _ => Use::Other,
    })
}
