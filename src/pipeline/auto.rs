//! The precision auto: the narrowest decoder whose audio stays within a bound.

use super::graphs::SourceModel;
use super::sources::Sources;
use crate::artifacts::manifest::{WideNode, Widening};
use crate::artifacts::recipe::USUAL_ERROR_BOUND_DB;
use crate::artifacts::{CodecSpec, Kind, Member};
use crate::audio::finite;
use crate::backend::Cpu;
use crate::backend::native::Native;
use crate::files::{self, Stamp};
use crate::passes::precision::{self, Candidate, Precision, ranges, search};
use crate::passes::sequence::{Layers, Passes, Stage};
use crate::passes::tuning::Tuning;
use crate::verify::{Audition, Material, Selection, Subject};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

/// Other audio may be this much louder or quieter inside the model.
const HEADROOM: f64 = 4.0;
/// The search aims this far under the bound, since an engine rounds differently from the CPU.
const MARGIN_DB: f64 = 0.5;

/// What `out` records, if that was found for the same model, bound and audio, and else a new
/// search.
pub fn settle(
    spec: &CodecSpec,
    material: &Material,
    sources: &Sources,
    out: &Path,
    native: &Native,
) -> Result<Widening> {
    let decoder = SourceModel::load(spec, Kind::Dec, sources, out)?;
    let asked = spec
        .max_error_db
        .or(spec.recipe.error_bound_db(Precision::Auto));
    let bound_db = asked
        .or(decoder.widening().map(|old| old.bound_db))
        .unwrap_or(USUAL_ERROR_BOUND_DB);
    let tuned_on = digest(material);
    let still_holds = |old: &&Widening| {
        old.bound_db == bound_db && (tuned_on.is_none() || old.tuned_on == tuned_on)
    };
    if let Some(recorded) = decoder.widening().filter(still_holds) {
        log::info!("keeping in float32 what the manifest records");
        return Ok(recorded.clone());
    }
    if tuned_on.is_none() {
        log::warn!(
            "the precision auto is tuned on the built-in test signals, since no audio, latents or inputs of yours were given"
        );
    }
    log::info!("looking for the narrowest decoder within {bound_db} dB");
    let float32 = decoder.float32_runnable()?;
    let mut models =
        BTreeMap::from([Member::Limited, Member::Noclip].map(|it| (it, float32.clone())));
    if spec.recipe.encoder.is_some() {
        let encoder = SourceModel::load(spec, Kind::Enc, sources, out)?;
        models.insert(Member::Encoder, encoder.float32_runnable()?);
    }
    let subject = Subject::new(spec.names.to_string(), spec, models);
    let cpu = Cpu::new(native);
    let found = Audition::new(&cpu, &subject, material)
        .and_then(|audition| find(&decoder, spec.tuning, &audition, bound_db));
    Ok(Widening {
        tuned_on,
        ..found.context("the precision auto")?
    })
}

/// None without audio of the user's. Standard input cannot be read again, and so is new each time.
fn digest(material: &Material) -> Option<String> {
    let hash = |path: &std::path::PathBuf| {
        let stamp = path.is_file().then(|| Stamp::of(path, []).ok()).flatten();
        stamp.map_or(jiff::Timestamp::now().to_string(), |stamp| stamp.sha256)
    };
    let hashes: String = material.selection.files().map(hash).collect();
    let Selection {
        conversion,
        chunking,
        only,
        ..
    } = &material.selection;
    material
        .has_given()
        .then(|| files::sha256_hex(format!("{hashes} {conversion:?} {chunking:?} {only:?}")))
}

fn find(
    decoder: &SourceModel,
    tuning: Tuning,
    audition: &Audition,
    bound_db: f64,
) -> Result<Widening> {
    let float32 = decoder.passes(Member::Float32)?;
    let (source, _) = float32.apply(decoder.source(), ..Stage::Layers)?;
    let candidates = precision::candidates(&source);
    let tensors: BTreeSet<&str> = candidates
        .iter()
        .flat_map(|node| &node.tensors)
        .map(String::as_str)
        .collect();
    let in_order: Vec<&str> = source
        .graph
        .defined()
        .filter(|name| tensors.contains(name))
        .collect();
    let peaks = audition.peaks(
        float32.apply(&source, Stage::Tuning..Stage::Tail)?.0,
        &in_order,
    )?;
    let peaks: HashMap<&str, f64> = in_order.into_iter().zip(peaks).collect();

    let (mut wide, mut layers) = (Vec::new(), Vec::new());
    for node in &candidates {
        match out_of_range(node, &peaks) {
            Some(reason) => wide.push(kept_wide(node, reason)),
            None => layers.extend(node.weights.map(|_| node)),
        }
    }
    let (weights, mut runs): (Vec<u64>, _) =
        (layers.iter().filter_map(|layer| layer.weights).collect(), 0);
    let outcome = search::narrowest(&weights, bound_db - MARGIN_DB, &mut |narrow, extent| {
        let others = (0..layers.len())
            .filter(|layer| !narrow.contains(layer))
            .map(|layer| &layers[layer].output);
        let stays_wide: Vec<String> = wide
            .iter()
            .map(|node: &WideNode| &node.output)
            .chain(others)
            .cloned()
            .collect();
        let trial = Passes {
            layers: Layers::Float16Except(stays_wide),
            tuning: float32.tuning.map(|(_, longest)| (tuning, longest)),
            ..float32.clone()
        };
        let error_db = audition.error_db(trial.apply(&source, Stage::Layers..)?.0, extent)?;
        runs += 1;
        log::info!(
            "run {runs}: {} of {} layers in float16, {error_db:.1} dB",
            narrow.len(),
            layers.len()
        );
        Ok(error_db)
    })?;
    ensure!(
        outcome.error_db <= bound_db,
        "the error is {:.1} dB even with every layer in float32; the decoder must repeat itself, and the fast tuning has an error of its own",
        outcome.error_db
    );
    let harmful = |(layer, harm_db): (usize, f64)| {
        kept_wide(
            layers[layer],
            format!("would add an error of about {harm_db:.0} dB"),
        )
    };
    wide.extend(outcome.wide.into_iter().map(harmful));
    Ok(Widening {
        bound_db,
        error_db: finite(outcome.error_db),
        runs,
        tuned_on: None,
        wide,
    })
}

fn out_of_range(node: &Candidate, peaks: &HashMap<&str, f64>) -> Option<String> {
    node.tensors.iter().find_map(|tensor| {
        let problem = ranges::unfit_for_float16(*peaks.get(tensor.as_str())?, HEADROOM)?;
        Some(format!("{tensor:?} {problem}"))
    })
}

fn kept_wide(node: &Candidate, reason: String) -> WideNode {
    WideNode {
        node: node.label.clone(),
        output: node.output.clone(),
        reason,
    }
}
