//! Brings the inputs and outputs of an export into the form that the other passes expect.

pub mod istft;
pub mod lengths;
pub mod start;
pub mod state;

use crate::onnx::{Model, Patch, ValueInfo};
use anyhow::Result;

/// Operators whose result holds their first input's values, in another shape or type.
pub const MOVES: [&str; 7] = [
    "Cast",
    "Expand",
    "Identity",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// Gives the readers of an input what `compute` returns. The `new_inputs` take its place.
fn replace_input(
    model: &mut Model,
    input: &str,
    new_inputs: Vec<ValueInfo>,
    compute: impl FnOnce(&mut Patch) -> Result<String>,
) -> Result<()> {
    let mut patch = Patch::new(model, &format!("{input}/"));
    let (inner, graph) = (patch.fresh("value"), &mut model.graph);
    let place = graph.input.iter().position(|it| it.name() == input);
    graph.rename(&[(input.into(), inner.clone())].into());
    let place = place.map_or(0..0, |at| at..at + 1);
    graph.input.splice(place, new_inputs);
    patch.outputs.clone_from(&graph.output);
    let value = compute(&mut patch)?;
    patch.bind(&value, &inner);
    patch.apply(model).map(drop)
}
