//! The decoder calls of the codec route: their inputs, and the raw audio that each gave.

use super::behaviour::{self, Stimuli};
use super::material::Source;
use super::suite::{Level, Route};
use super::{Verifier, profiles_of, signals, with_ceiling};
use crate::executor::Sizing;
use crate::files::Spool;
use crate::limiter::Ceiling;
use crate::onnx::Dim;
use crate::report::Check;
use crate::runtime::codec::{self, Chunking, signal_input};
use crate::runtime::windows::Window;
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use anyhow::{Context, Result};
use std::path::Path;
use std::rc::Rc;

/// The lengths of the seeded latents that stand in for an encoder's.
const QUICK_LENGTHS: [usize; 5] = [1, 2, 3, 8, 257];
const NIGHTLY_LENGTHS: [usize; 4] = [255, 256, 646, 1291];

#[derive(Clone)]
pub enum Input {
    Latent(Rc<Spool>),
    Tensors(Rc<Tensors>),
}

pub struct Case {
    pub name: String,
    pub input: Input,
}

#[derive(Clone)]
pub struct Call {
    pub case: Rc<Case>,
    pub window: Window,
    pub profile: Option<usize>,
}

impl Call {
    pub fn inputs(&self, runner: &dyn Runner, ceiling: Ceiling) -> Result<Tensors> {
        let given = match &self.case.input {
            Input::Latent(latent) => {
                Tensors::from([(signal_input(runner)?, codec::latent_window(latent, &self.window)?)])
            }
            Input::Tensors(tensors) => Tensors::clone(tensors),
        };
        fit_inputs(runner, &with_ceiling(given, ceiling))
    }

    /// Whether the call's profile takes its shapes.
    pub fn fits(&self, runner: &dyn Runner) -> bool {
        let Some(profile) = self.profile.map(|profile| &runner.profiles()[profile]) else { return true };
        match &self.case.input {
            Input::Latent(latent) => signal_input(runner)
                .is_ok_and(|name| profile.admits(&name, &[1, latent.width(), self.window.span.len()])),
            Input::Tensors(tensors) => tensors.iter().all(|(name, value)| profile.admits(name, value.shape())),
        }
    }

    pub fn run(&self, runner: &mut dyn Runner, ceiling: Ceiling) -> Result<Vec<Tensor>> {
        log::info!(target: crate::progress::STATUS, "decoding {}, latents {:?}", self.case.name, self.window.span);
        runner.select_profile(self.profile.unwrap_or(0))?;
        self.inputs(runner, ceiling)
            .and_then(|inputs| runner.run(&inputs))
            .with_context(|| format!("cannot decode {:?}", self.case.name))
    }
}

