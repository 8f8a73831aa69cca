//! Enters a run's verdict in its folder's index.
//!
//! A failure on the user's own input stands until that input passes. So the folder keeps a copy,
//! and every later run of that form adds it.

use super::{Level, Material, Route, Selection, Source, Subject};
use crate::artifacts::index::{FailedInputs, Index};
use crate::artifacts::{CodecSpec, FAILED_INPUTS, FileKind, Names, Outputs};
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::backend::arrays;
use crate::codec::Tracks;
use crate::files::{self, ScratchDir, Stamp};
use crate::report::{FileRecord, Role, Run};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

/// The frames of audio that are copied at a time.
const STRETCH: usize = 1 << 18;

pub fn note_files(index: &mut Index, names: &Names, files: &[FileRecord]) {
    for file in files {
        if let Role::Graph(member) | Role::Plan(member) = file.role {
            index.note_file(&file.path, names, member, &file.sha256);
        }
    }
}

/// The material with what has failed before, and whether a run of that leaves nothing out.
pub fn with_failed_inputs(
    material: &Material,
    subject: &Subject,
    index: &Index,
) -> Result<(Material, bool)> {
    let (mut material, spec) = (material.clone(), &subject.spec);
    let is_whole = material.selection.is_whole();
    let Some(failed) = index.failed_inputs.get(&spec.names.to_string()) else {
        return Ok((material, is_whole));
    };
    let needs_decoders = !(failed.latents.is_empty() && failed.inputs.is_empty());
    let lacks_decoders =
        subject.decoders.is_none() && (needs_decoders || index.has_decoder(&spec.names));
    if !is_whole || lacks_decoders || subject.encoder.is_none() && !failed.audio.is_empty() {
        return Ok((material, false));
    }
    log::info!("adding the cases that {} failed with before", spec.names);
    let in_folder =
        |files: &[PathBuf]| Vec::from_iter(files.iter().map(|file| index.folder.join(file)));
    let kept = Selection {
        level: if failed.nightly {
            Level::Nightly
        } else {
            Level::Quick
        },
        suite_files: in_folder(&failed.suites),
        wavs: in_folder(&failed.audio),
        latents: in_folder(&failed.latents),
        inputs: in_folder(&failed.inputs),
        ..Selection::default()
    };
    let lost = || {
        format!(
            "{} has lost an input that it failed with; build it into another folder",
            index.folder.display()
        )
    };
    material.extend(Material::load(&kept, spec).with_context(lost)?);
    Ok((material, true))
}

/// Saves the index too.
pub fn record(
    index: &mut Index,
    (spec, material): (&CodecSpec, &Material),
    run: &Run,
    is_whole: bool,
) -> Result<()> {
    let form = spec.names.to_string();
    let is_owed = !is_whole && index.failed_inputs.contains_key(&form);
    let Some(passed) = run.verdict(is_whole).filter(|&passed| !(passed && is_owed)) else {
        return index.save();
    };
    note_files(index, &spec.names, &run.files);
    for file in &run.files {
        index.record(&file.path, spec, passed, is_whole);
    }
    let mut failed = index
        .failed_inputs
        .remove(&form)
        .filter(|_| !is_whole)
        .unwrap_or_default();
    if !passed {
        keep(material, spec, &index.folder, &mut failed)?;
    }
    index
        .failed_inputs
        .extend((failed != FailedInputs::default()).then_some((form, failed)));
    index.save()
}

/// Copies the user's signals as the run had them, which may have come from a pipe or with a gain.
fn keep(
    material: &Material,
    spec: &CodecSpec,
    folder: &Path,
    failed: &mut FailedInputs,
) -> Result<()> {
    failed.nightly |= material.selection.level == Level::Nightly;
    let scratch = ScratchDir::inside(folder)?;
    let add = |list: &mut Vec<PathBuf>, name: String, write: &dyn Fn(&Path) -> Result<()>| {
        let (name, copy) = (name.replace('/', "-"), scratch.path().join("copy"));
        write(&copy)?;
        let kept = Path::new(FAILED_INPUTS)
            .join(Stamp::of(&copy, [])?.sha256)
            .join(name);
        if !list.iter().any(|known| known.parent() == kept.parent()) {
            files::create_dir(files::folder_of(&folder.join(&kept)))?;
            std::fs::rename(copy, folder.join(&kept))?;
            list.push(kept);
        }
        anyhow::Ok(())
    };
    for suite in &material.selection.suite_files {
        // Its audio files are among the signals.
        let mut table: toml::Table = files::read_text(suite)?.parse()?;
        let cases = table.get_mut("case").and_then(toml::Value::as_array_mut);
        cases
            .into_iter()
            .for_each(|cases| cases.retain(|case| case.get("file").is_none()));
        add(&mut failed.suites, files::name_of(suite), &|copy| {
            files::write(copy, table.to_string())
        })?;
    }
    for signal in material.on(Route::Codec) {
        let named = |extension| files::name_of(&Path::new(&signal.name).with_extension(extension));
        match &signal.source {
            Source::Generated { .. } => Ok(()),
            Source::Audio(audio) => add(&mut failed.audio, named("wav"), &|copy| {
                let format = Format::new(spec.params().sample_rate(), audio.width())?;
                let copy = Outputs::default().claim(copy, FileKind::WAV)?;
                let mut wav =
                    WavWriter::create(&copy, format, SampleFormat::F32, Some(audio.rows() as u64))?;
                for start in (0..audio.rows()).step_by(STRETCH) {
                    wav.write_values(&audio.read(start..audio.rows().min(start + STRETCH))?)?;
                }
                wav.finish()
            }),
            Source::Latent(latent) => add(&mut failed.latents, named("npz"), &|copy| {
                let tracks = Tracks::of(spec);
                let inputs = tracks.inputs(&**latent, 0..latent.length())?.into_iter();
                arrays::save(copy, &tracks.as_stored(inputs.collect())?)
            }),
            Source::Inputs(inputs) => add(&mut failed.inputs, named("npz"), &|copy| {
                arrays::save(copy, inputs)
            }),
        }?;
    }
    Ok(())
}
