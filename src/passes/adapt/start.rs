//! Gives a state a start other than zeros.
//!
//! Every runner starts a stream with zeros in all of its state. So the start is stored in the graph,
//! and one more state, which is zero only on the first call, chooses it.

use super::replace_input;
use crate::onnx::{DataType, Dim, Model, TensorProto, ValueInfo, state_output_for};
use anyhow::{Context, Result, ensure};

const FLAG: &str = "_is_set";

/// The state whose start this input chooses, if it is such an input.
pub fn state_of_flag(input: &str) -> Option<&str> {
    input.strip_suffix(FLAG)
}

/// `value` is for one signal, in the state's type.
pub fn set(model: &mut Model, state: &ValueInfo, mut value: TensorProto) -> Result<()> {
    let (input, flag) = (state.name(), format!("{}{FLAG}", state.name()));
    let dims = state.dims().context("it declares no shape")?;
    ensure!(
        dims.iter().skip(1).all(|dim| dim.fixed().is_some()),
        "it grows, so its start cannot be built in; leave it out here, and put it in the file that you decode"
    );
    let sizes = Vec::from_iter(dims.iter().map(|dim| dim.fixed().unwrap_or(1) as i64));
    let long = |sizes: &[i64]| Vec::from_iter(sizes.iter().copied().filter(|&size| size != 1));
    ensure!(
        long(&sizes) == long(&value.dims),
        "expected the shape {sizes:?}, found {:?}",
        value.dims
    );
    value.dims = sizes;
    let batch = dims.first().filter(|dim| dim.fixed().is_none());
    let rows = [batch.cloned().unwrap_or(Dim::Fixed(1))];
    let declared = |name: &str| ValueInfo::tensor(name, DataType::I32, Some(&rows));
    replace_input(
        model,
        input,
        vec![state.clone(), declared(&flag)],
        |patch| {
            let next = state_output_for(&flag);
            patch.claim(&flag).and(patch.claim(&next))?;
            let one = patch.constant(
                "one",
                TensorProto::from_bytes(DataType::I32, &[], 1i32.to_le_bytes().into()),
            );
            let ones = patch.op("Max", &[&flag, &one]);
            patch.bind(&ones, &next);
            patch.outputs.push(declared(&next));
            let shape = Vec::from_iter((0..dims.len()).map(|axis| if axis == 0 { -1 } else { 1 }));
            let column = patch.op_ints("Reshape", &flag, &[&shape]);
            let (is_set, start) = (
                patch.cast(&column, DataType::BOOL),
                patch.constant("start", value),
            );
            if state.element_type() != Some(DataType::BOOL) {
                return Ok(patch.op("Where", &[&is_set, input, &start]));
            }
            // ONNX Runtime has no Where for truth values.
            let [own, start] = [input, &start].map(|it| patch.cast(it, DataType::I32));
            let chosen = patch.op("Where", &[&is_set, &own, &start]);
            Ok(patch.cast(&chosen, DataType::BOOL))
        },
    )
}
