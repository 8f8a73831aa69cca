//! An open model: its runner, the shapes that it takes, and the inputs that a caller need not give.

use super::windows::{self, Chunking, Window};
use crate::artifacts::{Codec, MOST_LATENTS};
use crate::backend::profile::{Profile, Shapes};
use crate::backend::{Backend, Binding, Runnable, Runner, Sizing, Tensor, Tensors};
use crate::limiter::Ceiling;
use crate::onnx::{Dim, state_output_for};
use crate::passes::limiter::CEILING_INPUT;
use anyhow::{Context, Result, bail};
use std::ops::RangeInclusive;

/// An input that a model does not take, as opposed to a failure to run it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// An engine's profile, or None for whichever takes the call. A graph's profiles all compute alike,
/// so it has only the latter.
pub type Lane = Option<usize>;

/// How a codec is run.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub codec: Codec,
    pub chunking: Chunking,
    /// For a model that takes it at run time.
    pub ceiling: Ceiling,
}

impl Setting {
    /// For a graph with no profiles, whose input has this many steps per latent.
    pub fn sizing(&self, steps: usize) -> Sizing<'static> {
        Sizing::Lengths([1, self.codec.window, MOST_LATENTS].map(|latents| latents * steps))
    }

    pub fn splits(&self) -> bool {
        self.codec.windowed && self.chunking == Chunking::Windows
    }

    /// The calls for a signal, in the first of `ranges` that takes them; the last for `OneCall`.
    /// Returns that range's place too.
    pub fn schedule(
        &self,
        length: usize,
        overlap: usize,
        ranges: &[RangeInclusive<usize>],
    ) -> Result<(usize, Vec<Window>)> {
        let in_range = |(at, range): (usize, &RangeInclusive<usize>)| {
            let windows = match self.splits() {
                true => windows::plan(length, *range.start(), self.codec.window, overlap),
                false => vec![Window::whole(length)],
            };
            windows
                .iter()
                .all(|window| range.contains(&window.span.len()))
                .then_some((at, windows))
        };
        let mut fitting = ranges.iter().enumerate().filter_map(in_range);
        let chosen = if self.chunking == Chunking::OneCall {
            fitting.next_back()
        } else {
            fitting.next()
        };
        chosen.ok_or_else(|| {
            let how = match (self.splits(), self.codec.windowed) {
                (true, _) if length <= self.codec.window => String::new(),
                (true, _) => format!(" in windows of up to {} (codec.window)", self.codec.window),
                (false, true) => " in one call (--no-chunking)".into(),
                (false, false) => " in one call, which a codec that is not windowed needs".into(),
            };
            let taken: Vec<String> = ranges
                .iter()
                .map(|range| format!("{} to {}", range.start(), range.end()))
                .collect();
            Refusal(format!(
                "no profile takes {length} latents{how}; the model takes {}",
                taken.join(", or ")
            ))
            .into()
        })
    }
}

/// The lengths in latents that each profile takes of an input with this many steps per latent.
pub fn latent_ranges(
    profiles: &[Profile],
    input: &str,
    fixed: Option<u64>,
    steps: usize,
) -> Vec<RangeInclusive<usize>> {
    let [least, most] = fixed.map_or([1, MOST_LATENTS * steps], |length| [length as usize; 2]);
    let mut bounds: Vec<[usize; 3]> = profiles
        .iter()
        .filter_map(|profile| profile.lengths(input))
        .collect();
    bounds.extend(bounds.is_empty().then_some([least, least, most]));
    bounds
        .into_iter()
        .map(|[least, _, most]| least.div_ceil(steps).max(1)..=most / steps)
        .collect()
}

pub struct Session {
    runner: Box<dyn Runner>,
    /// The engine's, or on the CPU those that its plan was built with. Empty takes any shape.
    profiles: Vec<Profile>,
    pub ceiling: Ceiling,
    /// What the last call of a stream left for the next.
    state: Tensors,
}

