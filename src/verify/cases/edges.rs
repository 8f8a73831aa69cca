//! The tail route's own cases, which follow from the specification and not from any codec: lengths
//! that end inside a block, overshoots near both ends, and levels around every threshold.

use super::bursts;
use super::signals::working_level;
use crate::audio::{SampleFormat, gaussian};
use crate::limiter::{BLOCK, Ceiling, LimiterParams};
use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Edge {
    RaggedLengths,
    NearTheEnds,
    Levels,
    HeldLevels,
    BetweenSamples,
}

/// With the length in latents after it.
pub const LONGEST: &str = "longest-call";

/// Of all signals whose samples and interpolated points stay within 1, the meter of
/// `ROUTE.true-peak` reads highest on this one.
pub const WORST_FOR_THE_METER: [f32; 14] = [
    -0.551, 1.0, -1.0, 0.986, -0.673, -0.12, 0.982, 0.982, -0.12, -0.673, 0.986, -1.0, 1.0, -0.551,
];

/// Levels as multiples of a threshold, beside its neighbouring floats.
const NEAR: [f32; 8] = [0.5, 0.99, 0.9999, 1.000_04, 1.000_1, 1.001, 1.01, 1.1];
const FAR: [f32; 6] = [2.0, 10.0, 1e3, 1e6, 1e9, 1e12];
/// One sample in this many lies between two PCM steps, where the least change of gain shows.
const TIE_SPACING: usize = 37;

/// Loud noise between silences, so that it is limited alike wherever it is repeated. Its length is
/// a prime number of blocks, which no fault of addressing shares.
pub fn tile(params: &LimiterParams, channels: usize) -> Vec<f32> {
    let (level, quiet) = (working_level(params), params.context() * channels);
    let mut tile = gaussian(1021 * BLOCK * channels, 1);
    let loud = quiet..tile.len() - quiet;
    for (at, sample) in tile.iter_mut().enumerate() {
        *sample *= if loud.contains(&at) { level } else { 0.0 };
    }
    tile
}

/// What a limiter that takes its ceiling at run time is tried at, beside its own.
pub fn other_ceilings(own: Ceiling) -> Result<Vec<Ceiling>> {
    let (bypass, off) = (Ceiling::BYPASS_ABOVE, Ceiling::OFF.linear());
    let levels = [0.5, 0.01, 1.0, 4.0, bypass, bypass.next_up(), off].into_iter();
    levels
        .map(|linear| Ceiling::new(linear, own.is_true_peak()))
        .collect()
}

impl Edge {
    pub const ALL: [Self; 5] = [
        Self::RaggedLengths,
        Self::NearTheEnds,
        Self::Levels,
        Self::HeldLevels,
        Self::BetweenSamples,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RaggedLengths => "ragged-lengths",
            Self::NearTheEnds => "near-the-ends",
            Self::Levels => "levels",
            Self::HeldLevels => "held-levels",
            Self::BetweenSamples => "between-samples",
        }
    }

    /// Each is interleaved.
    pub fn calls(
        self,
        params: &LimiterParams,
        format: SampleFormat,
        channels: usize,
    ) -> Vec<Vec<f32>> {
        let maker = Maker {
            ceiling: working_level(params),
            channels,
            margin: params.margin(),
            full_scale: format.full_scale(),
        };
        match self {
            Self::RaggedLengths => maker.ragged_lengths(),
            Self::NearTheEnds => maker.near_the_ends(),
            Self::Levels => maker.levels(params.ceiling.is_off()),
            Self::HeldLevels => maker.held_levels(),
            Self::BetweenSamples if params.ceiling.is_true_peak() => {
                [maker.between_samples(), maker.bursts(params)].concat()
            }
            Self::BetweenSamples => Vec::new(),
        }
    }
}

/// A float with its two neighbours on each side.
fn adjacent(level: f32) -> [f32; 5] {
    let (below, above) = (level.next_down(), level.next_up());
    [below.next_down(), below, level, above, above.next_up()]
}

struct Maker {
    ceiling: f32,
    channels: usize,
    margin: usize,
    full_scale: f32,
}

impl Maker {
    fn ragged_lengths(&self) -> Vec<Vec<f32>> {
        let remainders = [1, 2, BLOCK / 2 - 1, BLOCK / 2, BLOCK / 2 + 1, BLOCK - 1];
        let lengths = [0, BLOCK, 3 * self.margin]
            .into_iter()
            .flat_map(|whole| remainders.map(|rest| whole + rest));
        let both = |frames: usize| {
            let noise = gaussian(frames * self.channels, frames as u64);
            [
                self.overshoot(frames, frames - 1, 4.0 * self.ceiling),
                noise
                    .into_iter()
                    .map(|sample| sample * self.ceiling)
                    .collect(),
            ]
        };
        lengths.flat_map(both).collect()
    }

