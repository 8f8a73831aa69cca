//! One caller's use of a model: its runner, and the inputs that it need not give.

use super::geometry::Lengths;
use super::latent_file::held_value;
use super::sequence::Latent;
use super::shared_model::{ProfileChoice, SharedModel};
use super::signal::{DeviceMemory, Signal, Stretch};
use super::tracks::{Track, Tracks};
use crate::backend::call::{Call, Feed, Shape, Source, State};
use crate::backend::{Backend, Binding, Runnable, Runner, Sizing, Tensor, Tensors, lost};
use crate::cancel::Cancel;
use crate::limiter::Ceiling;
use crate::onnx::{DataType, Dim};
use crate::passes::adapt::start;
use crate::passes::limiter::{CEILING_INPUT, STATE_INPUT};
use crate::passes::noise::KEY_INPUT;
use crate::passes::step::{END_INPUT, POSITION_INPUT};
use crate::remedy::Remedy;
use anyhow::{Context, Result};
use ndarray::Array2;
use smallvec::SmallVec;
use std::ops::Deref;
use std::sync::Arc;

/// With room for a decoder that has a cache in every layer, so that a call allocates nothing.
type Feeds<'a> = SmallVec<[Feed<'a>; 64]>;

pub struct Session {
    pub runner: Box<dyn Runner>,
    pub(super) model: Arc<SharedModel>,
    /// None where nothing says which of several inputs run along time.
    pub(super) tracks: Option<Arc<Tracks>>,
    pub ceiling: Ceiling,
    pub cancel: Cancel,
    /// The bits that the state of a limiter starts with, for each signal that is scheduled.
    pub(super) limiter_start: i32,
}

impl Deref for Session {
    type Target = SharedModel;

    fn deref(&self) -> &SharedModel {
        &self.model
    }
}

impl Session {
    pub fn new(model: Arc<SharedModel>, ceiling: Ceiling) -> Result<Self> {
        Ok(Self {
            runner: model.loaded.clone().runner()?,
            tracks: model
                .tracks(&Default::default(), &Default::default())
                .map(Arc::new),
            model,
            ceiling,
            limiter_start: 0,
            cancel: Cancel::of_this_thread(),
        })
    }

    /// On a model of its own.
    pub fn open(
        backend: &dyn Backend,
        model: &Runnable,
        sizing: Sizing,
        ceiling: Ceiling,
    ) -> Result<Self> {
        Self::new(SharedModel::load(backend, model, sizing)?, ceiling)
    }

    pub fn tracks(&self) -> Result<&Arc<Tracks>> {
        self.tracks.as_ref().with_context(|| {
            let names = Vec::from_iter(self.given_inputs().map(|input| &input.name));
            Remedy::GiveInputs.cures(format!("expected one input, found {names:?}"))
        })
    }

    /// The first input that runs along time.
    pub fn signal(&self) -> Result<&Binding> {
        let name = &self.tracks()?.timed[0].name;
        self.input(name)
            .with_context(|| format!("there is no input {name:?}"))
    }

    /// The channels of the signal, where the model or a profile fixes them.
    pub fn signal_width(&self) -> Result<usize> {
        let Binding { name, dims, .. } = self.signal()?;
        self.tracks()?.width().with_context(|| {
            format!(
                "input {name:?}: expected the shape [1, channels, length], found {}",
                Dim::list(dims)
            )
        })
    }

    /// The signal's lengths in latents of so many `steps`, which must be multiples of `step`.
    pub(super) fn lengths(
        &self,
        profile_choice: ProfileChoice,
        steps: usize,
        step: usize,
    ) -> Result<Lengths> {
        let signal = (&self.tracks()?.timed[0], &self.signal()?.dims[..]);
        Ok(Lengths::of(
            self.profiles_in(profile_choice),
            signal,
            steps,
            step,
        ))
    }

    /// The last of an engine's profiles that takes so many steps of the signal.
    pub(super) fn last_taking(&self, steps: usize) -> ProfileChoice {
        let mut profile_choices = (0..self.loaded.interface().profiles.len()).rev();
        profile_choices.find(|&profile_choice| {
            self.lengths(Some(profile_choice), 1, 1)
                .is_ok_and(|it| it.takes(steps))
        })
    }

