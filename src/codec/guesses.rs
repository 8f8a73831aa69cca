//! Guesses which axes of a decoder's inputs are time, and at which rates. It runs nothing.

use super::session::Session;
use super::tracks::{Track, Tracks};
use crate::backend::{Binding, Tensor, Tensors};
use crate::inspect::contract::Size;
use crate::inspect::masks;
use crate::onnx::{Dim, Index, Model};
use crate::remedy::Remedy;
use crate::time::{self, Inputs};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// What an input's steps in a latent may be, where nothing shows them.
const RATES: [u64; 4] = [1, 2, 4, 8];
const MOST_GUESSES: usize = 200;

pub struct Guesser<'a> {
    pub session: &'a Session,
    pub model: &'a Model,
    /// Values for the inputs.
    pub example: Option<&'a Tensors>,
    /// Shapes that the decoder is known to take.
    pub shapes: &'a BTreeMap<String, Vec<u64>>,
}

impl Guesser<'_> {
    /// Each guess comes with its one length, if every shape is fixed. Held numbers get `sample`.
    pub fn likeliest_first(&self, sample: Option<f32>) -> Result<Vec<(Tracks, Option<usize>)>> {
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
        let mut guesses = Vec::new();
        for times in combinations(&Vec::from_iter(choices)) {
            if self.example.is_some() || !crosses_axes(&dims, &times) {
                guesses.extend(self.at_each_rate(&inputs, &dims, &times));
            }
        }
        guesses.truncate(MOST_GUESSES);
        if is_fixed {
            guesses.sort_by_cached_key(|(tracks, length)| {
                (self.has_channels_for_time(tracks), *length == Some(1))
            });
        }
        for (tracks, length) in &mut guesses {
            self.note_values(tracks, sample);
            *length = length.filter(|_| is_fixed);
        }
        Ok(guesses)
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
    fn at_each_rate(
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
