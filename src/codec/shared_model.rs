//! A loaded model, which every session of it shares: its inputs, and the shapes that it takes.

use super::tracks::{Track, Tracks};
use crate::artifacts::Codec;
use crate::artifacts::manifest::Manifest;
use crate::backend::profile::{Profile, Shapes};
use crate::backend::{Backend, Binding, Loaded, Runnable, Sizing, Tensors};
use crate::inspect::codes;
use crate::inspect::contract::{Contract, Size};
use crate::onnx::Dim;
use crate::passes::limiter::{self, CEILING_INPUT, STATE_INPUT};
use crate::passes::noise::KEY_INPUT;
use crate::passes::step::{POSITION_INPUT, Steps};
use crate::refusal::Refusal;
use crate::time::Hop;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// An engine's profile, or None for whichever takes the call. A graph's profiles all compute alike,
/// so it has only the latter.
pub type ProfileChoice = Option<usize>;

pub struct SharedModel {
    pub(super) loaded: Arc<dyn Loaded>,
    /// The plan's, also where its graph runs on the CPU. Empty takes any shape.
    profiles: Vec<Profile>,
    /// Read off the graph, for each input of integer codes.
    codebooks: BTreeMap<String, u32>,
    /// Present for a step graph.
    pub steps: Option<Arc<Steps>>,
    /// Once a call has shown it.
    pub(super) audio_size: OnceLock<AudioSize>,
}

/// How much audio a decoder's call makes.
#[derive(Clone, Copy)]
pub(super) struct AudioSize {
    pub hop: Hop,
    pub extra_frames: isize,
    pub channels: usize,
}

fn steps_of(model: &Runnable) -> Result<Steps> {
    let found = match (&model.graph, &model.plan) {
        (Some(graph), _) => Steps::find(&graph.load()?.graph),
        (None, plan) => plan
            .as_deref()
            .and_then(Manifest::of_intact)
            .and_then(|it| it.steps),
    };
    found.filter(Steps::is_sound).with_context(|| {
        format!("it has the input {POSITION_INPUT:?}, but no manifest or graph says how it steps; keep a plan's .json file beside it")
    })
}

impl SharedModel {
    pub fn load(backend: &dyn Backend, model: &Runnable, sizing: Sizing) -> Result<Arc<Self>> {
        let loaded = backend.load(model, sizing).with_context(|| {
            let path = model.path_on(backend);
            let name = path.map_or("the graph".into(), |path| path.display().to_string());
            format!("cannot run {name}")
        })?;
        let profiles = match &loaded.interface().profiles[..] {
            [] => model.profiles.clone(),
            own => own.to_vec(),
        };
        let inputs = loaded.interface().inputs.iter();
        let integers = Vec::from_iter(inputs.filter(|input| !input.data_type.is_float()));
        let mut codebooks = BTreeMap::new();
        if let Some(graph) = model.graph.as_ref().filter(|_| !integers.is_empty()) {
            let graph = graph.load()?.graph;
            let size = |input: &&Binding| {
                Some((
                    input.name.clone(),
                    codes::codebook_size(&graph, &input.name)?,
                ))
            };
            codebooks.extend(integers.iter().filter_map(size));
        }
        let is_stepped = loaded
            .interface()
            .inputs
            .iter()
            .any(|it| it.name == POSITION_INPUT);
        Ok(Arc::new(Self {
            steps: is_stepped
                .then(|| steps_of(model).map(Arc::new))
                .transpose()?,
            loaded,
            profiles,
            codebooks,
            audio_size: OnceLock::new(),
        }))
    }

    #[cfg(test)]
    pub(super) fn of(loaded: Arc<dyn Loaded>) -> Arc<Self> {
        Arc::new(Self {
            profiles: loaded.interface().profiles.clone(),
            loaded,
            codebooks: BTreeMap::new(),
            steps: None,
            audio_size: OnceLock::new(),
        })
    }

    pub fn inputs(&self) -> &[Binding] {
        &self.loaded.interface().inputs
    }

    pub fn outputs(&self) -> &[Binding] {
        &self.loaded.interface().outputs
    }

    pub(super) fn place_of(&self, input: &str) -> Option<usize> {
        self.inputs().iter().position(|own| own.name == input)
    }

    pub fn input(&self, name: &str) -> Option<&Binding> {
        self.inputs().iter().find(|input| input.name == name)
    }

    pub fn place_of_output(&self, name: &str) -> Option<usize> {
        self.outputs().iter().position(|output| output.name == name)
    }

    /// The inputs whose first axis is open.
    pub fn batched_inputs(&self) -> impl Iterator<Item = &Binding> {
        let is_open = |dim: &Dim| dim.fixed().is_none();
        let inputs = self.inputs().iter();
        inputs.filter(move |input| input.dims.first().is_some_and(is_open))
    }

    pub fn takes_ceiling(&self) -> bool {
        self.place_of(CEILING_INPUT).is_some()
    }

    /// The signals that one call has seeds for. None for a model that draws no noise.
    pub fn seeds(&self) -> Option<usize> {
        Some(self.input(KEY_INPUT)?.dims.first()?.fixed()? as usize)
    }

    /// Whether its limiter carries state, and so emits its audio late.
    pub fn is_streaming(&self) -> bool {
        self.place_of(STATE_INPUT).is_some()
    }