impl Session {
    pub fn open(
        backend: &dyn Backend,
        model: &Runnable,
        sizing: Sizing,
        ceiling: Ceiling,
    ) -> Result<Self> {
        let name = || {
            model
                .path_on(backend)
                .map_or("the graph".into(), |path| path.display().to_string())
        };
        let runner = backend
            .open(model, sizing)
            .with_context(|| format!("cannot run {}", name()))?;
        let profiles = if runner.profiles().is_empty() {
            model.profiles.clone()
        } else {
            runner.profiles().to_vec()
        };
        Ok(Self {
            runner,
            profiles,
            ceiling,
            state: Tensors::new(),
        })
    }

    pub fn runner(&mut self) -> &mut dyn Runner {
        &mut *self.runner
    }

    pub fn inputs(&self) -> &[Binding] {
        self.runner.inputs()
    }

    pub fn takes_ceiling(&self) -> bool {
        self.inputs()
            .iter()
            .any(|input| input.name == CEILING_INPUT)
    }

    pub fn outputs(&self) -> &[Binding] {
        self.runner.outputs()
    }

    pub fn lanes(&self) -> Vec<Lane> {
        match self.runner.profiles().len() {
            0 => vec![None],
            count => (0..count).map(Some).collect(),
        }
    }

    pub fn profiles_in(&self, lane: Lane) -> &[Profile] {
        lane.map_or(&self.profiles[..], |profile| {
            self.profiles.get(profile..=profile).unwrap_or_default()
        })
    }

    /// Each input that an output feeds on the next call, with that output's place.
    pub fn state_pairs(&self) -> Vec<(&Binding, usize)> {
        let place = |input: &Binding| {
            self.outputs()
                .iter()
                .position(|output| output.name == state_output_for(&input.name))
        };
        self.runner
            .inputs()
            .iter()
            .filter_map(|input| Some((input, place(input)?)))
            .collect()
    }

    /// The one input that is neither state nor the run-time ceiling.
    pub fn signal(&self) -> Result<&Binding> {
        let state = self.state_pairs();
        let is_signal = |input: &&Binding| {
            input.name != CEILING_INPUT && !state.iter().any(|(own, _)| own == input)
        };
        match self
            .runner
            .inputs()
            .iter()
            .filter(is_signal)
            .collect::<Vec<_>>()[..]
        {
            [input] => Ok(input),
            ref inputs => {
                let names: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
                bail!(
                    "expected one input, found {names:?}; give their values with --inputs FILE.npz"
                )
            }
        }
    }

    /// The channels of the signal, `[batch, channels, length]`, where the model or a profile fixes
    /// them.
    pub fn signal_width(&self) -> Result<usize> {
        let Binding { name, dims, .. } = self.signal()?;
        let in_profile = || self.profiles.first()?.opt.0.get(name)?.get(1).copied();
        let width = dims.get(1).and_then(Dim::fixed).or_else(in_profile);
        let width = width.filter(|width| dims.len() == 3 && (1..=1 << 16).contains(width));
        Ok(width.with_context(|| {
            format!(
                "input {name:?}: expected the shape [1, channels, length], found {}",
                Dim::list(dims)
            )
        })? as usize)
    }

    /// The signal's lengths in latents, for each profile of a lane.
    pub fn ranges(&self, lane: Lane, steps: usize) -> Result<Vec<RangeInclusive<usize>>> {
        let Binding { name, dims, .. } = self.signal()?;
        Ok(latent_ranges(
            self.profiles_in(lane),
            name,
            dims.last().and_then(Dim::fixed),
            steps,
        ))
    }

    /// The calls for a signal in a lane, and the lane that they all then take.
    pub fn schedule(
        &self,
        setting: &Setting,
        length: usize,
        overlap: usize,
        steps: usize,
        lane: Lane,
    ) -> Result<(Lane, Vec<Window>)> {
        let (at, windows) = setting.schedule(length, overlap, &self.ranges(lane, steps)?)?;
        Ok((lane.or(self.lanes().get(at).copied().flatten()), windows))
    }

