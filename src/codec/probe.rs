//! Finds out what a decoder takes and emits, by reading its inputs and running it.

use super::sequence::{Latent, Sequence};
use super::session::Session;
use super::tracks::{Track, Tracks};
use crate::audio::distance::Distance;
use crate::backend::{Binding, Tensor, Tensors};
use crate::inspect::contract::{self, Size};
use crate::inspect::masks;
use crate::onnx::{Dim, Index, Model};
use crate::remedy::Remedy;
use crate::time::{self, Inputs};
use anyhow::{Context, Result, bail, ensure};
use ndarray::Axis;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A decoder is tried at the first pair of these that it takes. Each pair is a whole number of the
/// usual periods.
const LENGTHS: [[usize; 2]; 5] = [[16, 24], [96, 128], [120, 240], [128, 256], [126, 252]];
/// What an input's steps in a latent may be, where nothing shows them.
const RATES: [u64; 4] = [1, 2, 4, 8];
pub const SAME_BUT_FOR_ROUNDING_DB: f64 = -70.0;
/// What a held number is tried with, if the usual one gives no sound.
const OTHER_SAMPLES: [f32; 4] = [1.0, 2.0, 8.0, 0.0];
const MOST_GUESSES: usize = 200;
const MOST_CODES: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// All but the state.
    pub inputs: BTreeMap<String, contract::Binding>,
    /// Of the output.
    pub rank: usize,
    pub time_axis: usize,
    pub channels: usize,
    /// Between two lengths, which a hop that is no whole number or a period makes inexact.
    pub hop: usize,
    /// The latents that a call may have. The most is None unless its shape is fixed.
    pub least: usize,
    pub most: Option<usize>,
    /// It takes only multiples of this.
    pub step: usize,
    /// The largest among its inputs that run along time.
    pub codebook_size: Option<u32>,
    /// Whether a batch gives each of its signals what that gets alone.
    pub takes_batch: bool,
}

/// A decoder whose first output is its raw audio, with no noise.
pub struct Probe<'a> {
    pub session: &'a mut Session,
    pub model: &'a Model,
    /// Values for its inputs.
    pub example: Option<&'a Tensors>,
    /// Shapes that it is known to take.
    pub shapes: &'a BTreeMap<String, Vec<u64>>,
}

/// A guess at the inputs that has been borne out, and what it showed of the output.
struct Axes {
    tracks: Tracks,
    example: Option<Latent>,
    length: usize,
    is_fixed: bool,
    shape: Vec<usize>,
    time_axis: usize,
    hop: usize,
}

