//! One codec's graphs on their way to engines: prepared, given targets, saved, built.

use super::engines::{Builder, Job};
use super::graphs::{Draft, SourceModel};
use super::sources::Sources;
use crate::artifacts::index::Index;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::{CodecSpec, Kind, Member};
use crate::backend::native::Native;
use crate::backend::{GraphSource, Runnable};
use crate::report::{FileRecord, Role};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Products<'a> {
    pub spec: CodecSpec,
    out: &'a Path,
    halves: Vec<(SourceModel<'a>, Vec<Draft>)>,
}

/// Each member as it can be run, and the files for the report.
#[derive(Default)]
pub struct Made {
    pub runnables: BTreeMap<Member, Runnable>,
    pub files: Vec<FileRecord>,
}

impl<'a> Products<'a> {
    /// Writes nothing. Of `members`, those that the codec has no use for are left out.
    pub fn prepare(
        spec: &CodecSpec,
        members: &[Member],
        sources: &Sources,
        out: &'a Path,
        force: bool,
    ) -> Result<Self> {
        let mut halves = Vec::new();
        for kind in [Kind::Dec, Kind::Enc] {
            if members.iter().any(|member| member.kind() == kind) {
                let mut half = SourceModel::load(spec, kind, sources, out)?;
                let mut own = half.members()?;
                own.retain(|member| members.contains(member));
                let drafts = half.drafts(&own, force)?;
                halves.push((half, drafts));
            }
        }
        let products = Self {
            spec: spec.clone(),
            out,
            halves,
        };
        let shapes = spec.given_profiles.iter().flat_map(|it| it.bounds());
        for name in shapes.flat_map(|shapes| shapes.0.keys()) {
            let mut inputs = products.iter().flat_map(|draft| &draft.model.graph.input);
            ensure!(
                inputs.any(|input| input.name() == name),
                "a shape is given for {name:?}, which is no input of {}",
                spec.recipe.name
            );
        }
        Ok(products)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Draft> {
        self.halves.iter().flat_map(|(_, drafts)| drafts)
    }

    pub fn draft(&self, member: Member) -> Option<&Draft> {
        self.iter().find(|draft| draft.member == member)
    }

    /// The files of its models, and of a limiter of the user's.
    pub fn source_paths(&self) -> impl Iterator<Item = &Path> {
        let models = self.halves.iter().flat_map(|(half, _)| half.source_paths());
        models.chain(self.spec.tail.source_paths())
    }

    /// Whether a graph is the very one that has failed its verification.
    pub fn has_failed(&mut self, index: &Index) -> Result<bool> {
        for (half, drafts) in &mut self.halves {
            for draft in drafts {
                let name = self.spec.names.graph(draft.member);
                if let Ok(saved) = Manifest::load(&draft.path)
                    && index.has_passed(&name, &saved.file.sha256, &self.spec) == Some(false)
                    && half.key(draft)? == saved.key
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Settles which members become engines, and for what. `only` leaves the other half as graphs.
    pub fn choose_targets(
        &mut self,
        builder: &Builder,
        native: &Native,
        only: Option<Kind>,
    ) -> Result<()> {
        for draft in self.halves.iter_mut().flat_map(|(_, drafts)| drafts) {
            if !draft.member.is_reference() && only.is_none_or(|kind| kind == draft.member.kind()) {
                draft.targets = Some(builder.check(native, &draft.model, &draft.profiles)?);
            }
        }
        Ok(())
    }

    /// The caller holds the folder's lock from here on.
    pub fn save(&mut self, index: &mut Index, force: bool) -> Result<()> {
        // The verdicts of format 1 are read beside manifests that are about to change.
        index.save()?;
        for (half, drafts) in &mut self.halves {
            for draft in drafts {
                let manifest = half.save(draft, force)?;
                index.note_graph(&self.spec.names, draft.member, &manifest);
                index.save()?;
                draft.manifest = Some(manifest);
                // Narrowed weights are in memory until now, and from now on only mapped.
                draft.model = crate::onnx::Model::load(&draft.path)?;
            }
        }
        Ok(())
    }

    /// Builds the engines of the graphs that are saved and have targets. The others run as they
    /// are.
    pub fn build(self, builder: &Builder, native: &Native) -> Result<Made> {
        let (names, recipe, mut made) = (&self.spec.names, &self.spec.recipe, Made::default());
        for draft in self.halves.into_iter().flat_map(|(_, drafts)| drafts) {
            let (member, mut plan) = (draft.member, None);
            if let Some(manifest) = &draft.manifest {
                let graph =
                    FileRecord::new(Role::Graph(member), names.graph(member), &manifest.file);
                made.files.extend(FileRecord::of_source(member, manifest));
                made.files.push(graph);
            }
            if let Some((manifest, targets)) = draft.manifest.as_ref().zip(draft.targets.as_ref()) {
                let name = names.plan(member, &targets.folder());
                let job = Job {
                    graph: &draft.path,
                    model: &draft.model,
                    manifest,
                    plan: plan.insert(self.out.join(&name)),
                    profiles: &draft.profiles,
                    targets,
                    contract: Some(&recipe.part(member.kind())?.contract)
                        .filter(|_| !member.is_steps()),
                    is_stable_audio: recipe.is_stable_audio(),
                };
                let (built, _) = builder.build(native, &job)?;
                made.files
                    .push(FileRecord::new(Role::Plan(member), name, &built.file));
            }
            let runnable = Runnable {
                graph: Some(match draft.manifest {
                    Some(_) => GraphSource::File(draft.path),
                    None => GraphSource::Memory(Box::new(draft.model)),
                }),
                plan,
                profiles: draft.profiles,
                options: builder.options.clone(),
            };
            made.runnables.insert(member, runnable);
        }
        Ok(made)
    }
}