    /// Each input that an output feeds on the next call, with that output's place.
    pub fn state_pairs(&self) -> impl Iterator<Item = (&Binding, usize)> {
        let pairs = self.inputs().iter().zip(&self.loaded.interface().carried);
        pairs.filter_map(|(input, &output)| Some((input, output?)))
    }

    /// Whether the decoder remembers earlier calls, apart from its limiter.
    pub fn has_own_state(&self) -> bool {
        self.state_pairs()
            .any(|(input, _)| input.name != STATE_INPUT)
    }

    /// False if a cache grows, which gives every call of a stream another shape.
    pub fn has_steady_state(&self) -> bool {
        let mut beyond_the_batch = self
            .state_pairs()
            .flat_map(|(input, _)| input.dims.iter().skip(1));
        beyond_the_batch.all(|dim| dim.fixed().is_some())
    }

    pub fn profile_choices(&self) -> Vec<ProfileChoice> {
        match self.loaded.interface().profiles.len() {
            0 => vec![None],
            count => (0..count).map(Some).collect(),
        }
    }

    pub fn profiles_in(&self, profile_choice: ProfileChoice) -> &[Profile] {
        profile_choice.map_or(&self.profiles[..], |profile| {
            self.profiles.get(profile..=profile).unwrap_or_default()
        })
    }

    /// The inputs that are neither state nor added by this program.
    pub fn given_inputs(&self) -> impl Iterator<Item = &Binding> + Clone {
        let inputs = self.inputs().iter().zip(&self.loaded.interface().carried);
        inputs
            .filter(|(input, carried)| !limiter::is_binding(&input.name) && carried.is_none())
            .map(|(input, _)| input)
    }

    pub fn codebook(&self, input: &str) -> Option<u32> {
        self.codebooks.get(input).copied()
    }

    /// As a contract gives them, or else as a lone input's shape shows them.
    pub(super) fn tracks(&self, contract: &Contract, codec: &Codec) -> Option<Tracks> {
        let inputs = Vec::from_iter(self.given_inputs());
        let is_given = |track: &Track| inputs.iter().any(|input| input.name == track.name);
        let promised = Tracks::promised(contract, codec).and_then(|mut tracks| {
            tracks.held.retain(is_given);
            let are_all = tracks.timed.len() + tracks.held.len() == inputs.len();
            (are_all && tracks.timed.iter().all(is_given)).then_some(tracks)
        });
        let mut tracks = match (promised, &inputs[..]) {
            (Some(tracks), _) => tracks,
            (None, [input]) => {
                let usual = self
                    .profiles
                    .first()
                    .and_then(|it| it.opt.0.get(&input.name));
                Tracks::lone(Track {
                    codebook: codec.codebook_size,
                    ..Track::declared(input, usual)
                })
            }
            (None, _) => return None,
        };
        for track in tracks.timed.iter_mut().chain(&mut tracks.held) {
            track.is_integer = !self.input(&track.name)?.data_type.is_float();
            track.codebook = track
                .codebook
                .into_iter()
                .chain(self.codebook(&track.name))
                .min();
        }
        let own = self.state_pairs().map(|it| it.0);
        let own = own.filter(|it| it.name != STATE_INPUT && self.steps.is_none());
        tracks.state = own.map(Track::of_state).collect();
        Some(tracks)
    }

    /// How many signals one call can take: of any length, or of so many latents.
    pub(super) fn most_batch(&self, track: &Track, latents: Option<usize>) -> usize {
        let Some(axis) = track.sizes.iter().position(|size| *size == Size::Batch) else {
            return 1;
        };
        let takes = |profile: &&Profile| {
            let steps = track
                .time_axis()
                .and_then(|time| profile.sizes(&track.name, time));
            let both = steps.zip(latents);
            both.is_none_or(|([least, most], latents)| {
                (least..=most).contains(&(latents * track.rate()))
            })
        };
        let profiles = self.profiles.iter().filter(takes);
        let sizes = profiles.filter_map(|it| it.sizes(&track.name, axis));
        sizes.map(|[_, most]| most).max().unwrap_or(1)
    }

    pub fn check_admits(&self, inputs: &Tensors, profile_choice: ProfileChoice) -> Result<()> {
        let shapes = inputs.iter().map(|(name, value)| (&**name, value.shape()));
        self.profile_for(shapes, profile_choice).map(drop)
    }

    /// The first profile among those chosen that takes inputs of these shapes.
    pub(super) fn profile_for<'a>(
        &self,
        shapes: impl Iterator<Item = (&'a str, &'a [usize])> + Clone,
        profile_choice: ProfileChoice,
    ) -> Result<usize> {
        let (profiles, shapes) = (
            self.profiles_in(profile_choice),
            shapes.filter(|(_, shape)| !shape.is_empty()),
        );
        let admits = |profile: &Profile| {
            shapes
                .clone()
                .all(|(name, shape)| profile.admits(name, shape))
        };
        let fitting = profiles.iter().position(admits);
        if fitting.is_some() || profiles.is_empty() {
            return Ok(profile_choice.or(fitting).unwrap_or(0));
        }
        let sizes = |shape: &[usize]| shape.iter().map(|&size| size as u64).collect();
        let shapes = Shapes(
            shapes
                .map(|(name, shape)| (name.into(), sizes(shape)))
                .collect(),
        );
        let taken = Vec::from_iter(profiles.iter().map(Profile::to_string)).join(", or ");
        Err(Refusal(format!(
            "no profile takes {shapes}; the model takes {taken}"
        ))
        .into())
    }
}
