//! The decoder calls of the codec route: their inputs, and the raw audio that each gave.

use super::behaviour::Tested;
use super::material::Source;
use super::suite::Route;
use super::{Subject, Verifier, profiles_of, signals, with_ceiling};
use crate::executor::Sizing;
use crate::files::Spool;
use crate::limiter::Ceiling;
use crate::onnx::Dim;
use crate::report::{Bound, Check};
use crate::runtime::codec::{self, Chunking, signal_input};
use crate::runtime::windows::Window;
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::rc::Rc;

#[derive(Clone)]
pub enum Input {
    Latent(Rc<Spool>),
    Tensors(Rc<Tensors>),
}

pub struct Case {
    pub name: String,
    pub input: Input,
    /// From a file of the user's, which must not go unchecked.
    pub is_given: bool,
}

impl Case {
    fn non_finite_latents(&self) -> Result<usize> {
        let Input::Latent(latent) = &self.input else { return Ok(0) };
        let in_row = |row| Ok(latent.read(row..row + 1)?.iter().filter(|value| !value.is_finite()).count());
        (0..latent.rows()).map(in_row).sum()
    }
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
            Input::Tensors(tensors) => profile.admits_all(tensors),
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
    /// Checks the encoder and encodes the signals: all of them for the decoders, or else the user's own.
    pub(super) fn encode(&self, path: &Path, checks: &mut Vec<Check>) -> Result<Vec<Case>> {
        let Subject { codec, params, decoders, encoder_graph, .. } = self.subject;
        log::info!("encoding");
        let mut encoder =
            self.executor.open(path, Sizing::Latents { steps: codec.samples_per_latent, window: codec.window })?;
        let tested = Tested { runner: &mut *encoder, group: "encoder", graph: encoder_graph.as_deref() };
        checks.extend(self.behaviour(tested, codec.channels, codec.samples_per_latent)?);
        let mut cases = Vec::new();
        for signal in self.material.on(Route::Codec).filter(|signal| decoders.is_some() || signal.is_given()) {
            if let Some(audio) = signal.audio(codec, params)? {
                log::info!(target: crate::progress::STATUS, "encoding {}", signal.name);
                let latent = codec
                    .encode(&mut *encoder, &audio, self.chunking)
                    .with_context(|| format!("cannot encode {:?}", signal.name))?;
                let (name, is_given) = (signal.name.clone(), signal.is_given());
                cases.push(Case { name, input: Input::Latent(Rc::new(latent)), is_given });
            }
        }
        if decoders.is_none() && !cases.is_empty() {
            let count = cases.iter().map(Case::non_finite_latents).sum::<Result<usize>>()?;
            checks.push(Check::new("encoder.latents-finite", count as f64, Bound::AtMost(0.0), "NaN or infinite"));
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
            Some(Case { name: signal.name.clone(), input, is_given: true })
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
        let case = |(name, length): (String, usize)| {
            let latent =
                Spool::holding(channels as usize, &signals::gaussian(channels as usize * length, length as u64))?;
            Ok(Case { name, input: Input::Latent(Rc::new(latent)), is_given: false })
        };
        self.material.random_latents().filter(|(name, _)| self.material.selects(name)).map(case).collect()
    }

    /// The runner's profiles, or the one that `--profile` names.
    pub(super) fn profiles(&self, runner: &dyn Runner) -> Result<Vec<Option<usize>>> {
        let profiles = profiles_of(runner);
        let Some(only) = self.material.selection.profile.filter(|_| profiles != [None]) else { return Ok(profiles) };
        ensure!(only < profiles.len(), "there is no profile {only}: the engine has {}", profiles.len());
        Ok(vec![Some(only)])
    }

    /// Every window of every case, in each profile that takes it.
    pub(super) fn plan_calls(&self, cases: &[Rc<Case>], decoder: &dyn Runner) -> Result<Vec<Call>> {
        let mut profiles = self.profiles(decoder)?;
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
}