    /// From the first block to the first that no longer reaches the end, and the same from the
    /// last.
    fn near_the_ends(&self) -> Vec<Vec<f32>> {
        let frames = 3 * self.margin;
        let distances = (0..=self.margin + BLOCK).step_by(BLOCK + 1);
        let places = distances.flat_map(|distance| [distance, frames - 1 - distance]);
        places
            .map(|frame| self.overshoot(frames, frame, 3.0 * self.ceiling))
            .collect()
    }

    /// The largest float is only for a bypass: its gain would be subnormal, which a GPU may flush.
    fn levels(&self, is_bypassed: bool) -> Vec<Vec<f32>> {
        let around = |threshold: f32| {
            adjacent(threshold)
                .into_iter()
                .chain(NEAR.map(|factor| factor * threshold))
        };
        // The PCM's bound starts at full scale.
        let levels = around(self.ceiling)
            .chain(around(1.0))
            .chain(FAR.map(|factor| factor * self.ceiling));
        let signed = levels
            .chain(is_bypassed.then_some(f32::MAX))
            .flat_map(|level| [level, -level]);
        let frames = 2 * self.margin + 4 * BLOCK;
        let call = |(number, level): (usize, f32)| {
            self.overshoot(frames, self.margin + BLOCK + number % (2 * BLOCK), level)
        };
        signed.enumerate().map(call).collect()
    }

    /// Every block peaks next to the ceiling, with real overshoots in between. A gain that is off
    /// by one float is lost in the smoothing of a lone block, but shows on their shoulders.
    fn held_levels(&self) -> Vec<Vec<f32>> {
        let (overshoots, spacing) = (8, 3 * self.margin);
        let call = |level: f32| {
            let mut audio = self.overshoot(overshoots * spacing, 0, level);
            audio
                .iter_mut()
                .step_by(BLOCK * self.channels)
                .for_each(|sample| *sample = level);
            for (number, stretch) in audio.chunks_mut(spacing * self.channels).enumerate() {
                stretch[stretch.len() / 2] = self.ceiling * (1.1 + 0.17 * number as f32);
            }
            audio
        };
        adjacent(self.ceiling)
            .into_iter()
            .chain([0.9999 * self.ceiling])
            .map(call)
            .collect()
    }

    /// Shapes with no sample over the ceiling, whose peak is at 1/2, at 1/4, at 3/4, outside them on
    /// each side, and where two meters disagree most. Each slides over a block's edge, and stands
    /// at both ends.
    fn between_samples(&self) -> Vec<Vec<f32>> {
        let shapes: [&[f32]; 5] = [
            &[-0.99, 0.99, 0.99, -0.99],
            &[0.9, -0.9, 0.99, 0.3, -0.5],
            &[-0.5, 0.3, 0.99, -0.9, 0.9],
            &[0.99, -0.99, 0.99, -0.99, 0.99, -0.99],
            &WORST_FOR_THE_METER,
        ];
        let (frames, edge) = (2 * self.margin + 4 * BLOCK, self.margin + 2 * BLOCK);
        let calls = shapes.into_iter().flat_map(|shape| {
            let starts = (edge - shape.len() - 1..=edge + 1).chain([0, frames - shape.len()]);
            starts.map(move |start| {
                let scaled = shape.iter().map(|value| value * self.ceiling);
                self.with_shape(frames, start, scaled)
            })
        });
        calls.collect()
    }

    fn bursts(&self, params: &LimiterParams) -> Vec<Vec<f32>> {
        let call = |(number, burst): (usize, Vec<f32>)| {
            self.with_shape(2 * self.margin, self.margin + number % BLOCK, burst)
        };
        let bursts = bursts::telling(params);
        bursts.into_iter().enumerate().map(call).collect()
    }

    /// The quiet tone, with `shape` in place of it on one channel.
    fn with_shape(
        &self,
        frames: usize,
        start: usize,
        shape: impl IntoIterator<Item = f32>,
    ) -> Vec<f32> {
        let mut audio = self.overshoot(frames, start, 0.0);
        let samples = audio[start * self.channels + start % self.channels..].iter_mut();
        for (sample, value) in samples.step_by(self.channels).zip(shape) {
            *sample = value;
        }
        audio
    }

    /// One sample at `level` in a quiet tone that shows the gain. Its channel follows from its
    /// frame.
    fn overshoot(&self, frames: usize, frame: usize, level: f32) -> Vec<f32> {
        let quiet = |at: usize| {
            let sample = 0.45 * self.ceiling.min(1.0) * (0.31 * at as f32 + 1.0).sin();
            let tie = ((sample * self.full_scale).floor() + 0.5) / self.full_scale;
            if at.is_multiple_of(TIE_SPACING) && tie.abs() < self.ceiling {
                tie
            } else {
                sample
            }
        };
        let mut audio: Vec<f32> = (0..frames * self.channels).map(quiet).collect();
        audio[frame * self.channels + (frame + frame / 2) % self.channels] = level;
        audio
    }
}
