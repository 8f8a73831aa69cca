//! Opens a model as a verification runs it.

use crate::artifacts::{CodecSpec, Kind};
use crate::backend::{Backend, GraphSource, Runnable, Sizing, Tensors};
use crate::codec::reading::with_placed_noise;
use crate::codec::{Chunking, Scheduler, Session, sizing};
use crate::onnx::Node;
use crate::passes::limiter::STATE_INPUT;
use crate::verify::cases::call::{Case, Input};
use crate::verify::cases::material::Selection;
use anyhow::{Result, bail};
use std::rc::Rc;

pub struct Loader<'a> {
    backend: &'a dyn Backend,
    spec: CodecSpec,
    chunking: Chunking,
}

impl<'a> Loader<'a> {
    pub fn new(backend: &'a dyn Backend, spec: &CodecSpec, selection: &Selection) -> Self {
        let mut spec = spec.clone();
        spec.seed = Some(0);
        Self {
            backend,
            spec,
            chunking: selection.chunking,
        }
    }

    pub fn spec(&self) -> &CodecSpec {
        &self.spec
    }

    pub fn runs_engines(&self) -> bool {
        self.backend.runs_engines()
    }

    pub(super) fn session(&self, model: &Runnable, sizing: Sizing) -> Result<Session> {
        Session::open(self.backend, model, sizing, self.spec().params().ceiling)
    }

    fn cpu(&self) -> &dyn Backend {
        self.backend.graph_backend().unwrap_or(self.backend)
    }

    /// Runs the model's graph, whatever runs the subject.
    pub(super) fn on_cpu(&self, model: &Runnable, kind: Kind) -> Result<Session> {
        let model = with_placed_noise(model, &self.spec, kind)?;
        Session::open(
            self.cpu(),
            &model,
            Sizing::Inputs(&[]),
            self.spec().params().ceiling,
        )
    }

    pub(super) fn decoder_on_cpu(&self, model: &Runnable) -> Result<Scheduler> {
        let (model, kind) = (with_placed_noise(model, &self.spec, Kind::Dec)?, Kind::Dec);
        Scheduler::open(
            self.cpu(),
            &model,
            (&self.spec, kind),
            sizing(&self.spec, kind),
        )
    }

    /// With the same noise in every signal.
    pub(super) fn encoder(&self, model: &Runnable) -> Result<Scheduler> {
        let model = with_placed_noise(model, &self.spec, Kind::Enc)?;
        self.open(&model, Kind::Enc, sizing(&self.spec, Kind::Enc))
    }

    /// The same for a decoder.
    pub(super) fn decoder(&self, model: &Runnable, cases: &[Rc<Case>]) -> Result<Scheduler> {
        self.as_shipped(&with_placed_noise(model, &self.spec, Kind::Dec)?, cases)
    }

    /// A decoder that has no profiles is built for the inputs among `cases`, or else for latents.
    pub(super) fn as_shipped(&self, model: &Runnable, cases: &[Rc<Case>]) -> Result<Scheduler> {
        let given = cases.iter().filter_map(|case| match &case.input {
            Input::Tensors(tensors) => Some(&**tensors),
            Input::Latent(_) => None,
        });
        let given: Vec<&Tensors> = given.collect();
        let sizing = if given.is_empty() {
            sizing(&self.spec, Kind::Dec)
        } else {
            Sizing::Inputs(&given)
        };
        self.open(model, Kind::Dec, sizing)
    }

    fn open(&self, model: &Runnable, kind: Kind, sizing: Sizing) -> Result<Scheduler> {
        let mut scheduler = Scheduler::open(self.backend, model, (&self.spec, kind), sizing)?;
        scheduler.chunking = self.chunking;
        Ok(scheduler)
    }
}

/// A limiter must have state if and only if it is held to streaming.
pub fn check_streams(spec: &CodecSpec, limited: &Session) -> Result<()> {
    match (spec.params().streaming, limited.is_streaming()) {
        (true, false) => {
            bail!(
                "the limited decoder has no input {STATE_INPUT:?}; graft it with `engine-build graft --streaming`"
            )
        }
        (false, true) => bail!(
            "the limited decoder has the input {STATE_INPUT:?}; verify it with `engine-build verify --streaming`"
        ),
        _ => Ok(()),
    }
}

/// The first random operator of a model's graph.
pub fn noise_in(model: &Runnable) -> Result<Option<String>> {
    let graph = model.graph.as_ref().map(GraphSource::load).transpose()?;
    Ok(graph.and_then(|graph| {
        graph
            .all_nodes()
            .find(|node| node.is_random())
            .map(Node::label)
    }))
}
