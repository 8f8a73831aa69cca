//! How long a signal must be to hold a seam, and how far off that seam is.

use crate::artifacts::MOST_LATENTS;
use crate::audio::power_to_decibels;
use crate::codec::{Planner, Scheduler};
use crate::time::Hop;
use crate::verify::cases::material::Material;
use anyhow::{Context, Result};
use std::ops::Range;

/// It stands for no error at all, which a report cannot hold.
const FAINTEST_DB: f64 = -200.0;

/// Why a model made no seam to compare.
#[derive(Clone, Copy)]
pub enum NoSeam {
    /// Each signal goes in one call.
    NotWindowed,
    /// No profile takes a call that is long enough.
    TooShort { has_state: bool },
}

/// A signal in windows, against one call.
pub struct Windowed {
    pub signal: String,
    pub latents: usize,
    /// What the windows overlap by, and what they need to.
    pub overlap: [usize; 2],
    pub gap: Gap,
}

/// Between what was delivered and one call. Each pair is of the values near a seam, and the others.
pub struct Gap {
    /// In 16-bit steps, as is `rms`.
    pub largest: [f64; 2],
    /// The share of the values that are equal.
    pub agreement: [f64; 2],
    /// Of the one call.
    pub rms: f64,
    /// Of the error beyond one step, under the signal.
    pub error_db: f64,
    pub is_same_length: bool,
    pub has_seams: bool,
}

/// A signal whose windows overlap by no more than they must, and the profile that takes most of it
/// in one call.
pub struct Trial {
    pub profile: Option<usize>,
    /// Whether only a graph with no profile takes that call.
    pub is_past_profiles: bool,
    pub length: usize,
    pub one_call: Range<usize>,
    /// That call without the ends that differ for want of the rest of the signal.
    compared: Range<usize>,
    first_seam: usize,
    /// What the windows overlap by, and what they need to.
    pub overlap: [usize; 2],
}

impl Gap {
    /// Between values in 16-bit steps, with `seams` among them in rising order.
    pub fn between(delivered: &[f32], one_call: &[f32], seams: &[Range<usize>]) -> Self {
        let (mut largest, mut counts, mut equal) = ([0f64; 2], [0usize; 2], [0usize; 2]);
        let (mut signal, mut error, mut ahead) = (0.0, 0.0, seams);
        for (at, (&found, &wanted)) in delivered.iter().zip(one_call).enumerate() {
            while ahead.first().is_some_and(|seam| seam.end <= at) {
                ahead = &ahead[1..];
            }
            let part = usize::from(ahead.first().is_none_or(|seam| at < seam.start));
            let apart = f64::from(found - wanted).abs();
            let apart = if apart.is_nan() { f64::INFINITY } else { apart };
            largest[part] = largest[part].max(apart);
            counts[part] += 1;
            equal[part] += usize::from(apart == 0.0);
            signal += f64::from(wanted).powi(2);
            error += (apart - 1.0).max(0.0).powi(2);
        }
        let is_same_length = delivered.len() == one_call.len();
        Self {
            largest,
            agreement: [0, 1]
                .map(|part| 1.0 - (counts[part] - equal[part]) as f64 / counts[part].max(1) as f64),
            rms: (signal / one_call.len().max(1) as f64).sqrt(),
            error_db: match is_same_length {
                true => power_to_decibels(error / signal.max(f64::MIN_POSITIVE)).max(FAINTEST_DB),
                false => f64::INFINITY,
            },
            is_same_length,
            has_seams: !seams.is_empty(),
        }
    }
}

impl Trial {
    /// Of at least `wanted` latents, as far as a profile takes them unless it `may_pass_profiles`.
    pub fn plan(
        material: &Material,
        model: &Scheduler,
        wanted: usize,
        may_pass_profiles: bool,
    ) -> Result<Self> {
        let (codec, geometry) = (model.spec.codec, model.geometry(None)?);
        let (needed, is_bounded) = (geometry.margins(), geometry.memory.reach().is_some());
        let planner = Planner::new(geometry, codec.window, codec.overlap(model.kind));
        let mut profiles = Vec::new();
        for profile in material.profiles_of(&model.session)? {
            profiles.push((profile, model.geometry(profile)?.lengths.most()));
        }
        let most = profiles.iter().map(|(_, most)| *most).max();
        let most = most.context("there is no profile")?;
        let widest = if may_pass_profiles { usize::MAX } else { most };
        let [mut length, stride] = planner.tight_lengths();
        if material.is_nightly() {
            let long = (6 * planner.full_width()).min(MOST_LATENTS).min(widest);
            length += long.saturating_sub(length) / stride * stride;
        }
        let mut longer = (length..=wanted.min(widest)).rev();
        length = longer
            .find(|&it| planner.windows(it).is_ok())
            .unwrap_or(length);
        let windows = planner.windows(length).unwrap_or_default();
        let first_seam = windows.get(1).map_or(length, |second| second.keep.start);
        // A call that ends with the first window would only repeat it, so it moves onto the seam.
        let size = length.min(widest);
        let start = match is_bounded && windows.len() > 1 && first_seam + needed.after >= size {
            true => {
                first_seam.saturating_sub(size / 2).min(length - size) / needed.grid * needed.grid
            }
            false => 0,
        };
        let end = start + size;
        let spoilt = [
            if start > 0 { needed.before } else { 0 },
            if end < length {
                needed.after + size % needed.grid
            } else {
                0
            },
        ];
        let taking = profiles.into_iter().find(|(_, most)| *most >= size);
        Ok(Self {
            profile: taking.unwrap_or_default().0,
            is_past_profiles: size > most,
            length,
            one_call: start..end,
            compared: start + spoilt[0]..end.saturating_sub(spoilt[1]),
            first_seam,
            overlap: [
                if is_bounded { planner.margins } else { needed }.overlap(),
                needed.overlap(),
            ],
        })
    }

    /// A model that takes less has state, or takes no windows.
    pub fn holds_a_seam(&self, has_state: bool) -> bool {
        (self.compared.start + 1..self.compared.end).contains(&self.first_seam)
            && (has_state || self.one_call.len() > self.overlap[0])
    }

    /// Each frame has so many `channels`, and `cuts` are the latents at which calls join.
    pub fn gap(&self, both: [&[f32]; 2], (hop, channels): (Hop, usize), cuts: &[usize]) -> Gap {
        let (Range { start, end }, values) = (self.compared.clone(), |latents| {
            hop.frames_in(latents) * channels
        });
        let [delivered, one_call] =
            [(both[0], 0), (both[1], self.one_call.start)].map(|(all, first)| {
                let until = if end < self.length {
                    values(end - first).min(all.len())
                } else {
                    all.len()
                };
                &all[values(start - first).min(until)..until]
            });
        let near = self.overlap[1].div_ceil(2).max(1);
        let seam = |cut: &usize| {
            values(cut.saturating_sub(start + near))..values((cut + near).saturating_sub(start))
        };
        Gap::between(delivered, one_call, &Vec::from_iter(cuts.iter().map(seam)))
    }

    /// The latents at which the model's windows join.
    pub fn cuts(&self, model: &Scheduler, profile: Option<usize>) -> Result<Vec<usize>> {
        let windows = model.windows(self.length, profile)?;
        Ok(windows.iter().skip(1).map(|it| it.keep.start).collect())
    }

    pub fn windowed(&self, signal: String, gap: Gap) -> Windowed {
        Windowed {
            signal,
            latents: self.length,
            overlap: self.overlap,
            gap,
        }
    }
}
