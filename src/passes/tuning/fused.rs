//! Rewrites attention as the float16 chain that TensorRT makes one kernel of, and a sliding window
//! in blocks.

use super::cores::Core;
use super::masks::{Fused, Mask, Sight};
use crate::onnx::{DataType, Extent, Graph, Index, Model, Node, Patch, Sizes, Types};
use crate::passes::blocks::{self, Blocks, MASKED, Reach};
use crate::time::positions::Positions;
use anyhow::Result;

/// The nodes of a rewritten core are named under this.
const SCOPE: &str = "/fused_core/";
/// Even the shortest call computes a whole block, which is as long as the window.
const WIDEST_WINDOW: i64 = 2048;
/// TensorRT has no fused kernel for narrower heads.
const NARROWEST_HEAD: i64 = 16;

/// The cores that are to be rewritten. Unless the tuning `narrows`, those are only the windows.
fn find<'a>(index: &Index<'a>, sizes: &Sizes, narrows: bool) -> Vec<(Core<'a>, Sight)> {
    let (graph, types) = (index.graph, Types::infer(index.graph));
    let softmaxes = graph.nodes_of("Softmax");
    let softmaxes = softmaxes.filter(|it| !is_fused(it, &types) && !it.is_in_limiter());
    let mut cores = Vec::from_iter(softmaxes.filter_map(|it| Core::around(index, &types, it)));
    let masks = cores.iter().flat_map(|core| &core.masks);
    let masks = Vec::from_iter(masks.map(|mask| mask.tensor()));
    let positions = Positions::behind(index, sizes, &masks);
    cores.retain(|core| !is_in_blocks(index, core));
    let sighted = cores.into_iter().map(|core| {
        let shape = sizes.shape(core.softmax.input_at(0)).unwrap_or_default();
        let sight = match Sight::of(&positions, &core.masks, shape) {
            Some(Sight::Window(reach)) if !suits_blocks(sizes, &core, reach) => Sight::Itself,
            sight => sight.unwrap_or(Sight::Unknown),
        };
        (core, sight)
    });
    sighted
        .filter(|(_, sight)| narrows || matches!(sight, Sight::Window(_)))
        .collect()
}

fn is_fused(node: &Node, types: &Types) -> bool {
    node.name().contains(SCOPE) && types.of(node.output_at(0)) == Some(DataType::F16)
}

/// Whether its mask is that of blocks, which have the type that their tuning gave them.
fn is_in_blocks(index: &Index, core: &Core) -> bool {
    let masks = core.masks.iter();
    let mut writers = masks.filter_map(|mask| index.written_by(mask.tensor(), "Where"));
    writers.any(|writer| writer.input_at(2).ends_with(MASKED))
}

/// q, k and v must have the same heads, and a fixed length must be more than a block's keys.
fn suits_blocks(sizes: &Sizes, core: &Core, reach: Reach) -> bool {
    let leading = |name: &str| Some(sizes.shape(name)?.split_last_chunk::<2>()?.0);
    let scores = core.softmax.input_at(0);
    let length = sizes.shape(scores).and_then(<[Extent]>::last);
    let keys = reach.queries_per_block(DataType::F16) + reach.neighbours();
    reach.neighbours() <= WIDEST_WINDOW
        && core.inputs.iter().all(|it| leading(it) == leading(scores))
        && length.and_then(Extent::fixed).is_none_or(|it| it > keys)
}

pub fn any_to_rewrite(graph: &Graph, narrows: bool) -> bool {
    !find(&Index::new(graph), &Sizes::proven(graph), narrows).is_empty()
}

pub fn any_in(graph: &Graph) -> bool {
    let types = Types::infer(graph);
    graph
        .nodes_of("Softmax")
        .any(|softmax| is_fused(softmax, &types))
}

