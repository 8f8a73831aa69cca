//! A codec's models, with what runs them: from an output folder, or from one graph or plan.

use super::planner::Chunking;
use super::reading;
use super::scheduler::{Scheduler, sizing};
use super::shared_model::SharedModel;
use crate::artifacts::folder::{self, Built};
use crate::artifacts::index::Index;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{CodecSpec, Member, Overrides};
use crate::backend::{Backend, GraphSource, Runnable, Runtime};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Models {
    pub name: String,
    pub spec: CodecSpec,
    pub backend: Box<dyn Backend>,
    pub runnables: BTreeMap<Member, Runnable>,
    /// The files that they were made from.
    pub sources: Vec<PathBuf>,
    /// On their folders, so that no run replaces a file between its verdict and its loading.
    #[cfg_attr(not(feature = "listen"), expect(dead_code, reason = "only held"))]
    pub locks: Vec<std::fs::File>,
}

impl Models {
    /// The caller holds the lock. `index` is None where a form may run that has not passed.
    pub fn of_folder(
        built: &Built,
        member: Member,
        given: &Overrides,
        index: Option<&Index>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let backend = built.backend(member, runtime)?;
        let plan = built.plan_for(member, &*backend);
        let backend = runtime.running(backend, plan.and_then(|plan| plan.targets()))?;
        let mut spec = built.spec(given)?;
        let open = |member: Member| {
            let (name, manifest) = built.intact_file(member, &*backend)?;
            if let Some(index) = index {
                index.require_pass(&spec, member, (&name, &manifest), backend.runs_engines())?;
            }
            anyhow::Ok((folder::runnable_at(&built.folder.join(name))?, manifest))
        };
        let (runnable, manifest) = open(member)?;
        let steps = member.stepped().filter(|_| manifest.has_steps);
        let steps = steps
            .map(|steps| anyhow::Ok((steps, open(steps)?.0)))
            .transpose()?;
        match manifest.reading {
            Some(stored) => spec.accept(member.kind(), stored),
            None => reading::complete(&mut spec, member.kind(), &runnable, &*backend)?,
        }
        Ok(Self {
            name: built.names.to_string(),
            spec,
            backend,
            runnables: [(member, runnable)].into_iter().chain(steps).collect(),
            sources: built.sources(),
            locks: Vec::from_iter(folder::lock_to_read(&built.folder)),
        })
    }

    /// What a manifest does not say comes from the built-in recipe that the graph fits, and then
    /// from its graft.
    pub fn of_file(
        path: &Path,
        member: Member,
        given: &Overrides,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (backend, runnable) = (runtime.backend_for(Some(path))?, folder::runnable_at(path)?);
        let model = runnable.graph.as_ref().map(GraphSource::load).transpose()?;
        let (built_in, graph) = (Recipe::built_in()?, model.as_ref().map(|it| &it.graph));
        let manifest = Manifest::of_intact(path).or_else(|| graph.map(Manifest::unsaved));
        let fitting = || Some(Recipe::describing(&built_in, graph?)?.0.clone());
        let recipe = manifest.as_ref().and_then(|it| it.recipe.clone());
        let mut spec = CodecSpec::resolve(recipe.or_else(fitting), manifest.as_ref(), given)?;
        reading::complete(&mut spec, member.kind(), &runnable, &*backend)?;
        Ok(Self {
            name: path.display().to_string(),
            spec,
            backend,
            runnables: [(member, runnable)].into(),
            sources: Vec::new(),
            locks: Vec::new(),
        })
    }

    /// Every file that they are read or were made from.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = self.runnables.values().flat_map(Runnable::files);
        own.chain(self.sources.clone()).collect()
    }

    pub fn runnable(&self, member: Member) -> Result<&Runnable> {
        let missing = || format!("{} has no such {}oder", self.name, member.kind().prefix());
        self.runnables.get(&member).with_context(missing)
    }

    pub fn load(&self, member: Member) -> Result<Arc<SharedModel>> {
        let (kind, backend) = (member.kind(), &*self.backend);
        let model = reading::as_run(self.runnable(member)?, &self.spec, kind, backend)?;
        SharedModel::load(backend, &model, sizing(&self.spec, kind))
    }

    /// The member's step graph, if it has one.
    pub fn steps_of(&self, member: Member) -> Option<Member> {
        member
            .stepped()
            .filter(|steps| self.runnables.contains_key(steps))
    }

    /// With the same noise for every signal, so that twins can be compared.
    pub fn scheduler(&self, member: Member, chunking: Chunking) -> Result<Scheduler> {
        let mut scheduler =
            Scheduler::new(self.load(member)?, &self.spec, member.kind(), chunking)?;
        scheduler.spec.seed = Some(0);
        Ok(scheduler)
    }
}
