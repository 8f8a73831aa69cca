//! The limiter as ONNX nodes.
//!
//! There is no Resize, which drifts from sample 2^23 on, and no Conv, which TensorRT may run in
//! TF32.

mod between;
mod ends;
mod layout;
pub mod step;
pub mod stream;

pub use layout::Layout;

use super::noise::KEY_INPUT;
use super::step::{END_INPUT, POSITION_INPUT};
use crate::limiter::gaps::Grid;
use crate::limiter::taps::{ramp, smoothing_taps};
use crate::limiter::{BLOCK, Ceiling, LimiterParams};
use crate::onnx::{Attribute, Patch, TensorProto};

/// The name of the optional run-time ceiling, a float32 scalar.
pub const CEILING_INPUT: &str = "limiter_ceiling";

/// The input that a streaming limiter's state arrives in, and the output that it leaves in.
pub const STATE_INPUT: &str = "limiter_state";
pub const STATE_OUTPUT: &str = "next_limiter_state";

/// Whether an input or an output is one that this program adds to a model.
pub fn is_binding(name: &str) -> bool {
    let of_steps = [POSITION_INPUT, END_INPUT];
    [CEILING_INPUT, STATE_INPUT, STATE_OUTPUT, KEY_INPUT].contains(&name)
        || of_steps.contains(&name)
}

/// Emits the limiter on the float32 tensor `audio` and returns its output. With `run_time_ceiling`
/// it reads `CEILING_INPUT`, which the caller declares.
pub fn emit(
    patch: &mut Patch,
    audio: &str,
    layout: Layout,
    params: &LimiterParams,
    run_time_ceiling: bool,
) -> String {
    let mut stages = Stages::new(patch, params, run_time_ceiling);
    let levels = stages.levels(audio, layout);
    let mut gains = stages.gains(&levels, &[None, None]);
    let channel_axes = layout.channel_axes();
    if !layout.has_batch() {
        gains = patch.op_ints("Reshape", &gains, &[&[-1]]);
    }
    if !channel_axes.is_empty() {
        gains = patch.op_ints("Unsqueeze", &gains, &[&channel_axes]);
    }
    patch.op("Mul", &[audio, &gains])
}

struct Stages<'a> {
    patch: &'a mut Patch,
    ceiling: String,
    one: String,
    reach: i64,
    grids: &'static [Grid],
    may_be_off: bool,
}

impl<'a> Stages<'a> {
    fn new(patch: &'a mut Patch, params: &LimiterParams, run_time_ceiling: bool) -> Self {
        let ceiling = if run_time_ceiling {
            CEILING_INPUT.into()
        } else {
            patch.scalar("ceiling", params.ceiling.linear())
        };
        Self {
            ceiling,
            one: patch.scalar("one", 1.0),
            patch,
            reach: params.reach() as i64,
            grids: params.grids(),
            may_be_off: run_time_ceiling || params.ceiling.is_off(),
        }
    }

    /// Each frame's largest magnitude over its channels, as `[batch, frames]`.
    fn levels(&mut self, audio: &str, layout: Layout) -> String {
        let (patch, channel_axes) = (&mut *self.patch, layout.channel_axes());
        let mut level = patch.op("Abs", &[audio]);
        for &grid in self.grids {
            level = between::raise(patch, &level, audio, layout, grid);
        }
        if !channel_axes.is_empty() {
            level = patch.reduce("ReduceMax", &level, &channel_axes, false);
        }
        if !layout.has_batch() {
            level = patch.op_ints("Reshape", &level, &[&[1, -1]]);
        }
        level
    }

    /// Each frame's gain, in the shape of `levels`. On the way, tensors are `[batch, blocks]`.
    /// `ends` are the blocks at which the signal starts and ends, where `levels` go on past those.
    fn gains(&mut self, levels: &str, ends: &[Option<String>; 2]) -> String {
        let (peaks, frames) = self.block_peaks(levels);
        let needed = self.needed_gains(&peaks);
        let floors = self.floors(&needed);
        let floors = self.held_at(floors, ends);
        let smooth = self.smooth(&floors);
        let smooth = self.held_at(smooth, ends);
        self.interpolate(&smooth, &frames)
    }

