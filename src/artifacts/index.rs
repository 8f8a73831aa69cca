//! An output folder's index: each graph and plan by its digest, and the verdicts on them.

use super::manifest::Manifest;
use super::{Codec, CodecSpec, Context, INDEX, Kind, Member, Names};
use crate::audio::SampleFormat;
use crate::files;
use crate::inspect::contract::Binding;
use crate::limiter::LimiterParams;
use crate::remedy::Remedy;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const FORMAT: u32 = 2;

/// A form is one variant in one precision, sample format and way of streaming. Paths are relative
/// to the folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    format: u32,
    pub files: BTreeMap<String, IndexedFile>,
    /// The digests of a source model and its side files, by its place in its recipe.
    pub(super) newest_sources: BTreeMap<String, Vec<String>>,
    /// By form.
    pub failed_inputs: BTreeMap<String, FailedInputs>,
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IndexedFile {
    /// The forms of a codec share all but the limited decoder, under the usual form's names.
    #[serde(flatten)]
    pub names: Names,
    pub member: Member,
    pub sha256: String,
    /// By the form whose run gave them.
    pub verdicts: BTreeMap<String, Verdict>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub passed: bool,
    pub settings: RunSettings,
}

/// All that affects what a model delivers, beside its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSettings {
    sample_rate: u32,
    channels: usize,
    samples_per_latent: usize,
    window: usize,
    overlap: Option<usize>,
    context: Option<Context>,
    /// These are a decoder's.
    length_step: usize,
    inputs: BTreeMap<String, Binding>,
    /// These are the limited decoder's.
    limiter: Option<LimiterParams>,
    sample_format: Option<SampleFormat>,
}

/// What a form's failed run had beyond the quick suite. Later runs add it until it passes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedInputs {
    pub nightly: bool,
    pub suites: Vec<PathBuf>,
    pub audio: Vec<PathBuf>,
    pub latents: Vec<PathBuf>,
    pub inputs: Vec<PathBuf>,
}

impl RunSettings {
    pub fn of(spec: &CodecSpec, member: Member) -> Self {
        let (codec, kind): (&Codec, _) = (&spec.codec, member.kind());
        let (is_decoder, is_limited) = (kind == Kind::Dec, member.is_limited());
        let inputs = is_decoder.then(|| spec.recipe.decoder.contract.inputs.clone());
        Self {
            sample_rate: spec.params().sample_rate(),
            channels: codec.channels,
            samples_per_latent: codec.samples_per_latent,
            window: codec.window,
            overlap: codec.overlap(kind),
            context: codec.context(kind),
            length_step: if is_decoder { codec.length_step } else { 1 },
            inputs: inputs.unwrap_or_default(),
            limiter: is_limited.then(|| spec.params()),
            sample_format: is_limited.then(|| spec.output().format),
        }
    }
}

impl FailedInputs {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.suites, &self.audio, &self.latents, &self.inputs]
            .into_iter()
            .flatten()
    }
}

