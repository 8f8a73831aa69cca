//! The limiter on a signal that arrives in chunks, as ONNX nodes.
//!
//! Each call limits the state's audio and the chunk together, and emits the stretch that has enough
//! on both sides. Where the blocks start is data, so it moves values by Gather: a Slice would give
//! shapes that depend on the data, and such an engine cannot be captured in a CUDA graph.

use super::{Layout, STATE_INPUT, STATE_OUTPUT, Stages};
use crate::limiter::{BLOCK, LimiterParams, state};
use crate::onnx::{Attribute, DataType, Dim, Patch, TensorProto, ValueInfo};
use anyhow::Result;

const TIME: i64 = 2;
const BLOCK_FRAMES: i64 = BLOCK as i64;

/// The signals that the state is for.
pub struct Signals {
    /// None where it is open.
    pub batch: Option<u64>,
    pub channels: u64,
}

/// As `limiter::emit`, but late by `params.latency()`. It declares the state's input and output.
pub fn emit(
    patch: &mut Patch,
    audio: &str,
    (layout, signals): (Layout, Signals),
    params: &LimiterParams,
    run_time_ceiling: bool,
) -> Result<String> {
    declare_state(patch, &signals, params)?;
    let (latency, history) = (
        params.latency() as i64,
        state::history_frames(params) as i64,
    );
    let (chunk, [count, phase], joined) = patch.within("stream/", |patch| {
        let chunk = Planar::of(patch, audio, layout, &signals);
        let earlier = patch.slice(STATE_INPUT, TIME, 1, i64::MAX);
        let joined = patch.concat(&[&earlier, &chunk.audio], TIME);
        (chunk, read_phase(patch), joined)
    });

    let mut stages = Stages::new(patch, params, run_time_ceiling);
    let levels = stages.levels(&joined, Layout::BATCH_CHANNELS_TIME);
    let (aligned, first) = stages.patch.within("stream/", |patch| {
        (
            align(patch, &levels, &phase),
            patch.op("Sub", &[&phase, &count]),
        )
    });
    let gains = stages.gains_within(aligned, [Some(first), None]);

    Ok(patch.within("stream/", |patch| {
        let due = patch.slice(&joined, TIME, latency, -latency);
        let first = patch.op_ints("Add", &phase, &[&[latency]]);
        let places = places_from(patch, &first, &due, TIME);
        let (latest, next_phase) = (
            patch.slice(&joined, TIME, -history, i64::MAX),
            count_after(patch, (&places, &count, &first), &signals),
        );
        let next = patch.concat(&[&next_phase, &latest], TIME);
        patch.bind(&next, STATE_OUTPUT);

        let gains = gather(patch, &gains, &places);
        let gains = patch.op_ints("Unsqueeze", &gains, &[&[1]]);
        let limited = patch.op("Mul", &[&due, &gains]);
        chunk.restore(patch, &limited)
    }))
}

fn declare_state(patch: &mut Patch, signals: &Signals, params: &LimiterParams) -> Result<()> {
    patch.claim(STATE_INPUT)?;
    patch.claim(STATE_OUTPUT)?;
    let dims = [
        signals
            .batch
            .map_or(Dim::Open("limiter_batch".into()), Dim::Fixed),
        Dim::Fixed(signals.channels),
        Dim::Fixed(state::length(params) as u64),
    ];
    let [input, output] =
        [STATE_INPUT, STATE_OUTPUT].map(|name| ValueInfo::tensor(name, DataType::F32, Some(&dims)));
    patch.new_inputs.push(input);
    patch.outputs.push(output);
    Ok(())
}

/// The state's count and that modulo a block, each `[batch, 1]`. Whatever it holds, that is in range.
fn read_phase(patch: &mut Patch) -> [String; 2] {
    let stored = patch.op_ints("Slice", STATE_INPUT, &[&[0, 0], &[1, 1], &[1, TIME]]);
    let stored = patch.op_ints("Squeeze", &stored, &[&[TIME]]);
    let count = patch.cast(&stored, DataType::I64);
    let phase = patch.op_ints("Mod", &count, &[&[BLOCK_FRAMES]]);
    [count, phase]
}

