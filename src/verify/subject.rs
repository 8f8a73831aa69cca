//! What is verified, and what it is held to. Nothing that a graph says of itself changes the
//! latter.

use crate::artifacts::{CodecSpec, Kind, Member};
use crate::backend::{Backend, Runnable};
use crate::codec::reading;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub struct Subject {
    pub name: String,
    pub spec: CodecSpec,
    pub decoders: Option<Pair>,
    pub encoder: Option<Runnable>,
    /// The encoder before its precision was lowered.
    pub encoder32: Option<Runnable>,
    pub encoder_steps: Option<Runnable>,
    /// The output folder that holds it, and what it was built to.
    pub built: Option<(PathBuf, CodecSpec)>,
}

impl Subject {
    pub fn new(name: String, spec: &CodecSpec, mut models: BTreeMap<Member, Runnable>) -> Self {
        let mut take = |member| models.remove(&member);
        let twins = take(Member::Limited).zip(take(Member::Noclip));
        let decoders = twins.map(|(limited, noclip)| Pair {
            limited,
            noclip,
            exact: take(Member::Exact),
            float32: take(Member::Float32),
            steps: take(Member::Steps),
        });
        Self {
            name,
            spec: spec.clone(),
            decoders,
            encoder: take(Member::Encoder),
            encoder32: take(Member::Encoder32),
            encoder_steps: take(Member::EncoderSteps),
            built: None,
        }
    }

    /// With what its models' graphs show.
    pub fn completed_spec(&self, backend: &dyn Backend) -> Result<CodecSpec> {
        let (mut spec, limited) = (
            self.spec.clone(),
            self.decoders.as_ref().map(|pair| &pair.limited),
        );
        for (kind, model) in [(Kind::Dec, limited), (Kind::Enc, self.encoder.as_ref())] {
            model.map_or(Ok(()), |model| {
                reading::complete(&mut spec, kind, model, backend)
            })?;
        }
        Ok(spec)
    }

    pub fn built_in(self, folder: &Path, spec: CodecSpec) -> Self {
        Self {
            built: Some((folder.into(), spec)),
            ..self
        }
    }
}

pub struct Pair {
    pub limited: Runnable,
    pub noclip: Runnable,
    /// The noclip decoder before the fast tuning.
    pub exact: Option<Runnable>,
    /// The noclip decoder before its precision was lowered.
    pub float32: Option<Runnable>,
    /// The limited decoder as a step graph.
    pub steps: Option<Runnable>,
}

impl Pair {
    /// The noclip decoder with the exact tuning.
    pub fn before_tuning(&self) -> &Runnable {
        self.exact.as_ref().unwrap_or(&self.noclip)
    }
}
