//! An open model: its runner, the shapes that it takes, and the inputs that a caller need not give.

use super::windows::{self, Chunking, Window};
use crate::artifacts::{Codec, MOST_LATENTS};
use crate::audio::quantise::OutputForm;
use crate::backend::profile::{Profile, Shapes};
use crate::backend::{Backend, Binding, Runnable, Runner, Sizing, Tensor, Tensors};
use crate::limiter::{Ceiling, LimiterParams};
use crate::onnx::{Dim, state_output_for};
use crate::passes::limiter::{CEILING_INPUT, STATE_INPUT};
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
    /// The limited decoder's: for a ceiling that it takes at run time, and to end its streams.
    pub params: LimiterParams,
    pub output: OutputForm,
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
    state: State,
}

enum State {
    Start,
    OnHost(Tensors),
    OnDevice,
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
            state: State::Start,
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

    /// Whether its limiter carries state, and so emits its audio late.
    pub fn is_streaming(&self) -> bool {
        self.inputs().iter().any(|input| input.name == STATE_INPUT)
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
    pub fn fit(&self, given: Tensors) -> Result<Tensors> {
        self.fit_all_but(given, &Shapes::default())
    }

    /// `kept` is state that the runner has already.
    fn fit_all_but(&self, mut given: Tensors, kept: &Shapes) -> Result<Tensors> {
        let is_wanted = |input: &&Binding| !kept.0.contains_key(&input.name);
        if let Ok(signal) = self.signal()
            && let Some(lone) = given.remove("")
        {
            given.entry(signal.name.clone()).or_insert(lone);
        }
        let names: Vec<String> = given.keys().cloned().collect();
        given
            .entry(CEILING_INPUT.into())
            .or_insert(Tensor::scalar(self.ceiling.linear()));
        let batch = self.batch_of(&given);
        for (input, _) in self.state_pairs() {
            if is_wanted(&input) && !given.contains_key(&input.name) {
                given.insert(input.name.clone(), empty_state(input, batch)?);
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
        self.runner
            .inputs()
            .iter()
            .filter(is_wanted)
            .map(fit)
            .collect()
    }

    /// The size of the first open batch axis among the inputs that are given.
    fn batch_of(&self, given: &Tensors) -> usize {
        let batch = |input: &Binding| match input.dims[..] {
            [Dim::Open(_), _, ..] => given.get(&input.name)?.shape().first().copied(),
            _ => None,
        };
        self.inputs().iter().find_map(batch).unwrap_or(1)
    }

    pub fn check_admits(&self, inputs: &Tensors, lane: Lane) -> Result<()> {
        self.profile_for(&Shapes::of(inputs), lane).map(drop)
    }

    /// The first profile of a lane that takes these shapes.
    fn profile_for(&self, shapes: &Shapes, lane: Lane) -> Result<usize> {
        let profiles = self.profiles_in(lane);
        let fitting = profiles
            .iter()
            .position(|profile| profile.admits_shapes(shapes));
        if fitting.is_some() || profiles.is_empty() {
            return Ok(lane.or(fitting).unwrap_or(0));
        }
        let taken: Vec<String> = profiles.iter().map(Profile::to_string).collect();
        let taken = taken.join(", or ");
        Err(Refusal(format!(
            "no profile takes {shapes}; the model takes {taken}"
        ))
        .into())
    }

    /// One call, on inputs that `fit` takes. Returns every output.
    pub fn run(&mut self, given: Tensors, lane: Lane) -> Result<Vec<Tensor>> {
        let inputs = self.fit(given)?;
        self.runner
            .select_profile(self.profile_for(&Shapes::of(&inputs), lane)?)?;
        self.runner.run(&inputs)
    }

    /// One call of a stream, which takes the state that the last one left. Returns the first
    /// output.
    pub fn continue_stream(&mut self, mut given: Tensors, lane: Lane) -> Result<Tensor> {
        let kept = match (&self.state, self.runner.state_keeper()) {
            (State::OnHost(state), _) => {
                given.extend(state.clone());
                Shapes::default()
            }
            (State::OnDevice, Some(keeper)) => keeper.kept_shapes(),
            _ => Shapes::default(),
        };
        let inputs = self.fit_all_but(given, &kept)?;
        let shapes = Shapes::merged(&[Shapes::of(&inputs), kept]);
        self.runner
            .select_profile(self.profile_for(&shapes, lane)?)?;
        if let Some(keeper) = self.runner.state_keeper() {
            return keeper
                .step(&inputs)
                .inspect(|_| self.state = State::OnDevice);
        }
        let outputs = self.runner.run(&inputs)?;
        let next = |(input, place): (&Binding, usize)| (input.name.clone(), outputs[place].clone());
        self.state = State::OnHost(self.state_pairs().into_iter().map(next).collect());
        outputs
            .into_iter()
            .next()
            .context("the model has no output")
    }

    /// What the stream's last call left for an input. None before the first.
    pub fn state(&mut self, input: &str) -> Result<Option<Tensor>> {
        match (&self.state, self.runner.state_keeper()) {
            (State::OnHost(state), _) => Ok(state.get(input).cloned()),
            (State::OnDevice, Some(keeper)) => keeper.fetch(input).map(Some),
            _ => Ok(None),
        }
    }

    pub fn reset_stream(&mut self) {
        self.state = State::Start;
    }

    /// Whether the decoder remembers earlier calls, apart from its limiter.
    pub fn has_own_state(&self) -> bool {
        self.state_pairs()
            .iter()
            .any(|(input, _)| input.name != STATE_INPUT)
    }

    /// One call by itself, for the first output alone.
    pub fn run_for_first(&mut self, given: Tensors, lane: Lane) -> Result<Tensor> {
        self.run(given, lane)?
            .into_iter()
            .next()
            .context("the model has no output")
    }
}

/// An open axis after the first is a cache that starts empty.
fn empty_state(input: &Binding, batch: usize) -> Result<Tensor> {
    let size = |(axis, dim): (usize, &Dim)| {
        dim.fixed()
            .map_or(if axis == 0 { batch } else { 0 }, |size| size as usize)
    };
    let shape: Vec<usize> = input.dims.iter().enumerate().map(size).collect();
    Tensor::zeros(input.data_type, &shape)
}
