//! An output folder's forms, as its index and their manifests describe them.

use super::index::Index;
use super::manifest::Manifest;
use super::{CodecSpec, INDEX, LOCK, Member, Names, Overrides, REPORT};
use crate::backend::tensorrt::{Targets, plan};
use crate::backend::{Backend, GraphSource, Runnable, Runtime};
use crate::files;
use crate::remedy::Remedy;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

/// Keeps other runs out of an output folder for as long as the result lives.
pub fn lock(folder: &Path) -> Result<File> {
    files::lock(&folder.join(LOCK))
}

/// Keeps only writers out. A folder with no lock has never had one.
pub fn lock_to_read(folder: &Path) -> Option<File> {
    let lock = File::open(folder.join(LOCK)).ok()?;
    if lock.try_lock_shared().is_err() {
        log::info!("waiting for a run that writes to {}", folder.display());
        lock.lock_shared().ok()?;
    }
    Some(lock)
}

/// The output folder whose pipeline wrote a file, if one did. `file` has no links in it.
pub fn owner_of(file: &Path) -> Option<&Path> {
    // A copy may have lost its lock, which is a hidden file.
    let is_ours = |name: String| name == LOCK || name.starts_with("sm_");
    let is_output = |folder: &&Path| {
        let entries = || files::entries(folder).into_iter();
        folder.join("onnx").is_dir() && entries().any(|entry| is_ours(files::name_of(&entry)))
    };
    let folder = file.ancestors().skip(1).take(3).find(is_output)?;
    let name = file.strip_prefix(folder).ok()?.to_str()?;
    let is_own = match name.split_once('/') {
        None => [REPORT, INDEX, "verdicts.json"].contains(&name),
        Some((top, _)) => ["onnx", "reference"].contains(&top) || top.starts_with("sm_"),
    };
    // `build` may have put a plan of its own there.
    let is_foreign = Manifest::load(file).is_ok_and(|manifest| manifest.recipe.is_none());
    (is_own && !is_foreign).then_some(folder)
}

#[derive(Clone)]
pub struct Plan {
    /// Relative to the folder.
    pub name: String,
    pub member: Member,
    /// None if it is missing or cannot be read.
    pub manifest: Option<Manifest>,
}

/// One variant in one precision and form, with its plans for every target.
pub struct Built {
    pub folder: PathBuf,
    pub names: Names,
    pub plans: Vec<Plan>,
}

impl Index {
    /// Each form that has a plan. They share their codec's noclip decoder and encoder.
    pub fn forms(&self) -> Vec<Built> {
        let plans = self.files.iter().filter(|(path, _)| path.ends_with(".trt"));
        let limited = plans
            .clone()
            .filter(|(_, file)| file.member == Member::Limited);
        let mut all = BTreeSet::from_iter(limited.map(|(_, file)| &file.names));
        for (_, file) in plans.clone() {
            if !all.iter().any(|names| names.is_same_codec(&file.names)) {
                all.insert(&file.names);
            }
        }
        let built = |names: &Names| {
            let own = plans
                .clone()
                .filter(|(_, file)| file.names == names.of_member(file.member));
            let own = own.map(|(name, file)| Plan {
                name: name.clone(),
                member: file.member,
                manifest: Manifest::load(&self.folder.join(name)).ok(),
            });
            Built {
                folder: self.folder.clone(),
                names: names.clone(),
                plans: own.collect(),
            }
        };
        all.into_iter().map(built).collect()
    }

    /// The same, but there is at least one.
    pub fn finished_forms(&self) -> Result<Vec<Built>> {
        let (forms, folder) = (self.forms(), self.folder.display());
        ensure!(self.folder.is_dir(), "{folder} is not a folder");
        ensure!(
            !forms.is_empty(),
            "{folder} is not the output folder of a finished run: it has no plan"
        );
        Ok(forms)
    }

    /// The one codec that has all of `members` and agrees with what is given, in the most usual of
    /// its forms.
    pub fn choose(&self, members: &[Member], is_wanted: impl Fn(&Names) -> bool) -> Result<Built> {
        let list = |all: &[Built]| {
            Vec::from_iter(all.iter().map(|built| built.names.to_string())).join(", ")
        };
        let fits = |built: &Built| {
            is_wanted(&built.names) && members.iter().all(|&member| built.has(member))
        };
        let (mut fitting, others): (Vec<Built>, Vec<Built>) =
            self.finished_forms()?.into_iter().partition(fits);
        fitting.dedup_by(|later, first| later.names.is_same_codec(&first.names));
        let (folder, half) = (self.folder.display(), members[0].kind().prefix());
        match fitting.len() {
            0 => bail!("{folder} has no such {half}oder; it has {}", list(&others)),
            1 => Ok(fitting.remove(0)),
            _ => bail!(
                Remedy::NameCodec
                    .cures(format!("{folder} holds several codecs: {}", list(&fitting)))
            ),
        }
    }
}

impl Plan {
    fn graph_hash(&self) -> Option<&str> {
        Some(&self.manifest.as_ref()?.engine.as_ref()?.graph.stamp.sha256)
    }

