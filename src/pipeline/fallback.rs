//! From the default tuning to the exact one, where nobody asked for the first and it misses its bound.

use super::graphs::SourceModel;
use super::sources::Sources;
use crate::artifacts::manifest::{Fallback, Manifest};
use crate::artifacts::{CodecSpec, Kind, Member};
use crate::passes::tuning::Tuning;
use crate::report::{Run, Test};
use anyhow::Result;
use std::path::Path;

pub fn is_possible(spec: &CodecSpec) -> bool {
    spec.tuning != Tuning::Exact && !spec.is_tuning_chosen
}

/// Why the codec that `run` verified must be built again, if it must.
pub fn after(spec: &CodecSpec, run: &Run) -> Option<Fallback> {
    let check = run.check(&Test::TuningError.id())?;
    let fallback = Fallback {
        error_db: check.measured.filter(|error_db| error_db.is_finite()),
        bound_db: spec.recipe.tuning_bound_db(),
    };
    (check.failed() && is_possible(spec)).then_some(fallback)
}

/// The spec with the fallback that `out` records, if that was for the same model and bound.
pub fn recalled(
    spec: &CodecSpec,
    members: &[Member],
    sources: &Sources,
    out: &Path,
) -> Result<CodecSpec> {
    // Every form of a codec shares the noclip decoder, and so they all fall back together.
    let manifest = Manifest::load(&out.join(spec.names.graph(Member::Noclip))).ok();
    let Some((fallback, manifest)) = manifest
        .and_then(|manifest| Some((manifest.tuning_fallback?, manifest)))
        .filter(|(old, _)| is_possible(spec) && old.bound_db == spec.recipe.tuning_bound_db())
    else {
        return Ok(spec.clone());
    };
    // An encoder alone follows the folder's decoders, whose source it has no need to fetch.
    let has_decoder = members.iter().any(|member| member.kind() == Kind::Dec);
    if has_decoder && !SourceModel::load(spec, Kind::Dec, sources, out)?.is_source_of(&manifest) {
        return Ok(spec.clone());
    }
    log::info!(
        "keeping the exact tuning that {} fell back to",
        out.display()
    );
    Ok(spec.untuned(Some(fallback)))
}
