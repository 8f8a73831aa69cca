//! Verifies what is on disk already: an output folder, or loose graphs and plans.

use super::inventory::Inventory;
use super::{Material, Selection, Subject, Verifier, verdict};
use crate::artifacts::index::Index;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::{CodecSpec, Member, Overrides, folder};
use crate::backend::{Backend, GraphSource, Runnable, Runtime};
use crate::files::{self, Stamp};
use crate::passes::limiter::STATE_INPUT;
use crate::passes::precision::Precision;
use crate::report::{Check, FileRecord, Report, Role};
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// A subject, the files that it consists of now, and the checks on those.
struct Entry {
    subject: Subject,
    files: Vec<FileRecord>,
    checks: Vec<Check>,
}

pub struct Subjects {
    entries: Vec<Entry>,
    backend: Box<dyn Backend>,
    runtime: Runtime,
    /// Every file that the checks read or vouch for.
    pub inputs: Vec<PathBuf>,
    /// A folder's, with its lock.
    index: Option<(Index, Option<std::fs::File>)>,
}

impl Subjects {
    /// Both decoders must be among `paths`.
    pub fn loose(
        paths: &BTreeMap<Member, &Path>,
        given: &Overrides,
        runtime: &Runtime,
    ) -> Result<Self> {
        let backend = runtime.backend_for(Some(paths[&Member::Limited]))?;
        let (mut files, mut models) = (Vec::new(), BTreeMap::new());
        for (&member, path) in paths {
            let runnable = folder::named_runnable(path, &*backend)?;
            let role = match runnable.plan {
                Some(_) => Role::Plan(member),
                None => Role::Graph(member),
            };
            let stamp = Stamp::of(path, &Manifest::known_stamps(path))?;
            files.push(FileRecord::new(role, path.display().to_string(), &stamp));
            models.insert(member, runnable);
        }
        let held = Overrides {
            streaming: given
                .streaming
                .or(Some(has_limiter_state(&models[&Member::Limited])?)),
            max_error_db: given
                .max_error_db
                .or_else(|| bound_from_manifest(paths[&Member::Noclip])),
            ..given.clone()
        };
        let (name, spec) = (
            files::name_of(paths[&Member::Limited]),
            CodecSpec::resolve(None, None, &held)?,
        );
        let inputs = models.values().flat_map(Runnable::files).collect();
        let mut subject = Subject::new(name, &spec, models);
        // Some cases put their bursts at the seams.
        subject.spec = subject.completed_spec(&*backend)?;
        Ok(Self {
            inputs,
            entries: vec![Entry {
                subject,
                files,
                checks: Vec::new(),
            }],
            backend,
            runtime: runtime.clone(),
            index: None,
        })
    }

    /// Goes by its index, and by any further plans that are there.
    pub fn in_folder(path: &Path, given: &Overrides, runtime: &Runtime) -> Result<Self> {
        // A folder that cannot be locked is read-only.
        let lock = path.is_dir().then(|| folder::lock(path).ok()).flatten();
        let lock = lock.or_else(|| folder::lock_to_read(path));
        let index = Index::to_update(path)?;
        let (forms, plans) = (index.finished_forms()?, index.plans_on_disk().into_iter());
        let other_plans = Vec::from_iter(plans.filter(|plan| !index.files.contains_key(plan)));
        let first = &forms[0];
        let backend = first.backend(first.plans[0].member, runtime)?;
        let plans = forms.iter();
        let plans =
            plans.flat_map(|built| Member::BUILT.map(|member| built.plan_for(member, &*backend)));
        let targets: Vec<_> = plans.flatten().filter_map(|plan| plan.targets()).collect();
        let backend = runtime.running(backend, targets)?;

        let (mut entries, mut inputs) = (Vec::new(), Vec::new());
        for built in &forms {
            let (spec, inventory) = (
                built.spec(given)?,
                Inventory::of(built, &other_plans, &*backend),
            );
            inputs.extend(inventory.models.values().flat_map(Runnable::files));
            inputs.extend(built.sources().into_iter().chain(spec.inputs.clone()));
            entries.push(Entry {
                checks: inventory.checks(),
                subject: Subject::new(built.names.to_string(), &spec, inventory.models)
                    .built_in(path, built.spec(&Overrides::default())?),
                files: inventory.files,
            });
        }
        Ok(Self {
            entries,
            backend,
            runtime: runtime.clone(),
            inputs,
            index: Some((index, lock)),
        })
    }

    pub fn verify(mut self, selection: &Selection, excerpts: &Path) -> Result<Report> {
        let started = Instant::now();
        let verifier = Verifier {
            backend: &*self.backend,
            native: &self.runtime.native,
            excerpts,
        };
        let (mut runs, mut loaded) = (Vec::new(), None);
        for entry in self.entries {
            let spec = &entry.subject.spec;
            spec.params().ceiling.check_fits(spec.output().format)?;
            // Standard input can be read only once, so subjects that agree share their material.
            let (rate, ceiling) = (spec.params().sample_rate(), spec.params().ceiling);
            let key = (
                spec.codec,
                rate,
                ceiling.is_true_peak(),
                spec.inputs.clone(),
            );
            let material = match loaded.take().filter(|(known, _)| *known == key) {
                Some((_, material)) => material,
                None => Material::load(selection, spec)?,
            };
            let (all, is_whole) = match &self.index {
                Some((index, _)) => verdict::with_failed_inputs(&material, &entry.subject, index)?,
                None => (material.clone(), true),
            };
            let mut run = verifier.run(&entry.subject, &all)?;
            // Intact files alone prove nothing.
            let proved_something = run.passed();
            let checks = entry.checks.into_iter();
            run.checks
                .extend(checks.filter(|check| proved_something || check.failed()));
            run.files = entry.files;
            if let Some(((index, _), (_, own))) =
                self.index.as_mut().zip(entry.subject.built.as_ref())
                && is_verdict(spec, own, run.passed())
                && let Err(error) = verdict::record(index, (own, &all), &run, is_whole)
            {
                log::warn!("the folder keeps its earlier verdicts: {error:#}");
            }
            runs.push(run);
            loaded = Some((key, material));
        }
        let mut report = Report::new(runs, self.backend.versions()?);
        report.note_seconds("total", started.elapsed().as_secs_f64());
        Ok(report)
    }
}

/// A run that holds a form to other settings than its own says nothing about it. Passing another
/// error bound accepts that error.
fn is_verdict(held: &CodecSpec, own: &CodecSpec, passed: bool) -> bool {
    let settings = |spec: &CodecSpec| (spec.params(), spec.output(), spec.codec);
    settings(held) == settings(own) && (passed || held.error_bound_db() >= own.error_bound_db())
}

/// Only the interface says so, and a decoder that has it is held to more.
fn has_limiter_state(decoder: &Runnable) -> Result<bool> {
    let model = decoder.graph.as_ref().map(GraphSource::load).transpose()?;
    let mut inputs = model.iter().flat_map(|model| &model.graph.input);
    Ok(inputs.any(|input| input.name() == STATE_INPUT))
}

/// A pipeline's decoder keeps its bound when it is named by itself, as a repeat command does.
fn bound_from_manifest(decoder: &Path) -> Option<f64> {
    let (manifest, name) = (Manifest::load(decoder).ok()?, files::name_of(decoder));
    let is_named = |precision: &Precision| name.starts_with(&format!("dec_{precision}_"));
    let given = manifest.held_to.and_then(|held| held.max_error_db);
    given.or_else(|| {
        manifest
            .recipe?
            .error_bound_db(Precision::ALL.into_iter().find(is_named)?)
    })
}