impl Probe<'_> {
    /// With seeded values for its inputs.
    pub fn run(mut self) -> Result<(Findings, Tensors)> {
        let mut axes = self.sounding_axes()?;
        let most = axes.is_fixed.then_some(axes.length);
        let mut divisors = (1..axes.length).filter(|&step| axes.length % step == 0);
        let runs_with =
            |&step: &usize| axes.is_fixed || self.call(&axes, axes.length + step).is_ok();
        let step = divisors.find(runs_with).unwrap_or(axes.length);
        let least = most.unwrap_or_else(|| {
            step * first_that(1..=axes.length / step, |count| {
                self.call(&axes, count * step).is_ok()
            })
        });
        self.find_codebooks(&mut axes, least);
        let batch_axis = self.batch_axis(&axes);
        let binding = |track: &Track| {
            let data_type = self
                .session
                .input(&track.name)
                .map(|input| input.data_type.to_string());
            (
                track.name.clone(),
                contract::Binding {
                    data_type,
                    shape: track.sizes.clone(),
                    fill: track.fill,
                    sample: track.sample,
                },
            )
        };
        let Tracks { timed, held, .. } = &axes.tracks;
        let findings = Findings {
            inputs: timed.iter().chain(held).map(binding).collect(),
            rank: axes.shape.len(),
            time_axis: axes.time_axis,
            channels: axes.shape.iter().product::<usize>() / axes.shape[axes.time_axis],
            hop: axes.hop,
            least,
            most,
            step,
            codebook_size: timed.iter().filter_map(|track| track.codebook).max(),
            takes_batch: batch_axis == Some(0),
        };
        Ok((findings, self.session.fit(axes.inputs(axes.length, 0)?)?))
    }

    /// Where no example is given, a held number may be one that silences the decoder, or breaks it.
    fn sounding_axes(&mut self) -> Result<Axes> {
        let is_number =
            |input: &Binding| input.dims.iter().skip(1).all(|dim| dim.fixed() == Some(1));
        let has_numbers =
            self.session.given_inputs().any(is_number) && self.session.given_inputs().count() > 1;
        let others = OTHER_SAMPLES.into_iter().filter(|_| has_numbers).map(Some);
        let mut first_error = None;
        for sample in [None].into_iter().chain(others) {
            let outcome = self
                .axes(sample)
                .and_then(|axes| self.check_sounds(&axes).map(|()| axes));
            match outcome {
                Err(error) if self.example.is_none() => _ = first_error.get_or_insert(error),
                outcome => return outcome,
            }
        }
        Err(first_error.context("nothing was tried")?)
    }

    fn check_sounds(&mut self, axes: &Axes) -> Result<()> {
        if self.example.is_some() {
            return Ok(());
        }
        let mut audio = |seed| {
            self.decode(&axes.tracks, &axes.latent(axes.length, seed)?)
                .map(Tensor::into_values)
        };
        let (first, second) = (audio(0)?, audio(1)?);
        let problem = match () {
            () if !first.iter().all(|sample| sample.is_finite()) => "is not finite",
            () if first == second && !axes.tracks.held.is_empty() => "never changes",
            () => return Ok(()),
        };
        bail!(Remedy::GiveInputs.cures(format!(
            "with made-up input its audio {problem}; what does it take?"
        )))
    }

    fn decode(&mut self, tracks: &Tracks, latent: &Latent) -> Result<Tensor> {
        let audio = self
            .session
            .run_for_first(tracks.inputs(latent, 0..latent.length())?, None)?;
        ensure!(!audio.bytes().is_empty(), "it emits no audio");
        Ok(audio)
    }

    fn call(&mut self, axes: &Axes, length: usize) -> Result<Tensor> {
        self.decode(&axes.tracks, &axes.latent(length, 0)?)
    }

    fn dims(&self, input: &Binding) -> Result<Vec<Dim>> {
        let declared = self
            .model
            .graph
            .input
            .iter()
            .find(|own| own.name() == input.name);
        let of_example = || Some(vec![Dim::UNNAMED; self.known_shape(&input.name)?.len()]);
        declared
            .and_then(|own| own.dims())
            .or_else(of_example)
            .with_context(|| {
                Remedy::GiveInputs.cures(format!(
                    "the input {:?} declares no shape; what does it take?",
                    input.name
                ))
            })
    }

    fn known_shape(&self, input: &str) -> Option<Vec<u64>> {
        let example = self
            .example
            .and_then(|values| values.get(input).or(values.get("")));
        example
            .map(Tensor::sizes)
            .or(self.shapes.get(input).cloned())
    }

    /// Tries each guess at which axes are time, the likeliest first.
    fn axes(&mut self, sample: Option<f32>) -> Result<Axes> {
        let inputs = Vec::from_iter(self.session.given_inputs().cloned());
        let dims: Vec<Vec<Dim>> = inputs
            .iter()
            .map(|input| self.dims(input))
            .collect::<Result<_>>()?;
        let is_fixed = dims.iter().flatten().all(|dim| dim.fixed().is_some());
        // A step with state may take a single frame.
        let least = if self.session.has_own_state() { 1 } else { 2 };
        let choices = dims.iter().map(|dims| {
            let may_be_time = |&axis: &usize| {
                dims[axis]
                    .fixed()
                    .is_none_or(|size| is_fixed && size >= least)
            };
            let mut axes = Vec::from_iter((0..dims.len()).rev().filter(may_be_time).map(Some));
            // The first of several axes is more often a batch, so holding the input comes before it.
            let is_last_resort = dims.len() > 1 && axes.last() == Some(&Some(0));
            axes.insert(axes.len() - usize::from(is_last_resort), None);
            axes
        });
        let (mut first_error, mut guesses) = (None, Vec::new());
        for times in combinations(&Vec::from_iter(choices)) {
            if self.example.is_some() || !crosses_axes(&dims, &times) {
                guesses.extend(self.guesses(&inputs, &dims, &times));
            }
        }
        guesses.truncate(MOST_GUESSES);
        if is_fixed {
            guesses.sort_by_cached_key(|(tracks, length)| {
                (self.has_channels_for_time(tracks), *length == Some(1))
            });
        }
        for (mut tracks, fixed) in guesses {
            self.note_values(&mut tracks, sample);
            match self.bear_out(tracks, fixed.filter(|_| is_fixed)) {
                Ok(axes) => return Ok(axes),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let reason = first_error.map_or("no input runs along time".into(), |error| {
            format!("{error:#}")
        });
        let (remedy, given, question) = match self.example {
            Some(_) => (
                Remedy::GiveProfiles,
                "the given",
                "which shapes does it take?",
            ),
            None => (Remedy::GiveInputs, "made-up", "what does it take?"),
        };
        bail!(remedy.cures(format!(
            "the decoder's axes cannot be found with {given} input ({reason}); {question}"
        )))
    }

    /// No run can tell where every shape is fixed, but the graph can.
    fn has_channels_for_time(&self, tracks: &Tracks) -> bool {
        let is_long = |track: &&Track| {
            let declared = self.session.input(&track.name).zip(track.time_axis());
            declared.is_some_and(|(input, axis)| input.dims.get(axis) != Some(&Dim::Fixed(1)))
        };
        let mut inputs = Inputs::declared(&self.model.graph, 1, |_| false);
        let long = Vec::from_iter(tracks.timed.iter().filter(is_long));
        inputs
            .shapes
            .extend(long.iter().map(|it| (it.name.clone(), it.sizes.clone())));
        !long.is_empty()
            && time::is_taken_as_channels(self.model, &inputs, self.model.graph.output[0].name())
    }

    /// Marks the masks, and gives the held numbers a value.
    fn note_values(&self, tracks: &mut Tracks, sample: Option<f32>) {
        let (graph, has_several) = (&self.model.graph, tracks.timed.len() > 1);
        let index = Index::new(graph);
        for track in tracks
            .timed
            .iter_mut()
            .filter(|it| has_several && it.rows() == Some(it.rate()))
        {
            let declared = graph.input.iter().find(|it| it.name() == track.name);
            track.fill = declared.and_then(|it| masks::open_value(&index, it));
        }
        for track in tracks
            .held
            .iter_mut()
            .filter(|it| it.rows() == Some(1) && it.codebook.is_none())
        {
            track.sample = sample;
        }
        let own = self
            .session
            .state_pairs()
            .map(|(input, _)| Track::of_state(input));
        tracks.state = own.collect();
    }

    /// For a choice of time axes, the inputs at each set of rates that is worth trying, with the
    /// length of their known shapes.
    fn guesses(
        &self,
        inputs: &[Binding],
        dims: &[Vec<Dim>],
        times: &[Option<usize>],
    ) -> Vec<(Tracks, Option<usize>)> {
        let known = Vec::from_iter(inputs.iter().map(|input| self.known_shape(&input.name)));
        let timed = || (0..inputs.len()).filter_map(|at| Some((at, times[at]?)));
        let size = |at: usize, axis: usize| {
            dims[at][axis]
                .fixed()
                .or_else(|| known[at].as_ref()?.get(axis).copied())
        };
        let sizes: Option<Vec<u64>> = timed().map(|(at, axis)| size(at, axis)).collect();
        let length = sizes
            .iter()
            .flatten()
            .copied()
            .min()
            .filter(|&length| length > 0);
        let rates = match sizes.zip(length) {
            Some((sizes, length)) if sizes.iter().any(|size| size % length != 0) => {
                return Vec::new();
            }
            Some((sizes, length)) => Vec::from_iter(sizes.iter().map(|size| vec![size / length])),
            None => Vec::from_iter(timed().map(|(at, axis)| match dims[at][axis].factor() {
                _ if timed().count() == 1 => vec![1],
                Some(rate) => vec![rate],
                None => RATES.into(),
            })),
        };
        let guess = |rates: Vec<u64>| {
            let mut rates = rates.into_iter();
            let track = |(at, input): (usize, &Binding)| {
                let sizes = (0..dims[at].len()).map(|axis| {
                    match (dims[at][axis].fixed(), size(at, axis)) {
                        _ if times[at] == Some(axis) => Size::PerLatent(rates.next().unwrap_or(1)),
                        (Some(fixed), _) => Size::Fixed(fixed),
                        (None, Some(known @ 2..)) if axis > 0 && times[at].is_some() => {
                            Size::Fixed(known)
                        }
                        (None, _) if axis == 0 || times[at].is_some() => Size::Batch,
                        (None, _) => Size::Any,
                    }
                });
                Track {
                    name: input.name.clone(),
                    sizes: sizes.collect(),
                    is_integer: !input.data_type.is_float(),
                    codebook: self.session.codebook(&input.name),
                    ..Track::default()
                }
            };
            let (timed, held) = inputs
                .iter()
                .enumerate()
                .map(track)
                .partition(|it| it.time_axis().is_some());
            (
                Tracks {
                    timed,
                    held,
                    ..Tracks::default()
                },
                length.map(|length| length as usize),
            )
        };
        let all = combinations(&rates)
            .into_iter()
            .filter(|rates| rates.contains(&1));
        all.map(guess).collect()
    }

    fn example_for(&self, tracks: &Tracks) -> Result<Option<Latent>> {
        self.example
            .map(|values| tracks.latent(values.clone()))
            .transpose()
    }

    /// A guess holds if the audio grows along one axis, and no input could be held in its place.
    fn bear_out(&mut self, tracks: Tracks, fixed: Option<usize>) -> Result<Axes> {
        let example = self.example_for(&tracks)?;
        for (name, value) in example.iter().flat_map(|example| &example.held) {
            let is_length = |length: f64| {
                example
                    .iter()
                    .any(|it| it.length() > 1 && length == it.length() as f64)
            };
            let counts = !value.data_type().is_float() && self.session.codebook(name).is_none();
            ensure!(
                !(counts && value.to_f64().into_iter().all(is_length)),
                "{name:?} seems to hold the length of another input"
            );
        }
        let mut axes = Axes {
            tracks,
            example,
            length: 0,
            is_fixed: fixed.is_some(),
            shape: Vec::new(),
            time_axis: 0,
            hop: 0,
        };
        if let Some(length) = fixed {
            let shape = self.call(&axes, length)?.shape().to_vec();
            let time_axis = (0..shape.len())
                .max_by_key(|&axis| shape[axis])
                .context("it emits a scalar")?;
            ensure!(
                shape[time_axis] % length == 0,
                "its audio is no whole multiple of its input"
            );
            return Ok(Axes {
                length,
                hop: shape[time_axis] / length,
                shape,
                time_axis,
                ..axes
            });
        }
        let mut shapes = |lengths: [usize; 2]| {
            let [short, long] = [self.call(&axes, lengths[0])?, self.call(&axes, lengths[1])?];
            anyhow::Ok((lengths, short.shape().to_vec(), long.shape().to_vec()))
        };
        let (lengths, short, long) = shapes(LENGTHS[0]).or_else(|error| {
            LENGTHS[1..]
                .iter()
                .find_map(|&it| shapes(it).ok())
                .ok_or(error)
        })?;
        let grown = Vec::from_iter(
            (0..short.len().min(long.len())).filter(|&axis| short[axis] != long[axis]),
        );
        let &[time_axis] = &grown[..] else {
            bail!(
                "its output has the shape {short:?} for {} latents, and {long:?} for {}",
                lengths[0],
                lengths[1]
            );
        };
        let (growth, step) = (
            long[time_axis].saturating_sub(short[time_axis]),
            lengths[1] - lengths[0],
        );
        ensure!(
            growth >= step,
            "{step} more latents give only {growth} more frames"
        );
        let channels = long.iter().product::<usize>() / long[time_axis];
        ensure!(
            long.len() < 3 || time_axis == 0 || long[0] == 1,
            "its output of shape {long:?} has a fixed batch"
        );
        ensure!(
            channels <= 64,
            "its output of shape {long:?} would have {channels} channels"
        );
        let [mut early, late] = [axes.inputs(lengths[0], 0)?, axes.inputs(lengths[1], 0)?];
        for track in axes
            .tracks
            .timed
            .iter()
            .filter(|_| axes.tracks.timed.len() > 1)
        {
            let mut inputs = late.clone();
            inputs.extend(early.remove_entry(&track.name));
            let is_free = self
                .session
                .run_for_first(inputs, None)
                .is_ok_and(|audio| audio.shape() == long);
            ensure!(
                !is_free,
                "{:?} does not follow the audio's length",
                track.name
            );
        }
        (axes.length, axes.hop, axes.shape, axes.time_axis) =
            (lengths[0], growth / step, short, time_axis);
        Ok(axes)
    }

    /// Where no look-up table is evident, a codebook ends at the first code that the model refuses.
    fn find_codebooks(&mut self, axes: &mut Axes, length: usize) {
        let Ok(latent) = axes.latent(length, 0) else {
            return;
        };
        let tracks = axes.tracks.clone();
        for (at, (track, rows)) in tracks.with_rows(latent.width()).enumerate() {
            let mut refuses = |code: usize| {
                let mut latent = latent.clone();
                latent
                    .values
                    .slice_axis_mut(Axis(0), rows.clone().into())
                    .fill(code as f32);
                self.decode(&tracks, &latent).is_err()
            };
            if track.is_integer
                && track.fill.is_none()
                && track.codebook.is_none()
                && refuses(MOST_CODES)
            {
                axes.tracks.timed[at].codebook = Some(first_that(2..=MOST_CODES, refuses) as u32);
            }
        }
    }

    /// The output's, if two signals in one call each get what they get alone.
    fn batch_axis(&mut self, axes: &Axes) -> Option<usize> {
        let inputs = |seed| axes.inputs(axes.length, seed).ok();
        let [first, second] = [inputs(0)?, inputs(1)?].map(|inputs| self.session.fit(inputs).ok());
        let (first, second, mut both) = (first?, second?, Tensors::new());
        for track in axes.tracks.timed.iter().chain(&axes.tracks.held) {
            let pair = [&first[&track.name], &second[&track.name]];
            let value = match track.sizes.iter().position(|size| *size == Size::Batch) {
                Some(axis) => Tensor::joined(&pair, axis).ok()?,
                None => track.time_axis().is_none().then(|| pair[0].clone())?,
            };
            both.insert(track.name.clone(), value);
        }
        let [both, alone] =
            [both, second].map(|inputs| self.session.run_for_first(inputs, None).ok());
        let (both, alone) = (both?, alone?);
        let axis = both
            .shape()
            .iter()
            .zip(alone.shape())
            .position(|sizes| sizes == (&2, &1))?;
        let own = both.part(axis, 1..2);
        let error_db = Distance::between(&alone.to_f64(), &own.to_f64()).error_to_signal_db();
        (own.shape() == alone.shape() && error_db < SAME_BUT_FOR_ROUNDING_DB).then_some(axis)
    }
}

impl Axes {
    fn inputs(&self, length: usize, seed: u64) -> Result<Tensors> {
        self.tracks.inputs(&self.latent(length, seed)?, 0..length)
    }

    fn latent(&self, length: usize, seed: u64) -> Result<Latent> {
        let width = self
            .tracks
            .width()
            .context("an input has no values in a latent, or far too many")?;
        self.tracks
            .random(width, length, seed, self.example.as_ref())
    }
}

/// Whether an axis is time in one input and not in another that has an axis of that name. Such
/// inputs broadcast into calls of any size. A name that an input has twice means nothing.
fn crosses_axes(dims: &[Vec<Dim>], times: &[Option<usize>]) -> bool {
    let mut is_time = BTreeMap::new();
    for (dims, &time) in dims.iter().zip(times) {
        for (axis, dim) in dims.iter().enumerate() {
            let own = time == Some(axis);
            if let Dim::Open(name) = dim
                && !name.is_empty()
                && dims.iter().filter(|other| *other == dim).count() == 1
                && is_time.insert(name, own) == Some(!own)
            {
                return true;
            }
        }
    }
    false
}

/// The first ways to take one from each list. Those that stay nearest the lists' starts come first.
fn combinations<T: Clone>(lists: &[Vec<T>]) -> Vec<Vec<T>> {
    let mut all = vec![(0, Vec::new())];
    for list in lists {
        let longer = all.iter().flat_map(|(cost, start): &(usize, Vec<T>)| {
            list.iter().enumerate().map(move |(place, item)| {
                (
                    cost + place,
                    [&start[..], std::slice::from_ref(item)].concat(),
                )
            })
        });
        all = longer.collect();
        all.sort_by_key(|(cost, _)| *cost);
        all.truncate(MOST_GUESSES);
    }
    all.into_iter().map(|(_, items)| items).collect()
}

/// By bisection. It must hold for the last of `range`, and it most often holds for the first.
fn first_that(range: RangeInclusive<usize>, mut holds: impl FnMut(usize) -> bool) -> usize {
    let (mut low, mut high) = range.into_inner();
    let mut trial = low;
    while low < high {
        match holds(trial) {
            true => high = trial,
            false => low = trial + 1,
        }
        trial = low.midpoint(high);
    }
    high
}
