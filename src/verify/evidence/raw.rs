//! What the noclip decoder has made of each call.

use super::store::{Store, Stored};
use crate::artifacts::MOST_LATENTS;
use crate::audio::distance::Distance;
use crate::backend::{Tensor, Tensors};
use crate::codec::Scheduler;
use crate::files::sha256_hex;
use crate::limiter::Ceiling;
use crate::passes::limiter;
use crate::verify::cases::call::{Call, Case};
use anyhow::{Context, Result};
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

/// From this length on, a latent is worth repeating to make a longer one.
const VARIED_LATENTS: usize = 8;
/// Of the longest call of a decoder that has no profile. That is as long as SAME's.
const MOST_SAMPLES: usize = 1 << 25;

pub struct Recorded {
    pub call: Call,
    /// Batch, frames and channels.
    pub shape: [usize; 3],
    /// Whether it is a case's own window in the first profile, and so stands for audio that a user
    /// hears.
    pub is_heard: bool,
    /// NaN if any sample is not finite.
    pub peak: f32,
    /// Each further output, by name.
    pub others: Others,
    pub audio: Stored,
}

pub type Others = BTreeMap<String, Other>;

/// What is kept of an output that may be large.
pub struct Other {
    digest: String,
    some_values: Vec<f32>,
}

impl Other {
    const KEPT: usize = 4093;

    fn of(value: &Tensor) -> Self {
        let values = value.clone().into_values();
        let step = values.len().div_ceil(Self::KEPT) | 1;
        Self {
            digest: sha256_hex(value.bytes()),
            some_values: values.into_iter().step_by(step).collect(),
        }
    }

    pub fn is_identical(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// NaN if their sizes differ.
    pub fn error_db(&self, other: &Self) -> f64 {
        match self.some_values.len() == other.some_values.len() {
            true => Distance::between(&self.some_values, &other.some_values).error_to_signal_db(),
            false => f64::NAN,
        }
    }
}

pub struct RawAudio {
    pub cases: Vec<Rc<Case>>,
    pub calls: Vec<Recorded>,
    pub profile_count: usize,
    /// The most latents that a profile takes, or None where the model has no profile.
    most_latents: Option<usize>,
    store: Store,
}

impl RawAudio {
    pub(super) fn new(cases: Vec<Rc<Case>>, noclip: &Scheduler) -> Result<Self> {
        Ok(Self {
            cases,
            calls: Vec::new(),
            profile_count: noclip.session.profile_choices().len(),
            most_latents: noclip
                .geometry(None)
                .map(|it| it.lengths.most())
                .ok()
                .filter(|_| !noclip.session.profiles_in(None).is_empty()),
            store: Store::new()?,
        })
    }

    pub fn channels(&self) -> Option<usize> {
        self.calls.first().map(|recorded| recorded.shape[2])
    }

    /// The latents and the frames of the longest call that the decoder takes.
    pub fn longest_call(&self) -> (usize, usize) {
        let of_latents = self
            .calls
            .iter()
            .filter(|it| it.call.case.latent().is_some());
        let Some(Recorded {
            call,
            shape: [_, frames, channels],
            ..
        }) = of_latents.max_by_key(|it| it.shape[1])
        else {
            return (
                1,
                self.calls.iter().map(|it| it.shape[1]).max().unwrap_or(1),
            );
        };
        let (length, hop) = (
            call.window.span.len(),
            (frames + call.window.span.len() / 2) / call.window.span.len(),
        );
        let usual = MOST_LATENTS.min(MOST_SAMPLES / (hop * channels).max(1));
        let latents = self.most_latents.unwrap_or(usual).max(length);
        (latents, frames + (latents - length) * hop)
    }

    /// The call that others are derived from: a short one that overshoots, or else the loudest.
    pub fn typical(&self, ceiling: Ceiling) -> Option<&Recorded> {
        self.typical_among(ceiling, |recorded| recorded.is_heard)
    }

    pub fn typical_among(
        &self,
        ceiling: Ceiling,
        is_wanted: impl Fn(&Recorded) -> bool,
    ) -> Option<&Recorded> {
        let merit = |recorded: &&Recorded| {
            let Recorded {
                call,
                shape: [_, frames, _],
                peak,
                ..
            } = recorded;
            let is_varied =
                call.case.latent().is_none() || call.window.span.len() >= VARIED_LATENTS;
            let overshoots = *peak > ceiling.linear();
            let rank = if overshoots {
                usize::MAX - frames
            } else {
                peak.to_bits() as usize
            };
            (!peak.is_nan(), overshoots, is_varied, rank)
        };
        self.calls
            .iter()
            .filter(|recorded| is_wanted(recorded))
            .max_by_key(merit)
    }

    pub fn all_calls(&self) -> Vec<&Call> {
        self.calls.iter().map(|recorded| &recorded.call).collect()
    }

    /// Those that any call has run in.
    pub fn profiles(&self) -> Vec<Option<usize>> {
        let mut seen = HashSet::new();
        let all = self.calls.iter().map(|recorded| recorded.call.profile);
        all.filter(|&profile| seen.insert(profile)).collect()
    }

    /// Runs a call unless it has been run, and returns its place among `calls`.
    pub(super) fn record(
        &mut self,
        call: Call,
        is_heard: bool,
        noclip: &mut Scheduler,
    ) -> Result<usize> {
        if let Some(known) = self
            .calls
            .iter()
            .position(|recorded| !is_heard && recorded.call.is_same(&call))
        {
            return Ok(known);
        }
        let (audio, others) = run_all(&call, call.inputs(), noclip)?;
        let shape = [0, 1, 2].map(|axis| audio.shape()[axis]);
        let audio = audio
            .into_f32()
            .context("the noclip decoder's output (are the two decoders swapped?)")?;

        // Magnitudes order as their bit patterns do, with infinity and NaN on top.
        let peak = f32::from_bits(
            audio
                .iter()
                .fold(0, |peak, sample| peak.max(sample.abs().to_bits())),
        );
        let peak = if peak.is_finite() { peak } else { f32::NAN };
        self.calls.push(Recorded {
            call,
            shape,
            is_heard,
            peak,
            others,
            audio: self.store.keep(&audio)?,
        });
        Ok(self.calls.len() - 1)
    }
}

pub(super) fn run(call: &Call, decoder: &mut Scheduler) -> Result<Tensor> {
    let audio = call
        .inputs()
        .and_then(|inputs| decoder.call(inputs, call.profile));
    audio.with_context(|| format!("cannot decode {:?}", call.case.name))
}

/// The audio, and the decoder's own further outputs.
pub(super) fn run_all(
    call: &Call,
    inputs: Result<Tensors>,
    decoder: &mut Scheduler,
) -> Result<(Tensor, Others)> {
    let run = || {
        let outputs = decoder.session.run(inputs?, call.profile)?;
        let named = decoder.session.outputs().iter().zip(&outputs).skip(1);
        let own = named.filter(|(output, _)| !limiter::is_binding(&output.name));
        let others = own
            .map(|(output, value)| (output.name.clone(), Other::of(value)))
            .collect();
        anyhow::Ok((decoder.lined_up(outputs)?, others))
    };
    run().with_context(|| format!("cannot decode {:?}", call.case.name))
}