    /// Picks the model's inputs out of what is given, in the types that it takes. A lone array with
    /// no name is the signal. Unless they are given, state is zeros and the ceiling is the
    /// session's.
    pub fn fit(&self, mut given: Tensors) -> Result<Tensors> {
        if let Ok(signal) = self.signal()
            && let Some(lone) = given.remove("")
        {
            given.entry(signal.name.clone()).or_insert(lone);
        }
        let names: Vec<String> = given.keys().cloned().collect();
        given
            .entry(CEILING_INPUT.into())
            .or_insert(Tensor::scalar(self.ceiling.linear()));
        for (input, _) in self.state_pairs() {
            if !given.contains_key(&input.name) {
                given.insert(input.name.clone(), empty_state(input)?);
            }
        }
        let fit = |Binding {
                       name, data_type, ..
                   }: &Binding| {
            let value = given.remove(name);
            let value = value.with_context(|| {
                format!("no value was given for the input {name:?}; there are {names:?}")
            })?;
            let value = if value.data_type() == *data_type {
                Ok(value)
            } else {
                value.converted(*data_type)
            };
            Ok((
                name.clone(),
                value.with_context(|| format!("input {name:?}"))?,
            ))
        };
        self.runner.inputs().iter().map(fit).collect()
    }

    pub fn check_admits(&self, inputs: &Tensors, lane: Lane) -> Result<()> {
        let profiles = self.profiles_in(lane);
        if profiles.is_empty() || profiles.iter().any(|profile| profile.admits_all(inputs)) {
            return Ok(());
        }
        let taken: Vec<String> = profiles.iter().map(Profile::to_string).collect();
        Err(Refusal(format!(
            "no profile takes {}; the model takes {}",
            Shapes::of(inputs),
            taken.join(", or ")
        ))
        .into())
    }

    /// One call, on inputs that `fit` takes. Returns every output.
    pub fn run(&mut self, given: Tensors, lane: Lane) -> Result<Vec<Tensor>> {
        let inputs = self.fit(given)?;
        self.check_admits(&inputs, lane)?;
        let first_fitting = || {
            self.profiles
                .iter()
                .position(|profile| profile.admits_all(&inputs))
        };
        self.runner
            .select_profile(lane.or_else(first_fitting).unwrap_or(0))?;
        self.runner.run(&inputs)
    }

    /// One call of a stream, which takes the state that the last one left. Returns the first
    /// output.
    pub fn continue_stream(&mut self, mut given: Tensors, lane: Lane) -> Result<Tensor> {
        given.extend(self.state.clone());
        let mut outputs = self.run(given, lane)?;
        self.state = self
            .state_pairs()
            .into_iter()
            .map(|(input, place)| (input.name.clone(), outputs[place].clone()))
            .collect();
        Ok(outputs.swap_remove(0))
    }

    pub fn reset_stream(&mut self) {
        self.state.clear();
    }

    pub fn has_state(&self) -> bool {
        !self.state_pairs().is_empty()
    }

    /// One call by itself, for the first output alone.
    pub fn run_for_first(&mut self, given: Tensors, lane: Lane) -> Result<Tensor> {
        self.run(given, lane)?
            .into_iter()
            .next()
            .context("the model has no output")
    }
}

/// An open batch is one signal, and any other open axis a cache that starts empty.
fn empty_state(input: &Binding) -> Result<Tensor> {
    let size = |(axis, dim): (usize, &Dim)| {
        dim.fixed()
            .map_or(usize::from(axis == 0), |size| size as usize)
    };
    let shape: Vec<usize> = input.dims.iter().enumerate().map(size).collect();
    Tensor::zeros(input.data_type, &shape)
}
