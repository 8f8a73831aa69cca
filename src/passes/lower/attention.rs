//! `samel::diff_attn_swa`: sliding-window differential attention, linear in length.
//!
//! q, k and v are `[1, 17 L, 2 H, 64]`. Each position sees those within ±17, so a block of 17
//! queries needs only its own block of keys and the two beside it.

use super::Site;
use crate::onnx::{Attribute, Patch, TensorProto};
use anyhow::{Context, Result};

const BLOCK: i64 = 17;
const KEYS: i64 = 3 * BLOCK;
const HEAD_WIDTH: i64 = 64;
const SCALE: f32 = 0.125;
/// Far enough below any score to give a weight of exactly zero, and finite even when added twice.
const MASKED: f32 = -1e30;

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let heads = site.node.int("num_heads").filter(|heads| (1..=4096).contains(heads));
    let heads = heads.context("expected the attribute num_heads, from 1 to 4096")?;
    let [q, k, v] = [0, 1, 2].map(|position| site.float32_input(position).unwrap_or_default());
    let patch = &mut *site.patch;
    let mask = mask(patch, &q);
    let [plus, minus] = [0, heads].map(|first| attend(patch, [&q, &k, &v], first, heads, &mask));
    let difference = patch.op("Sub", &[&plus, &minus]);
    let by_position = patch.transpose(&difference, &[0, 2, 1, 3]);
    let out = patch.op_ints("Reshape", &by_position, &[&[1, -1, heads, HEAD_WIDTH]]);
    Ok(vec![site.typed_like(0, &out)])
}

/// Attention for a run of heads, as `[L, heads, 17, 64]`.
///
/// Each neighbouring block gets a MatMul of its own. Concatenating the three would take the same
/// arithmetic, and hold keys and values in memory three times over.
fn attend(patch: &mut Patch, inputs: [&str; 3], first: i64, heads: i64, mask: &str) -> String {
    let [q, k, v] =
        [(inputs[0], [0, 2, 1, 3]), (inputs[1], [0, 2, 3, 1]), (inputs[2], [0, 2, 1, 3])].map(|(input, order)| {
            let own = patch.slice(input, 2, first, first + heads);
            let blocks = patch.op_ints("Reshape", &own, &[&[-1, BLOCK, heads, HEAD_WIDTH]]);
            patch.transpose(&blocks, &order)
        });
    let products = neighbours(patch, &k).map(|keys| patch.op("MatMul", &[&q, &keys]));
    let products = patch.concat(&products.each_ref().map(String::as_str), 3);
    let scale = patch.scalar("scale", SCALE);
    let scores = patch.op("Mul", &[&products, &scale]);
    let masked = patch.op("Add", &[&scores, mask]);
    let weights = patch.op_with("Softmax", &[&masked], [Attribute::int("axis", -1)]);
    let values = neighbours(patch, &v);
    let [before, own, after] = [0, 1, 2].map(|block| {
        let weights = patch.slice(&weights, 3, block * BLOCK, (block + 1) * BLOCK);
        patch.op("MatMul", &[&weights, &values[block as usize]])
    });
    let partial = patch.op("Add", &[&before, &own]);
    patch.op("Add", &[&partial, &after])
}

/// For each block along axis 0: the one before, itself, and the one after, with zeros past the ends.
fn neighbours(patch: &mut Patch, blocks: &str) -> [String; 3] {
    let padded = patch.op_ints("Pad", blocks, &[&[1, 0, 0, 0, 1, 0, 0, 0]]);
    [(0, -2), (1, -1), (2, i64::MAX)].map(|(start, end)| patch.slice(&padded, 0, start, end))
}

/// `[L, 1, 17, 51]`: zero where a query sees a key.
fn mask(patch: &mut Patch, q: &str) -> String {
    let shape = patch.op("Shape", &[q]);
    let positions = patch.slice(&shape, 0, 1, 2);
    let one = TensorProto::from_f32(&[1], &[1.0]);
    let ones = patch.op_with("ConstantOfShape", &[&positions], [Attribute::tensor("value", one)]);
    let ones = patch.op_ints("Reshape", &ones, &[&[-1, 1, 1, BLOCK]]);
    let exists = neighbours(patch, &ones);
    let exists = patch.concat(&exists.each_ref().map(String::as_str), 3);

    let in_reach = |query: i64| (0..KEYS).map(move |key| f32::from((key - BLOCK - query).abs() <= BLOCK));
    let band: Vec<f32> = (0..BLOCK).flat_map(in_reach).collect();
    let band = patch.constant("band", TensorProto::from_f32(&[BLOCK, KEYS], &band));
    let seen = patch.op("Mul", &[&exists, &band]);
    let (one, masked) = (patch.scalar("one", 1.0), patch.scalar("masked", MASKED));
    let unseen = patch.op("Sub", &[&one, &seen]);
    patch.op("Mul", &[&unseen, &masked])
}
