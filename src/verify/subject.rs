//! What is verified, and what it is held to. Nothing that a graph says of itself changes the
//! latter.

use crate::artifacts::manifest::HeldTo;
use crate::artifacts::recipe::{Recipe, USUAL_ERROR_BOUND_DB, USUAL_TUNING_BOUND_DB};
use crate::artifacts::{Codec, Member, Names};
use crate::audio::quantise::OutputForm;
use crate::backend::Runnable;
use crate::inspect::contract::Contract;
use crate::limiter::LimiterParams;
use crate::onnx::Model;
use crate::passes::precision::Precision;
use anyhow::Result;
use std::collections::BTreeMap;

pub struct Subject {
    pub name: String,
    /// The precision that its files are named for, if they are.
    pub named_for: Option<Precision>,
    pub decoders: Option<Pair>,
    pub encoder: Option<Runnable>,
    pub params: LimiterParams,
    pub output: OutputForm,
    pub codec: Codec,
}

impl Subject {
    /// A recipe's models, held to its contract and its bounds.
    pub fn of_recipe(
        names: &Names,
        recipe: &Recipe,
        held: &HeldTo,
        mut models: BTreeMap<Member, Runnable>,
    ) -> Self {
        let twins = models
            .remove(&Member::Limited)
            .zip(models.remove(&Member::Noclip));
        let decoders = twins.map(|(limited, noclip)| Pair {
            limited,
            noclip,
            exact: models.remove(&Member::Exact),
            float32: models.remove(&Member::Float32),
            max_tuning_error_db: recipe.tuning_bound_db(),
            max_error_db: held
                .max_error_db
                .or(recipe.error_bound_db(names.precision))
                .unwrap_or(USUAL_ERROR_BOUND_DB),
            contract: recipe.decoder.contract.clone(),
        });
        Self {
            name: names.to_string(),
            named_for: Some(names.precision),
            decoders,
            encoder: models.remove(&Member::Encoder),
            params: held.limiter,
            output: OutputForm {
                format: held.sample_format,
                rounding: held.rounding,
            },
            codec: recipe.codec,
        }
    }

    /// Decoders that no recipe describes, held to the defaults.
    pub fn of_pair(name: String, pair: Pair) -> Self {
        Self {
            name,
            named_for: None,
            decoders: Some(pair),
            encoder: None,
            params: LimiterParams::default(),
            output: OutputForm::default(),
            codec: Codec::default(),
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
    pub max_tuning_error_db: f64,
    pub max_error_db: f64,
    pub contract: Contract,
}

impl Pair {
    pub fn new(limited: Runnable, noclip: Runnable) -> Self {
        Self {
            limited,
            noclip,
            exact: None,
            float32: None,
            max_tuning_error_db: USUAL_TUNING_BOUND_DB,
            max_error_db: USUAL_ERROR_BOUND_DB,
            contract: Contract::default(),
        }
    }

    /// None where a plan has come without its graph.
    pub(super) fn graphs(&self) -> Result<Option<Graphs>> {
        let (Some(limited), Some(noclip)) = (&self.limited.graph, &self.noclip.graph) else {
            return Ok(None);
        };
        Ok(Some(Graphs {
            limited: limited.load()?,
            noclip: noclip.load()?,
        }))
    }
}

pub struct Graphs {
    pub limited: Model,
    pub noclip: Model,
}
