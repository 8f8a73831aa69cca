//! Keeps what a probe has found, for as long as the model and the recipe stay the same.

use super::graphs::SourceModel;
use crate::artifacts::CodecSpec;
use crate::backend::native;
use crate::files::{self, Stamp};
use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The inner error is the probe's own, and is not kept.
pub fn through<T: Serialize + DeserializeOwned>(
    spec: &CodecSpec,
    half: &mut SourceModel,
    probe: impl FnOnce(&SourceModel) -> Result<T>,
) -> Result<Result<T>> {
    let example = spec
        .inputs
        .first()
        .map(|path| Stamp::of(path, []))
        .transpose()?;
    let (recipe, example) = (&spec.recipe, example.map(|stamp| stamp.sha256));
    let geometry = (recipe.codec.channels, recipe.codec.samples_per_latent);
    let question = (
        half.source_hashes()?,
        half.part()?,
        geometry,
        example,
        &spec.given_profiles,
    );
    let key = serde_json::to_string(&(files::program_identity()?, question))?;
    let file = native::cache()?.join("probes").join(files::sha256_hex(key));
    let kept = files::read_text(&file).ok();
    if let Some(found) = kept.and_then(|text| serde_json::from_str(&text).ok()) {
        return Ok(Ok(found));
    }
    // A cache that cannot be written costs only time.
    Ok(probe(half).inspect(|found| _ = files::write_json(&file, found)))
}