    pub fn targets(&self) -> Option<&Targets> {
        Some(&self.manifest.as_ref()?.engine.as_ref()?.targets)
    }
}

impl Built {
    pub fn graph(&self, member: Member) -> PathBuf {
        self.folder.join(self.names.graph(member))
    }

    pub fn has(&self, member: Member) -> bool {
        self.plans.iter().any(|plan| plan.member == member) || self.graph(member).exists()
    }

    /// The plan of a member that a back end runs, or failing that any. Of those, one that was built
    /// from the folder's graph comes first.
    pub fn plan_for(&self, member: Member, backend: &dyn Backend) -> Option<&Plan> {
        self.best_plan(member, |targets| backend.check_runs(targets).is_ok())
    }

    /// What runs a member, with the TensorRT that built its plan.
    pub fn backend(&self, member: Member, runtime: &Runtime) -> Result<Box<dyn Backend>> {
        let plan = self.best_plan(member, |targets| runtime.is_among(targets));
        runtime.backend_for(plan.map(|plan| self.folder.join(&plan.name)).as_deref())
    }

    fn best_plan(&self, member: Member, can_run: impl Fn(&Targets) -> bool) -> Option<&Plan> {
        let runs = |plan: &Plan| plan.targets().is_some_and(&can_run);
        let graph = Manifest::load(&self.graph(member)).ok();
        let graph = graph.as_ref().map(|graph| &*graph.file.sha256);
        self.plans
            .iter()
            .filter(|plan| plan.member == member)
            .min_by_key(|plan| (!runs(plan), plan.graph_hash() != graph))
    }

    /// A member's manifest: its graph's, or if that is gone, a plan's.
    pub fn manifest(&self, member: Member) -> Option<Manifest> {
        let of_plan = || {
            self.plans
                .iter()
                .filter(|plan| plan.member == member)
                .find_map(|plan| plan.manifest.clone())
        };
        Manifest::load(&self.graph(member)).ok().or_else(of_plan)
    }

    /// As it was built, but for what is given.
    pub fn spec(&self, given: &Overrides) -> Result<CodecSpec> {
        let manifest = Member::BUILT
            .into_iter()
            .find_map(|member| self.manifest(member));
        let (names, folder) = (&self.names, self.folder.display());
        let manifest = manifest.filter(|manifest| manifest.recipe.is_some());
        let manifest =
            manifest.with_context(|| format!("no manifest of {names} in {folder} can be read"))?;
        let own = Overrides {
            precision: Some(names.precision),
            format: given.format.or(Some(names.form.format)),
            streaming: given.streaming.or(Some(names.form.streaming)),
            ..given.clone()
        };
        // The encoder may have been built by another run, which found its context.
        let mut recipe = manifest.recipe.clone();
        let of_encoder = self.manifest(Member::Encoder).and_then(|it| it.recipe);
        if let Some((recipe, of_encoder)) = recipe.as_mut().zip(of_encoder) {
            recipe.codec.encoder_context = of_encoder.codec.encoder_context;
            recipe.codec.encoder_overlap = of_encoder.codec.encoder_overlap;
        }
        CodecSpec::resolve(recipe, Some(&manifest), &own)
    }

    /// The models that it was made from, with their side files.
    pub fn sources(&self) -> Vec<PathBuf> {
        let manifests = Member::BUILT.map(|member| self.manifest(member));
        let sources = manifests.into_iter().flatten().flat_map(|it| it.sources);
        sources.map(|source| source.path.into()).collect()
    }

    /// The name and the manifest of what runs a member. One that has changed is refused.
    pub fn intact_file(&self, member: Member, backend: &dyn Backend) -> Result<(String, Manifest)> {
        let plan = self.plan_for(member, backend);
        let name = plan.map_or(self.names.graph(member), |plan| plan.name.clone());
        let path = self.folder.join(&name);
        let changed = || {
            format!(
                "{} is missing or has changed since it was built",
                path.display()
            )
        };
        Ok((name, Manifest::of_intact(&path).with_context(changed)?))
    }
}

/// A graph or a plan, told by its content. A plan's manifest adds its graph, profiles and options.
pub fn runnable_at(path: &Path) -> Result<Runnable> {
    if !plan::is_plan(path)? {
        return Ok(Runnable::of_graph(GraphSource::File(path.into())));
    }
    let engine = Manifest::of_intact(path).and_then(|manifest| manifest.engine);
    Ok(Runnable {
        graph: engine
            .as_ref()
            .and_then(|engine| engine.graph_beside(path))
            .map(GraphSource::File),
        plan: Some(path.into()),
        profiles: engine
            .as_ref()
            .map(|engine| engine.shapes())
            .unwrap_or_default(),
        options: engine.map(|engine| engine.options).unwrap_or_default(),
    })
}

/// The same for a file that the user named. Its graph never runs in place of a plan.
pub fn named_runnable(path: &Path, backend: &dyn Backend) -> Result<Runnable> {
    let runnable = runnable_at(path)?;
    ensure!(
        runnable.plan.is_none() || backend.runs_engines(),
        "{} is a plan, which needs a GPU to run",
        path.display()
    );
    Ok(runnable)
}