/// As `[batch, channels, 1]`. `places` are those of this call's frames, which go up from `first`.
fn count_after(
    patch: &mut Patch,
    (places, count, first): (&str, &str, &str),
    signals: &Signals,
) -> String {
    let last = patch.slice(places, 1, -1, i64::MAX);
    let end = patch.op_ints("Add", &last, &[&[1]]);
    let frames = patch.op("Sub", &[&end, first]);
    let count = patch.op("Add", &[count, &frames]);
    let phase = patch.op_ints("Mod", &end, &[&[BLOCK_FRAMES]]);
    let next = patch.smaller(&count, &phase);
    let stored = patch.cast(&next, DataType::F32);
    let stored = patch.op_ints("Unsqueeze", &stored, &[&[TIME]]);
    patch.op_ints("Expand", &stored, &[&[1, signals.channels as i64, 1]])
}

/// Delays `levels` by the phase, so that they start where one of the stream's blocks does.
pub(super) fn align(patch: &mut Patch, levels: &str, phase: &str) -> String {
    let longer = patch.op_ints("Pad", levels, &[&[0, 0, 0, BLOCK_FRAMES]]);
    let padded = patch.op_ints("Pad", &longer, &[&[0, BLOCK_FRAMES, 0, 0]]);
    let block = patch.ints(&[BLOCK_FRAMES]);
    let first = patch.op("Sub", &[&block, phase]);
    let places = places_from(patch, &first, &longer, 1);
    gather(patch, &padded, &places)
}

/// Counts up from `first` in each row, as far as `tensor` is long on `axis`.
pub(super) fn places_from(patch: &mut Patch, first: &str, tensor: &str, axis: i64) -> String {
    let [axis, zero, one] =
        [axis, 0, 1].map(|value| patch.constant("int", TensorProto::from_i64(&[], &[value])));
    let shape = patch.op("Shape", &[tensor]);
    let count = patch.op("Gather", &[&shape, &axis]);
    let steps = patch.op("Range", &[&zero, &count, &one]);
    patch.op("Add", &[first, &steps])
}

pub(super) fn gather(patch: &mut Patch, rows: &str, places: &str) -> String {
    patch.op_with(
        "GatherElements",
        &[rows, places],
        [Attribute::int("axis", 1)],
    )
}

/// Audio as `[batch, channels, time]`, and the way back to its own layout.
struct Planar {
    audio: String,
    /// Its shape before its axes were merged, and the Transpose that undoes their order.
    way_back: Option<(String, Vec<i64>)>,
}

impl Planar {
    fn of(patch: &mut Patch, audio: &str, layout: Layout, signals: &Signals) -> Self {
        if layout == Layout::BATCH_CHANNELS_TIME {
            return Self {
                audio: audio.into(),
                way_back: None,
            };
        }
        let (time, last) = (layout.time_axis as i64, layout.rank as i64 - 1);
        let order: Vec<i64> = (0..time).chain(time + 1..=last).chain([time]).collect();
        let back: Vec<i64> = (0..time).chain([last]).chain(time..last).collect();
        let ordered = patch.transpose(audio, &order);
        // A Reshape keeps the size that it is given 0 for.
        let merged = [i64::from(!layout.has_batch()), signals.channels as i64, -1];
        Self {
            audio: patch.op_ints("Reshape", &ordered, &[&merged]),
            way_back: Some((patch.op("Shape", &[&ordered]), back)),
        }
    }

    fn restore(&self, patch: &mut Patch, audio: &str) -> String {
        let Some((shape, order)) = &self.way_back else {
            return audio.into();
        };
        let ordered = patch.op("Reshape", &[audio, shape]);
        patch.transpose(&ordered, order)
    }
}