impl Index {
    pub fn empty(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            ..Self::default()
        }
    }

    pub(super) fn write(&mut self) -> Result<()> {
        self.format = FORMAT;
        files::write_json(&self.folder.join(INDEX), self)
    }

    /// A file whose content has changed loses its verdicts.
    pub fn note_file(
        &mut self,
        path: &str,
        names: &Names,
        member: Member,
        sha256: &str,
    ) -> &mut IndexedFile {
        let unverified = || IndexedFile {
            names: names.of_member(member),
            member,
            sha256: sha256.into(),
            verdicts: BTreeMap::new(),
        };
        let file = self.files.entry(path.into()).or_insert_with(unverified);
        if file.sha256 != sha256 {
            *file = unverified();
        }
        file
    }

    /// Notes a graph that has just been written. What failed on another source may not even fit it.
    pub fn note_graph(&mut self, names: &Names, member: Member, manifest: &Manifest) {
        if self.is_outdated(names, member, manifest) {
            let variant = format!("{} ", names.variant);
            self.failed_inputs
                .retain(|form, _| !form.starts_with(&variant));
        }
        self.newest_sources.extend(sources(names, member, manifest));
        self.note_file(&names.graph(member), names, member, &manifest.file.sha256);
    }

    /// A run that left checks out cannot undo a failure.
    pub fn record(&mut self, path: &str, spec: &CodecSpec, passed: bool, is_whole: bool) {
        let Some(file) = self.files.get_mut(path) else {
            return;
        };
        let (form, settings) = (spec.names.to_string(), RunSettings::of(spec, file.member));
        let has_failed = |old: &Verdict| !old.passed && old.settings == settings;
        if is_whole || !file.verdicts.get(&form).is_some_and(has_failed) {
            file.verdicts.insert(form, Verdict { passed, settings });
        }
    }

    /// None if this content has no verdict under these settings. Any form that shares a file can
    /// vouch for it.
    pub fn has_passed(&self, path: &str, sha256: &str, spec: &CodecSpec) -> Option<bool> {
        let file = self.files.get(path).filter(|file| file.sha256 == sha256)?;
        let settings = RunSettings::of(spec, file.member);
        let own = file
            .verdicts
            .values()
            .filter(|verdict| verdict.settings == settings);
        own.map(|verdict| verdict.passed).max()
    }

    pub fn has_decoder(&self, names: &Names) -> bool {
        self.files.contains_key(&names.graph(Member::Limited))
    }

    /// Whether the folder has since been built from another source.
    pub fn is_outdated(&self, names: &Names, member: Member, manifest: &Manifest) -> bool {
        sources(names, member, manifest).is_some_and(|(place, own)| {
            let newest = self.newest_sources.get(&place);
            newest.is_some_and(|newest| *newest != own)
        })
    }

    /// `path` is the member's plan or graph, and `manifest` is that file's. Where no engine runs, a
    /// plan's graph runs in its place, and so must have passed too.
    pub fn require_pass(
        &self,
        spec: &CodecSpec,
        member: Member,
        (path, manifest): (&str, &Manifest),
        runs_engines: bool,
    ) -> Result<()> {
        anyhow::ensure!(
            !self.is_outdated(&spec.names, member, manifest),
            Remedy::RunUnverified.cures(format!(
                "{path} in {} comes from an older source than the folder's newest build; run the pipeline for it again, which verifies it",
                self.folder.display()
            ))
        );
        let graph = manifest.engine.as_ref().filter(|_| !runs_engines);
        let graph = graph
            .map(|plan| self.has_passed(&spec.names.graph(member), &plan.graph.stamp.sha256, spec));
        let verdicts = [
            Some(self.has_passed(path, &manifest.file.sha256, spec)),
            graph,
        ];
        match verdicts
            .into_iter()
            .flatten()
            .filter(|&verdict| verdict != Some(true))
            .max()
        {
            None => Ok(()),
            Some(verdict) => Err(self.refusal(&spec.names, verdict.is_some())),
        }
    }

    pub fn refusal(&self, names: &Names, has_failed: bool) -> anyhow::Error {
        let state = match has_failed {
            true => "failed its verification",
            false => "was never verified as it now is",
        };
        let folder = self.folder.to_string_lossy();
        let word = shlex::try_quote(&folder).unwrap_or_default();
        let fact = format!("{names} in {folder} {state}; `engine-build verify {word}` checks it");
        Remedy::RunUnverified.cures(fact).into()
    }
}

/// Precisions that are converted from one file have one place.
fn sources(names: &Names, member: Member, manifest: &Manifest) -> Option<(String, Vec<String>)> {
    let part = manifest.recipe.as_ref()?.part(member.kind()).ok()?;
    let (held, _) = part.files_for(names.precision).ok()?;
    let hashes = manifest.sources.iter().map(|it| it.stamp.sha256.clone());
    let place = format!("{}/{}/{held}", names.variant, member.kind().prefix());
    Some((place, hashes.collect()))
}
