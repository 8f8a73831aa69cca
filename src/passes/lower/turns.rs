//! A running phase that is kept small by taking off whole turns, as RVC's is.
//!
//! Where it takes them off depends on the length, and rounding takes off thousands too many, after
//! which float32 can no longer follow the pitch. Whole turns do not matter, so this leaves them out
//! and sums in integers. The phase is then the same at any length, in steps, and on any device.

use super::site::Site;
use crate::onnx::{DataType, Sizes, TensorProto};
use crate::passes::phase;
use anyhow::{Context, Result, ensure};

const TURN: i64 = 1 << 40;

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let (node, index) = (site.node, site.index);
    let add = index.written_by(node.input_at(0), "Add");
    let terms = add.and_then(|add| {
        let is_whole = |input: &String| phase::is_whole(index, site.types, input);
        Some(add.input_at(1 - add.input.iter().position(is_whole)?))
    });
    let terms = terms.context("it takes off no whole turns")?;
    let is_float = site.types.of(terms).is_some_and(DataType::is_float);
    ensure!(
        is_float && phase::cycle_of(index, node.output_at(0)) == Some(1.0),
        "it is no phase in turns"
    );
    let sizes = Sizes::proven(index.graph);
    let shape = sizes.shape(terms).context("its shape is unknown")?;
    ensure!(
        sizes.shape(node.output_at(0)) == Some(shape),
        "its terms are broadcast"
    );

    let patch = &mut *site.patch;
    let (wide, up) = (
        patch.cast(terms, DataType::F32),
        patch.scalar("turn", TURN as f32),
    );
    let scaled = patch.op("Mul", &[&wide, &up]);
    let whole = patch.cast(&scaled, DataType::I64);
    let sums = patch.op_with(
        "CumSum",
        &[&whole, node.input_at(1)],
        node.attribute.clone(),
    );
    let turn = patch.constant("turn", TensorProto::from_i64(&[], &[TURN]));
    let rest = patch.op("Mod", &[&sums, &turn]);
    let (rest, down) = (
        patch.cast(&rest, DataType::F32),
        patch.scalar("share", 1.0 / TURN as f32),
    );
    let turns = patch.op("Mul", &[&rest, &down]);
    Ok(vec![site.typed_like(0, &turns)])
}
