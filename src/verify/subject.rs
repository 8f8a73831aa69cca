//! What is verified, and what it is held to. Nothing that a graph says of itself changes the latter.

use crate::artifacts::recipe::Recipe;
use crate::artifacts::{Codec, Member, Names};
use crate::audio::quantise::Rounding;
use crate::backend::Runnable;
use crate::inspect::contract::Contract;
use crate::limiter::LimiterParams;
use std::collections::BTreeMap;

pub struct Subject {
    pub name: String,
    pub decoders: Option<Pair>,
    pub encoder: Option<Runnable>,
    pub params: LimiterParams,
    pub rounding: Rounding,
    pub codec: Codec,
}

impl Subject {
    /// A recipe's models, held to its contract and its bounds.
    pub fn of_recipe(
        names: &Names,
        recipe: &Recipe,
        params: LimiterParams,
        rounding: Rounding,
        mut models: BTreeMap<Member, Runnable>,
    ) -> Self {
        let bounds = [
            (Member::Exact, Some(recipe.tuning_bound_db())),
            (Member::Float32, None),
        ];
        let reference = |(member, bound_db)| {
            Some(Reference {
                member,
                decoder: models.remove(&member)?,
                bound_db,
            })
        };
        let references = bounds.into_iter().filter_map(reference).collect();
        let (twins, contract) = (
            models
                .remove(&Member::Limited)
                .zip(models.remove(&Member::Noclip)),
            recipe.decoder.contract.clone(),
        );
        Self {
            name: names.to_string(),
            decoders: twins.map(|(limited, noclip)| Pair {
                limited,
                noclip,
                references,
                contract,
            }),
            encoder: models.remove(&Member::Encoder),
            params,
            rounding,
            codec: recipe.codec,
        }
    }
}

pub struct Pair {
    pub limited: Runnable,
    pub noclip: Runnable,
    pub references: Vec<Reference>,
    /// Empty unless the pair comes from a recipe.
    pub contract: Contract,
}

/// The noclip decoder as it was before a step that trades accuracy for speed.
pub struct Reference {
    /// `Exact` or `Float32`.
    pub member: Member,
    pub decoder: Runnable,
    /// The most error that the step may add.
    pub bound_db: Option<f64>,
}
