//! The limiter within a step graph, which knows where its signal starts and ends.

use super::stream::{align, gather, places_from};
use super::{Layout, Stages};
use crate::limiter::{BLOCK, LimiterParams};
use crate::onnx::Patch;

const BLOCK_FRAMES: i64 = BLOCK as i64;
const INTERLEAVED: Layout = Layout {
    rank: 3,
    time_axis: 1,
};

/// `audio` is `[batch, frames, channels]`, with zeros outside the signal, and the result lacks
/// `params.context()` of its frames on each side. The rows, each `[batch, 1]`, are the place of its
/// first frame, which is never below `-lead`, and the signal's frames.
pub fn emit(
    patch: &mut Patch,
    audio: &str,
    ([start, length], lead): (&[String; 2], i64),
    params: &LimiterParams,
    run_time_ceiling: bool,
) -> String {
    let context = params.context() as i64;
    let lead = (lead + BLOCK_FRAMES - 1) / BLOCK_FRAMES * BLOCK_FRAMES;
    let counted = patch.op_ints("Add", start, &[&[lead]]);
    let phase = patch.op_ints("Mod", &counted, &[&[BLOCK_FRAMES]]);
    let first = patch.op("Sub", &[&phase, start]);
    let last = patch.op("Add", &[&first, length]);
    let last = patch.op_ints("Sub", &last, &[&[1]]);

    let mut stages = Stages::new(patch, params, run_time_ceiling);
    let levels = stages.levels(audio, INTERLEAVED);
    let aligned = align(stages.patch, &levels, &phase);
    let gains = stages.gains_within(aligned, [Some(first), Some(last)]);

    let due = patch.slice(audio, 1, context, -context);
    let first = patch.op_ints("Add", &phase, &[&[context]]);
    let places = places_from(patch, &first, &due, 1);
    let gains = gather(patch, &gains, &places);
    let gains = patch.op_ints("Unsqueeze", &gains, &[&[2]]);
    patch.op("Mul", &[&due, &gains])
}
