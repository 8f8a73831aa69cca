//! The decoder calls of the codec route: their inputs, and the raw audio that each gave.

use super::behaviour::{self, Stimuli};
use super::exactness::check_id;
use super::material::Source;
use super::suite::{Level, Route};
use super::{Subject, Verifier, profiles_of, signals, with_ceiling};
use crate::executor::{Executor, Sizing};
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

/// A model whose behaviour is checked.
pub struct Tested<'a> {
    pub runner: &'a mut dyn Runner,
    /// The first part of its checks' names.
    pub group: &'a str,
    /// The graph to hold it to, if it runs as an engine.
    pub graph: Option<&'a Path>,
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

    pub(super) fn decoder_behaviour(&self, mut decoder: Tested, example: &Call) -> Result<Vec<Check>> {
        if let Input::Latent(latent) = &example.case.input {
            return self.behaviour(decoder, latent.width(), 1);
        }
        let long = example.inputs(decoder.runner, self.subject.params.ceiling)?;
        // The largest input may be an empty cache, which is the same backwards.
        let reversed = long.iter().map(|(name, value)| (name.clone(), value.clone().reversed()));
        let changed =
            reversed.filter(|(name, value)| *value != long[name]).max_by_key(|(_, value)| value.bytes().len());
        let other = changed.map(|changed| long.clone().into_iter().chain([changed]).collect());
        self.check_each(&mut decoder, vec![(example.profile, Stimuli { long, short: None, other })])
    }

    /// On seeded noise of shape `[1, channels, latents × steps]`, in each profile.
    fn behaviour(&self, mut tested: Tested, channels: usize, steps: usize) -> Result<Vec<Check>> {
        let (runner, name) = (&*tested.runner, signal_input(tested.runner)?);
        let usual = steps * if self.material.selection.level == Level::Nightly { self.subject.codec.window } else { 6 };
        let declared =
            runner.inputs().iter().find(|input| input.name == name).and_then(|input| input.dims.last()?.fixed());
        let stimuli = |profile: Option<usize>| {
            let bounds = profile.map(|profile| &runner.profiles()[profile]).map(|profile| [&profile.min, &profile.max]);
            let bound = |end: usize| Some(declared.or_else(|| bounds?[end].0.get(&name)?.last().copied())? as usize);
            let short = bound(0).unwrap_or(steps);
            let long = usual.max(short + steps).min(bound(1).unwrap_or(usize::MAX));
            let noise = |length: usize, seed: u64| {
                let values = Tensor::from_f32(&[1, channels, length], signals::gaussian(channels * length, seed))?;
                fit_inputs(runner, &with_ceiling(Tensors::from([(name.clone(), values)]), self.subject.params.ceiling))
            };
            let short = (short < long).then(|| noise(short, 2)).transpose()?;
            Ok((profile, Stimuli { long: noise(long, 1)?, short, other: Some(noise(long, 3)?) }))
        };
        let stimuli = self.profiles(runner)?.into_iter().map(stimuli).collect::<Result<_>>()?;
        self.check_each(&mut tested, stimuli)
    }

    fn check_each(&self, tested: &mut Tested, by_profile: Vec<(Option<usize>, Stimuli)>) -> Result<Vec<Check>> {
        let on_cpu = |graph| Executor::cpu(&self.executor.native).open(graph, Sizing::Inputs(&[]));
        let graph = tested.graph.filter(|_| self.executor.gpu.is_some());
        let (mut graph, mut checks) = (graph.map(on_cpu), Vec::new());
        for (profile, stimuli) in by_profile {
            tested.runner.select_profile(profile.unwrap_or(0))?;
            checks.extend(behaviour::check(tested.runner, tested.group, profile, &stimuli)?);
            let id = check_id(tested.group, "matches-graph", profile);
            match &mut graph {
                Some(Ok(graph)) => {
                    checks.push(behaviour::against_graph(tested.runner, &mut **graph, id, &stimuli.long)?)
                }
                // A graph that needs a plugin, for one, runs only as an engine.
                Some(Err(reason)) => checks.push(Check::skipped(id, format!("on the CPU: {reason:#}"))),
                None => {}
            }
        }
        Ok(checks)
    }
}