impl Verifier<'_> {
    /// Checks the encoder and, if `cases` are wanted, encodes every signal.
    pub(super) fn encode(&self, path: &Path, wanted: bool, checks: &mut Vec<Check>) -> Result<Vec<Case>> {
        let codec = &self.subject.codec;
        log::info!("encoding");
        let mut encoder =
            self.executor.open(path, Sizing::Latents { steps: codec.samples_per_latent, window: codec.window })?;
        checks.extend(self.behaviour(&mut *encoder, "encoder", codec.channels, codec.samples_per_latent)?);
        let mut cases = Vec::new();
        for signal in self.material.on(Route::Codec).filter(|_| wanted) {
            if let Some(audio) = signal.audio(codec, &self.subject.params)? {
                log::info!(target: crate::progress::STATUS, "encoding {}", signal.name);
                let latent = codec
                    .encode(&mut *encoder, &audio, self.chunking)
                    .with_context(|| format!("cannot encode {:?}", signal.name))?;
                cases.push(Case { name: signal.name.clone(), input: Input::Latent(Rc::new(latent)) });
            }
        }
        Ok(cases)
    }

    /// The cases that need no encoder.
    pub(super) fn given_cases(&self) -> impl Iterator<Item = Case> {
        self.material.on(Route::Codec).filter_map(|signal| {
            let input = match &signal.source {
                Source::Latent(latent) => Input::Latent(latent.clone()),
                Source::Inputs(tensors) => Input::Tensors(tensors.clone()),
                Source::Generated { .. } | Source::Audio(_) => return None,
            };
            Some(Case { name: signal.name.clone(), input })
        })
    }

    pub(super) fn random_cases(&self, decoder: &dyn Runner) -> Result<Vec<Case>> {
        let name = signal_input(decoder)?;
        let dims = &decoder.inputs().iter().find(|input| input.name == name).context("the decoder has no input")?.dims;
        let channels =
            dims.get(1).and_then(Dim::fixed).filter(|&channels| dims.len() == 3 && (1..=1 << 16).contains(&channels));
        let channels = channels.with_context(|| {
            format!("cannot make up a latent of shape {}; give one with --latent or --inputs", Dim::list(dims))
        })?;
        let nightly = NIGHTLY_LENGTHS.into_iter().filter(|_| self.material.selection.level == Level::Nightly);
        let named = QUICK_LENGTHS.into_iter().chain(nightly).map(|length| (format!("random-latent/{length}"), length));
        let case = |(name, length): (String, usize)| {
            let latent =
                Spool::holding(channels as usize, &signals::gaussian(channels as usize * length, length as u64))?;
            Ok(Case { name, input: Input::Latent(Rc::new(latent)) })
        };
        named.filter(|(name, _)| self.material.selects(name)).map(case).collect()
    }

    /// Every window of every case, in each profile that takes it.
    pub(super) fn plan_calls(&self, cases: &[Rc<Case>], decoder: &dyn Runner) -> Result<Vec<Call>> {
        let mut profiles = profiles_of(decoder);
        if self.chunking == Chunking::OneCall {
            profiles.drain(..profiles.len() - 1);
        }
        let mut calls = Vec::new();
        for profile in profiles {
            for case in cases {
                let windows = match &case.input {
                    Input::Latent(latent) => self.subject.codec.decoder_windows(latent.rows(), self.chunking)?,
                    Input::Tensors(_) => vec![Window::whole(1)],
                };
                calls.extend(
                    windows
                        .into_iter()
                        .map(|window| Call { case: case.clone(), window, profile })
                        .filter(|call| call.fits(decoder)),
                );
            }
        }
        Ok(calls)
    }

    pub(super) fn decoder_behaviour(
        &self,
        decoder: &mut dyn Runner,
        group: &str,
        example: &Call,
    ) -> Result<Vec<Check>> {
        if let Input::Latent(latent) = &example.case.input {
            return self.behaviour(decoder, group, latent.width(), 1);
        }
        let long = example.inputs(decoder, self.subject.params.ceiling)?;
        let mut other = long.clone();
        if let Some(largest) = other.values_mut().max_by_key(|value| value.bytes().len()) {
            *largest = largest.clone().reversed();
        }
        decoder.select_profile(example.profile.unwrap_or(0))?;
        behaviour::check(decoder, group, example.profile, &Stimuli { long, short: None, other })
    }

    /// On seeded noise of shape `[1, channels, latents × steps]`, in each profile.
    fn behaviour(&self, runner: &mut dyn Runner, group: &str, channels: usize, steps: usize) -> Result<Vec<Check>> {
        let name = signal_input(runner)?;
        let usual = steps * if self.material.selection.level == Level::Nightly { self.subject.codec.window } else { 6 };
        let mut checks = Vec::new();
        for profile in profiles_of(runner) {
            let bounds = profile.map(|profile| &runner.profiles()[profile]).map(|profile| [&profile.min, &profile.max]);
            let bound = |end: usize| Some(*bounds?[end].0.get(&name)?.last()? as usize);
            let short = bound(0).unwrap_or(steps);
            let long = usual.max(short + steps).min(bound(1).unwrap_or(usize::MAX));
            let noise = |length: usize, seed: u64| {
                let values = Tensor::from_f32(&[1, channels, length], signals::gaussian(channels * length, seed))?;
                fit_inputs(runner, &with_ceiling(Tensors::from([(name.clone(), values)]), self.subject.params.ceiling))
            };
            let stimuli = Stimuli {
                long: noise(long, 1)?,
                short: (short < long).then(|| noise(short, 2)).transpose()?,
                other: noise(long, 3)?,
            };
            runner.select_profile(profile.unwrap_or(0))?;
            checks.extend(behaviour::check(runner, group, profile, &stimuli)?);
        }
        Ok(checks)
    }
}
