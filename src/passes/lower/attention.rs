//! `samel::diff_attn_swa`: sliding-window differential attention, linear in length.
//!
//! q, k and v are `[1, 17 L, 2 H, 64]`. Each position sees those within ±17, so a block of 17
//! queries needs only its own block of keys and the two beside it.

use super::Site;
use crate::onnx::{Attribute, DataType, Patch, TensorProto};
use anyhow::{Context, Result};

const BLOCK: i64 = 17;
const KEYS: i64 = 3 * BLOCK;
const HEAD_WIDTH: i64 = 64;
const SCALE: f32 = 0.125;
/// Far enough below any score to give a weight of exactly zero, and finite even when added twice.
const MASKED: f32 = -1e30;

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let Site { patch, node, types } = site;
    let heads = node.int("num_heads").filter(|heads| (1..=4096).contains(heads));
    let heads = heads.context("expected the attribute num_heads, from 1 to 4096")?;
    let data_type = types.of(node.input_at(0)).unwrap_or(DataType::F32);
    let [q, k, v] = [0, 1, 2].map(|position| match node.input_at(position) {
        input if data_type == DataType::F32 => input.to_owned(),
        input => patch.cast(input, DataType::F32),
    });
    let mask = mask(patch, &q);
    let [plus, minus] = [0, heads].map(|first| attend(patch, [&q, &k, &v], first, heads, &mask));
    let difference = patch.op("Sub", &[&plus, &minus]);
    let by_position = patch.transpose(&difference, &[0, 2, 1, 3]);
    let out = patch.op_ints("Reshape", &by_position, &[&[1, -1, heads, HEAD_WIDTH]]);
    Ok(vec![if data_type == DataType::F32 { out } else { patch.cast(&out, data_type) }])
}

/// Attention for a run of heads, as `[L, heads, 17, 64]`.
fn attend(patch: &mut Patch, inputs: [&str; 3], first: i64, heads: i64, mask: &str) -> String {
    let [q, k, v] = inputs.map(|input| {
        let own = patch.slice(input, 2, first, first + heads);
        patch.op_ints("Reshape", &own, &[&[-1, BLOCK, heads, HEAD_WIDTH]])
    });
    let (k, v) = (with_neighbours(patch, &k), with_neighbours(patch, &v));
    let (q, k, v) =
        (patch.transpose(&q, &[0, 2, 1, 3]), patch.transpose(&k, &[0, 2, 3, 1]), patch.transpose(&v, &[0, 2, 1, 3]));
    let products = patch.op("MatMul", &[&q, &k]);
    let scale = patch.scalar("scale", SCALE);
    let scores = patch.op("Mul", &[&products, &scale]);
    let masked = patch.op("Add", &[&scores, mask]);
    let weights = patch.op_with("Softmax", &[&masked], [Attribute::int("axis", -1)]);
    patch.op("MatMul", &[&weights, &v])
}

/// From `[L, 17, a, b]` to `[L, 51, a, b]`, with zeros beyond both ends.
fn with_neighbours(patch: &mut Patch, blocks: &str) -> String {
    let padded = patch.op_ints("Pad", blocks, &[&[1, 0, 0, 0, 1, 0, 0, 0]]);
    let (before, after) = (patch.slice(&padded, 0, 0, -2), patch.slice(&padded, 0, 2, i64::MAX));
    patch.concat(&[&before, blocks, &after], 1)
}

/// `[L, 1, 17, 51]`: zero where a query sees a key.
fn mask(patch: &mut Patch, q: &str) -> String {
    let shape = patch.op("Shape", &[q]);
    let positions = patch.slice(&shape, 0, 1, 2);
    let one = TensorProto::from_f32(&[1], &[1.0]);
    let ones = patch.op_with("ConstantOfShape", &[&positions], [Attribute::tensor("value", one)]);
    let ones = patch.op_ints("Reshape", &ones, &[&[-1, BLOCK, 1, 1]]);
    let exists = with_neighbours(patch, &ones);
    let exists = patch.op_ints("Reshape", &exists, &[&[-1, 1, 1, KEYS]]);

    let in_reach = |query: i64| (0..KEYS).map(move |key| f32::from((key - BLOCK - query).abs() <= BLOCK));
    let band: Vec<f32> = (0..BLOCK).flat_map(in_reach).collect();
    let band = patch.constant("band", TensorProto::from_f32(&[BLOCK, KEYS], &band));
    let seen = patch.op("Mul", &[&exists, &band]);
    let (one, masked) = (patch.scalar("one", 1.0), patch.scalar("masked", MASKED));
    let unseen = patch.op("Sub", &[&one, &seen]);
    patch.op("Mul", &[&unseen, &masked])
}