    /// Also returns the number of frames, as a tensor of one element.
    fn block_peaks(&mut self, levels: &str) -> (String, String) {
        let patch = &mut *self.patch;
        let shape = patch.op("Shape", &[levels]);
        let frames = patch.slice(&shape, 0, 1, 2);

        // Zeros fill a ragged last block without changing its peak.
        let padded_frames = patch.rounded_up(&frames, BLOCK as i64);
        let missing = patch.op("Sub", &[&padded_frames, &frames]);
        let zeros = patch.ints(&[0, 0, 0]);
        let pads = patch.concat(&[&zeros, &missing], 0);
        let padded = patch.op("Pad", &[levels, &pads]);

        let by_block = patch.op_ints("Reshape", &padded, &[&[0, -1, BLOCK as i64]]);
        (patch.reduce("ReduceMax", &by_block, &[2], false), frames)
    }

    /// A quiet block gets a literal 1: a GPU's approximate division need not give that for `x / x`.
    fn needed_gains(&mut self, peaks: &str) -> String {
        let (patch, ceiling) = (&mut *self.patch, self.ceiling.as_str());
        let mut threshold = ceiling.to_owned();
        if self.may_be_off {
            let (bypass_above, never) = (
                patch.scalar("bypass_above", Ceiling::BYPASS_ABOVE),
                patch.scalar("never", f32::MAX),
            );
            let off = patch.op("Greater", &[ceiling, &bypass_above]);
            threshold = patch.op("Where", &[&off, &never, ceiling]);
        }
        let overshoots = patch.op("Greater", &[peaks, &threshold]);
        let ratio = patch.op("Div", &[ceiling, peaks]);
        patch.op("Where", &[&overshoots, &ratio, &self.one])
    }

    fn floors(&mut self, needed: &str) -> String {
        let pads = self.patch.ints(&[0, self.reach, 0, self.reach]);
        let padded = self.patch.op("Pad", &[needed, &pads, &self.one]);
        (-self.reach..=self.reach).filter(|&shift| shift != 0).fold(
            needed.to_owned(),
            |floors, shift| {
                let shifted = self.neighbours(&padded, shift);
                self.patch.op("Min", &[&floors, &shifted])
            },
        )
    }

    fn smooth(&mut self, floors: &str) -> String {
        let (pair_taps, centre_tap) = smoothing_taps(self.reach as usize);
        let padded = self.repeat_edges(floors, self.reach);
        let mut terms = Vec::new();
        for (distance, tap) in (1..self.reach).rev().zip(pair_taps) {
            let (left, right) = (
                self.neighbours(&padded, -distance),
                self.neighbours(&padded, distance),
            );
            terms.push((self.patch.op("Add", &[&left, &right]), tap));
        }
        terms.push((floors.to_owned(), centre_tap));
        let sum = self.patch.weighted_sum(terms);
        // A ramp never leaves the range of its ends, so bounding them bounds every sample's gain.
        self.patch.op("Min", &[&sum, &self.one])
    }

    /// One ramp from each block centre to the next; the signal starts half-way through the first.
    fn interpolate(&mut self, smooth: &str, frames: &str) -> String {
        let padded = self.repeat_edges(smooth, 1);
        let patch = &mut *self.patch;
        let centres = patch.op_ints("Unsqueeze", &padded, &[&[2]]);
        let (from, to) = (
            patch.slice(&centres, 1, 0, -1),
            patch.slice(&centres, 1, 1, i64::MAX),
        );
        let rise = patch.op("Sub", &[&to, &from]);
        let ramp = patch.constant("ramp", TensorProto::from_f32(&[BLOCK as i64], &ramp()));
        let risen = patch.op("Mul", &[&rise, &ramp]);
        let ramps = patch.op("Add", &[&from, &risen]);
        let gains = patch.op_ints("Reshape", &ramps, &[&[0, -1]]);
        let (start, axis) = (patch.ints(&[BLOCK as i64 / 2]), patch.ints(&[1]));
        let end = patch.op("Add", &[&start, frames]);
        patch.op("Slice", &[&gains, &start, &end, &axis])
    }

    fn repeat_edges(&mut self, values: &str, width: i64) -> String {
        let pads = self.patch.ints(&[0, width, 0, width]);
        self.patch
            .op_with("Pad", &[values, &pads], [Attribute::text("mode", "edge")])
    }

    /// Each block's neighbour at `shift`, from a tensor padded by the reach on both sides.
    fn neighbours(&mut self, padded: &str, shift: i64) -> String {
        self.patch
            .shifted(padded, 1, self.reach + shift, 2 * self.reach)
    }
}