    pub(super) fn on_device(&self, memory: DeviceMemory) -> Result<Signal<'static>> {
        let input = (&**self.tracks()?, self.signal()?.data_type);
        Signal::on_device(memory, input, self.signal_width()?)
    }

    /// Picks the model's inputs out of what is given, in the types that it takes. A lone array with
    /// no name is the signal. Unless they are given, state is zeros and the ceiling is the
    /// session's.
    pub fn fit(&self, given: Tensors) -> Result<Tensors> {
        self.fit_where(given, |_| true)
    }

    pub(super) fn fit_without_state(&self, given: Tensors) -> Result<Tensors> {
        self.fit_where(given, |at| self.loaded.interface().carried[at].is_none())
    }

    fn fit_where(&self, mut given: Tensors, is_wanted: impl Fn(usize) -> bool) -> Result<Tensors> {
        if let Ok(signal) = self.signal()
            && let Some(lone) = given.remove("")
        {
            given.entry(signal.name.clone()).or_insert(lone);
        }
        self.complete_masks(&mut given)?;
        self.complete_start(&mut given)?;
        let (names, batch) = (Vec::from_iter(given.keys().cloned()), self.batch_of(&given));
        let fit = |(at, input): (usize, &Binding)| {
            let (name, data_type) = (&input.name, input.data_type);
            let value = match (given.remove(name), self.usual_value(at, batch)) {
                (Some(value), _) if value.data_type() == data_type => Ok(value),
                (Some(value), _) => value.converted(data_type),
                (None, Some((shape, value))) => Tensor::filled(data_type, &shape, value),
                (None, None) => {
                    anyhow::bail!("no value was given for the input {name:?}; there are {names:?}")
                }
            };
            let value = value.with_context(|| format!("input {name:?}"))?;
            Ok((name.clone(), value))
        };
        let inputs = self.inputs().iter().enumerate();
        inputs.filter(|(at, _)| is_wanted(*at)).map(fit).collect()
    }

    /// Adds each mask that is not given.
    fn complete_masks(&self, given: &mut Tensors) -> Result<()> {
        let timed = || self.tracks.iter().flat_map(|tracks| &tracks.timed);
        let size = |axis: fn(&Track) -> Option<usize>| {
            timed().find_map(|it| Some((*given.get(&it.name)?.shape().get(axis(it)?)?, it.rate())))
        };
        let (steps, batch) = (size(Track::time_axis), size(Track::batch_axis));
        for track in timed() {
            if let (Some(open), Some((steps, rate)), None) =
                (track.fill, steps, given.get(&track.name))
            {
                let mut shape = track.shape(1, steps / rate).to_vec();
                if let Some((axis, (batch, _))) = track.batch_axis().zip(batch) {
                    shape[axis] = batch;
                }
                given.insert(
                    track.name.clone(),
                    Tensor::filled(DataType::F32, &shape, open)?,
                );
            }
        }
        Ok(())
    }

    /// Makes a state that is given count, in place of a start that the graph holds.
    fn complete_start(&self, given: &mut Tensors) -> Result<()> {
        for track in self.tracks.iter().flat_map(|tracks| &tracks.state) {
            if let Some(value) = given.get_mut(&track.name) {
                // The values of several signals have no other layout to be put right.
                *value = held_value(track, value, 0, 1).unwrap_or_else(|_| value.clone());
            } else if start::state_of_flag(&track.name).is_some_and(|it| given.contains_key(it)) {
                let shape = track
                    .shape(1, 1)
                    .iter()
                    .map(|_| self.batch_of(given))
                    .collect::<Vec<_>>();
                given.insert(
                    track.name.clone(),
                    Tensor::filled(DataType::I32, &shape, 1.0)?,
                );
            }
        }
        Ok(())
    }

    /// The shape of the ceiling, the noise's key or an empty state, and the value of its every element.
    fn usual_value(&self, at: usize, batch: usize) -> Option<(Shape, f32)> {
        let input = &self.inputs()[at];
        if input.name == CEILING_INPUT {
            return Some((Shape::new(&[]), self.ceiling.linear()));
        }
        if input.name != KEY_INPUT {
            self.loaded.interface().carried[at]?;
        }
        // An open axis after the first is a cache that starts empty.
        let size = |(axis, dim): (usize, &Dim)| match (dim.fixed(), axis) {
            (Some(size), _) => size as usize,
            (None, 0) => batch,
            (None, _) => 0,
        };
        Some((Shape::collect(input.dims.iter().enumerate().map(size)), 0.0))
    }

    /// The size of the first open batch axis among the inputs that are given.
    fn batch_of(&self, given: &Tensors) -> usize {
        let batch = |input: &Binding| match input.dims[..] {
            [Dim::Open(_), _, ..] => given.get(&input.name)?.shape().first().copied(),
            _ => None,
        };
        self.inputs().iter().find_map(batch).unwrap_or(1)
    }

    /// One call by itself, on inputs that `fit` takes. Returns every output.
    pub fn run(&mut self, given: Tensors, profile_choice: ProfileChoice) -> Result<Vec<Tensor>> {
        self.run_given(given, profile_choice, None, usize::MAX)
    }

    /// The same for the first output alone.
    pub fn run_for_first(
        &mut self,
        given: Tensors,
        profile_choice: ProfileChoice,
    ) -> Result<Tensor> {
        Ok(self
            .run_given(given, profile_choice, None, 1)?
            .swap_remove(0))
    }

    /// The same for a call that takes the state that the last one left, and leaves its own.
    pub fn run_with_state(
        &mut self,
        given: Tensors,
        profile_choice: ProfileChoice,
        state: &mut State,
    ) -> Result<Tensor> {
        Ok(self
            .run_given(given, profile_choice, Some(state), 1)?
            .swap_remove(0))
    }

    fn run_given(
        &mut self,
        given: Tensors,
        profile_choice: ProfileChoice,
        state: Option<&mut State>,
        downloads: usize,
    ) -> Result<Vec<Tensor>> {
        let inputs = self.fit(given)?;
        let feeds = self
            .inputs()
            .iter()
            .map(|input| Feed::of(&inputs[&input.name]));
        self.launch(feeds.collect(), profile_choice, state, downloads)?;
        self.runner.collect_all()
    }

    /// One call for several signals, whose `states` are the first of its `rows`. `inputs` are all
    /// but the state. Returns the first output.
    pub(super) fn run_rows(
        &mut self,
        inputs: &Tensors,
        rows: usize,
        states: &mut [&mut State],
    ) -> Result<Tensor> {
        self.cancel.check()?;
        let feed = |(at, input): (usize, &Binding)| {
            let kept = || {
                Some(Feed {
                    shape: self.usual_value(at, rows)?.0,
                    source: Source::Kept(i32::from(input.name == STATE_INPUT) * self.limiter_start),
                })
            };
            let feed = inputs.get(&input.name).map(Feed::of).or_else(kept);
            feed.with_context(|| format!("no value was given for the input {:?}", input.name))
        };
        let feeds: Feeds = self
            .inputs()
            .iter()
            .enumerate()
            .map(feed)
            .collect::<Result<_>>()?;
        let call = Call {
            profile: self.profile_of(&feeds, None)?,
            feeds: &feeds,
            rows,
            downloads: 1,
            cancel: &self.cancel,
        };
        let carries = self.model.state_pairs().next().is_some();
        self.runner
            .launch(&call, if carries { states } else { &mut [] })?;
        Ok(self.runner.collect_all()?.swap_remove(0))
    }

    /// Starts a call on a stretch of the signal, and returns the shape of its first output.
    pub(super) fn launch_stretch(
        &mut self,
        (stretch, noise_key, place): (&Stretch, [i32; 2], [i32; 2]),
        state: Option<&mut State>,
        profile_choice: ProfileChoice,
        downloads: usize,
    ) -> Result<Shape> {
        let (tracks, model) = (self.tracks()?.clone(), self.model.clone());
        let input = |name: &str| model.input(name).map(|input| input.data_type);
        // Held inputs are small, and a file seldom has them in the model's own types.
        let mut held = Tensors::new();
        for track in tracks.held.iter().chain(&tracks.state) {
            let value = stretch
                .signal
                .held()
                .get(&track.name)
                .zip(input(&track.name));
            let value = value
                .map(|(value, data_type)| value.converted(data_type))
                .transpose();
            held.extend(
                value
                    .with_context(|| format!("input {:?}", track.name))?
                    .map(|it| (track.name.clone(), it)),
            );
        }
        self.complete_start(&mut held)?;
        let limiter_start = [self.limiter_start];
        stretch.as_feeds(&tracks, input, |timed| {
            let feeds = self.feeds_with(|name| {
                match tracks.timed.iter().position(|track| track.name == name) {
                    Some(at) => Some(timed[at].clone()),
                    None if name == KEY_INPUT => Some(Feed {
                        shape: Shape::new(&[model.seeds()?, 2]),
                        source: Source::Integers(&noise_key),
                    }),
                    None if name == POSITION_INPUT || name == END_INPUT => Some(Feed {
                        shape: Shape::new(&[1]),
                        source: Source::Integers(&place[usize::from(name == END_INPUT)..][..1]),
                    }),
                    None if name == STATE_INPUT => Some(Feed {
                        shape: self.usual_value(self.place_of(name)?, 1)?.0,
                        source: Source::Integers(&limiter_start),
                    }),
                    None => held.get(name).map(Feed::of),
                }
            });
            self.launch(feeds?, profile_choice, state, downloads)
        })
    }

    /// The shape of the first output for a signal of this width and length.
    pub(super) fn output_shape(
        &mut self,
        [width, length]: [usize; 2],
        profile_choice: ProfileChoice,
    ) -> Result<Shape> {
        let tracks = self.tracks()?;
        let feeds = self.feeds_with(|name| {
            let track = tracks
                .timed
                .iter()
                .chain(&tracks.held)
                .find(|track| track.name == name)?;
            let shape = match track.time_axis() {
                Some(_) => track.shape(width, length),
                None => self.usual_shape(track, profile_choice),
            };
            Some(Feed {
                shape,
                source: Source::Every(0.0),
            })
        })?;
        self.runner.output_shape(&Call {
            profile: self.profile_of(&feeds, profile_choice)?,
            feeds: &feeds,
            rows: 1,
            downloads: 0,
            cancel: &self.cancel,
        })
    }

    /// Of an input that is held.
    fn usual_shape(&self, track: &Track, profile_choice: ProfileChoice) -> Shape {
        let profile = self.profiles_in(profile_choice).first();
        match profile.and_then(|it| it.opt.0.get(&track.name)) {
            Some(sizes) => Shape::collect(sizes.iter().map(|&size| size as usize)),
            None => track.shape(1, 1),
        }
    }

    /// Sets a GPU up for a signal's widest call before its first, so that one scratch serves all.
    pub(super) fn expect(
        &mut self,
        widest: [usize; 2],
        profile_choice: ProfileChoice,
    ) -> Result<()> {
        match self.runner.device() {
            Some(_) => self.output_shape(widest, profile_choice).map(drop),
            None => Ok(()),
        }
    }

    /// Zeros for every input, over so many steps.
    pub(super) fn silence(&self, steps: usize) -> Result<Latent> {
        let zeros = |track: &Track| {
            let value = Tensor::zeros(DataType::F32, &self.usual_shape(track, None))?;
            Ok((track.name.clone(), value))
        };
        Ok(Latent {
            values: Array2::zeros((self.signal_width()?, steps)),
            held: self
                .tracks()?
                .held
                .iter()
                .map(zeros)
                .collect::<Result<_>>()?,
        })
    }

    fn feeds_with<'a>(&self, given: impl Fn(&str) -> Option<Feed<'a>>) -> Result<Feeds<'a>> {
        let feed = |(at, input): (usize, &Binding)| {
            let usual = || {
                let (shape, value) = self.usual_value(at, 1)?;
                let source = Source::Every(value);
                Some(Feed { shape, source })
            };
            given(&input.name)
                .or_else(usual)
                .with_context(|| format!("no value was given for the input {:?}", input.name))
        };
        self.inputs().iter().enumerate().map(feed).collect()
    }

    fn profile_of(&self, feeds: &[Feed], profile_choice: ProfileChoice) -> Result<usize> {
        let feeds = self.inputs().iter().zip(feeds);
        self.profile_for(
            feeds.map(|(input, feed)| (&*input.name, &*feed.shape)),
            profile_choice,
        )
    }

    fn launch(
        &mut self,
        mut feeds: Feeds,
        profile_choice: ProfileChoice,
        mut state: Option<&mut State>,
        downloads: usize,
    ) -> Result<Shape> {
        self.cancel.check()?;
        for (at, feed) in feeds.iter_mut().enumerate() {
            if let Some(shape) = state.as_ref().and_then(|state| state.shape(at)) {
                (feed.shape, feed.source) = (shape.clone(), Source::Kept(0));
            }
        }
        let call = Call {
            profile: self.profile_of(&feeds, profile_choice)?,
            feeds: &feeds,
            rows: 1,
            downloads,
            cancel: &self.cancel,
        };
        self.runner.launch(&call, state.as_mut_slice())
    }

    /// For work that may get by without a call.
    pub(super) fn check_usable(&mut self) -> Result<()> {
        Ok(self.runner.device().map_or(Ok(()), |_| lost::check())?)
    }

    /// What the last call left in `state` for an input. None before the first.
    pub fn fetch(&mut self, state: &State, input: &str) -> Result<Option<Tensor>> {
        let kept = self.place_of(input).filter(|&at| state.shape(at).is_some());
        kept.map(|at| self.runner.fetch(state, at)).transpose()
    }
}