/// False if there is nothing to rewrite.
pub fn rewrite(model: &mut Model, narrows: bool) -> Result<bool> {
    let (index, sizes) = (Index::new(&model.graph), Sizes::proven(&model.graph));
    let mut patch = Patch::new(model, "");
    // The layers of a model share their masks.
    let mut made: Vec<((Vec<Mask>, Sight), Fused)> = Vec::new();
    for (core, sight) in find(&index, &sizes, narrows) {
        patch.set_prefix(&format!("{}{SCOPE}", core.softmax.display_name()));
        let mut inputs = core.inputs.map(String::from);
        if let Some(scale) = core.scale {
            let scale = patch.scalar("scale", scale as f32);
            inputs[0] = times(&mut patch, &inputs[0], &scale);
        }
        let width = narrows.then(|| widen_heads(&mut patch, &sizes, &core, &mut inputs));
        let mut mixed = if let Sight::Window(reach) = sight {
            let data_type = if narrows {
                DataType::F16
            } else {
                DataType::F32
            };
            in_blocks(&mut patch, inputs, data_type, reach)?
        } else {
            let key = (core.masks.clone(), sight);
            if !core.masks.is_empty() && made.iter().all(|(other, _)| *other != key) {
                made.push((key.clone(), Fused::new(&mut patch, &core.masks, sight)?));
            }
            let mask = made.iter().find(|(other, _)| *other == key);
            whole(&mut patch, inputs, mask.map(|it| &it.1), core.is_guarded)
        };
        if let Some(width) = width.flatten() {
            mixed = patch.slice(&mixed, -1, 0, width);
        }
        patch.bind_cast(&mixed, core.output_type, core.output);
    }
    patch.apply_if_any(model)
}

/// Adds zeros to heads that are too narrow to fuse. Returns the values' own width, if it did.
fn widen_heads(
    patch: &mut Patch,
    sizes: &Sizes,
    core: &Core,
    inputs: &mut [String; 3],
) -> Option<i64> {
    // The rank of q, k and v, the axis of their width, and that width.
    let [q, k, v] = [(0, 1), (1, 2), (2, 1)].map(|(at, from_end)| {
        let shape = sizes
            .shape(core.inputs[at])
            .filter(|shape| shape.len() >= 2)?;
        let axis = shape.len() - from_end;
        Some((shape.len(), axis, shape[axis].fixed()?))
    });
    let heads = [q?, k?, v?];
    for (input, (rank, axis, width)) in inputs.iter_mut().zip(heads) {
        if width < NARROWEST_HEAD {
            let mut pads = vec![0; 2 * rank];
            pads[rank + axis] = NARROWEST_HEAD - width;
            *input = patch.op_ints("Pad", input, &[&pads]);
        }
    }
    Some(heads[2].2).filter(|&width| width < NARROWEST_HEAD)
}

fn times(patch: &mut Patch, tensor: &str, factor: &str) -> String {
    let wide = patch.cast(tensor, DataType::F32);
    patch.op("Mul", &[&wide, factor])
}

fn whole(
    patch: &mut Patch,
    mut inputs: [String; 3],
    mask: Option<&Fused>,
    is_guarded: bool,
) -> String {
    let blind = mask.and_then(|mask| mask.blind.as_ref());
    if let Some(blind) = blind {
        inputs[0] = times(patch, &inputs[0], &blind.scores);
    }
    let [q, k, v] = inputs.map(|input| patch.cast(&input, DataType::F16));
    let mixed = blocks::attend(patch, [&q, &k, &v], mask.map(|mask| mask.bias.as_str()));
    match blind.filter(|_| is_guarded) {
        Some(blind) => times(patch, &mixed, &blind.result),
        None => mixed,
    }
}

/// Every axis before the last two counts as heads.
fn in_blocks(
    patch: &mut Patch,
    inputs: [String; 3],
    data_type: DataType,
    reach: Reach,
) -> Result<String> {
    const OWN_HEADS: [i64; 2] = [0, 0];
    let shapes = inputs.each_ref().map(|input| patch.op("Shape", &[input]));
    let [q, k, v] = [(0, [0, 2, 1, 3]), (1, [0, 3, 1, 2]), (2, [0, 2, 1, 3])].map(|(at, order)| {
        let (heads, last) = (
            patch.ints(&[1, -1]),
            patch.slice(&shapes[at], 0, -2, i64::MAX),
        );
        let (shape, typed) = (
            patch.concat(&[&heads, &last], 0),
            patch.cast(&inputs[at], data_type),
        );
        let flat = patch.op("Reshape", &[&typed, &shape]);
        patch.transpose(&flat, &order)
    });
    let mut blocks = Blocks::new(patch, &q, data_type, reach);
    let (mask, q) = (blocks.mask()?, blocks.queries(&q, OWN_HEADS));
    let [k, v] = [k, v].map(|sequence| blocks.windows(&sequence, OWN_HEADS));
    let mixed = blocks::attend_by_heads(blocks.patch, [&q, &k, &v], &mask);
    let sequence = blocks.joined(&mixed, OWN_HEADS);
    let flat = patch.transpose(&sequence, &[0, 2, 1, 3]);

    Ok(patch.op("Reshape", &[&flat, &shapes[2]]))
}
