//! `samel::diff_attn_swa`: sliding-window differential attention, linear in length.
//!
//! q, k and v are `[1, N, 2 H, 64]`. Each position sees those within ±17, so a block of queries
//! needs only its own keys and 17 more on each side.

use super::site::Site;
use crate::onnx::{DataType, Graph, Index, Node};
use crate::passes::blocks::{Blocks, FUSED_QUERIES, MASKED, QUERIES, Reach, attend_by_heads};
use anyhow::{Context, Result};

pub const REACH: i64 = 17;
const WINDOW: Reach = Reach {
    before: REACH,
    after: REACH,
};
const POSITIONS_PER_LATENT: u64 = 17;
const HEAD_WIDTH: i64 = 64;
const SCALE: f64 = 0.125;
/// TensorRT finds no kernel for a MatMul whose batch, here blocks times heads, is larger.
pub const MOST_BATCH: u64 = 65_535;

pub fn is_sliding(node: &Node) -> bool {
    node.domain() == "samel" && node.op_type() == "diff_attn_swa"
}

/// The longest call that a graph takes as an engine, if its attention has been lowered.
pub fn most_latents(graph: &Graph) -> Option<u64> {
    graph.stored().find(|name| name.ends_with(MASKED))?;
    let index = Index::new(graph);
    let most = |node: &Node| match index.integers(node.input_at(1))?[..] {
        [
            -1,
            queries @ (QUERIES | FUSED_QUERIES),
            heads @ 1..=i64::MAX,
            HEAD_WIDTH,
        ] => Some(MOST_BATCH / heads as u64 * queries as u64 / POSITIONS_PER_LATENT),
        _ => None,
    };
    graph.nodes_of("Reshape").filter_map(most).min()
}

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let heads = site
        .node
        .int("num_heads")
        .filter(|heads| (1..=4096).contains(heads));
    let heads = heads.context("expected the attribute num_heads, from 1 to 4096")?;
    let (data_type, repeats_values) = (site.options.attention_type, repeats_values(site));
    let group = heads_per_group(site, heads, repeats_values);
    let inputs = [0, 1, 2].map(|position| site.input_as(position, data_type).unwrap_or_default());
    let mut blocks = Blocks::new(site.patch, &inputs[0], data_type, WINDOW);
    let mask = blocks.mask()?;

    let (mut results, mut values) = (Vec::new(), String::new());
    for first in (0..2 * heads).step_by(group as usize) {
        let count = group.min(2 * heads - first);
        let own = |blocks: &mut Blocks, input: &str| match count == 2 * heads {
            true => input.to_owned(),
            false => blocks.patch.slice(input, 2, first, first + count),
        };
        let (q, k) = (own(&mut blocks, &inputs[0]), own(&mut blocks, &inputs[1]));
        // The queries carry the scale, which is where TensorRT's documentation asks for it.
        let scale = blocks.patch.floats("scale", data_type, &[], &[SCALE])?;
        let (q, heads_shape) = (blocks.patch.op("Mul", &[&q, &scale]), [count, HEAD_WIDTH]);
        let (q, k) = (
            blocks.queries(&q, heads_shape),
            blocks.windows(&k, heads_shape),
        );
        if !(repeats_values && group == heads && first == heads) {
            let v = own(&mut blocks, &inputs[2]);
            values = blocks.windows(&v, heads_shape);
        }
        let mixed = attend_by_heads(blocks.patch, [&q, &k, &values], &mask);
        let joined = blocks.joined(&mixed, heads_shape);
        results.push(blocks.patch.convert(&joined, data_type, DataType::F32));
    }

    let patch = &mut *site.patch;
    let [plus, minus] = match &results[..] {
        [plus, minus] if group == heads => [plus.clone(), minus.clone()],
        [both] => [0, heads].map(|first| patch.slice(both, 2, first, first + heads)),
        _ => {
            let both = patch.concat(&results.iter().map(String::as_str).collect::<Vec<_>>(), 2);
            [0, heads].map(|first| patch.slice(&both, 2, first, first + heads))
        }
    };
    let difference = patch.op("Sub", &[&plus, &minus]);
    Ok(vec![site.typed_like(0, &difference)])
}

/// Whether v is one tensor twice along its heads, so that both halves have the same values.
fn repeats_values(site: &Site) -> bool {
    let (mut tensor, mut heads_axis) = (site.node.input_at(2), 2);
    while let Some(node) = site.index.producer(tensor) {
        match (node.standard_op(), node.ints("perm"), &node.input[..]) {
            ("Cast" | "Identity", ..) => {}
            ("Transpose", Some(order @ [0..4, 0..4, 0..4, 0..4]), _) => {
                heads_axis = order[heads_axis as usize];
            }
            ("Concat", _, [first, second]) if first == second => {
                return [Some(heads_axis), Some(heads_axis - 4)].contains(&node.int("axis"));
            }
            _ => break,
        }
        tensor = node.input_at(0);
    }
    false
}

/// The two halves take turns in float32, where the scores are held in memory. They also do so to
/// read one copy of their values, which a single fused kernel cannot.
fn heads_per_group(site: &Site, heads: i64, repeats_values: bool) -> i64 {
    let data_type = site.options.attention_type;
    let positions = site
        .options
        .most_latents
        .saturating_mul(POSITIONS_PER_LATENT);
    let fitting = MOST_BATCH
        / positions
            .div_ceil(WINDOW.queries_per_block(data_type) as u64)
            .max(1);
    let wanted = if data_type == DataType::F16 && !repeats_values {
        2 * heads
    } else {
        heads
    };
    wanted.min(fitting.max(1) as i64)
}
