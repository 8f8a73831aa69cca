//! One variant's graphs on their way to engines: prepared, given targets, saved, built.

use super::engines::{Builder, Job};
use super::graphs::{Draft, Half};
use super::sources::Sources;
use super::variant::Variant;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::{Kind, Member};
use crate::backend::tensorrt::Targets;
use crate::backend::{GraphSource, Runnable};
use crate::files::Stamp;
use crate::report::{FileRecord, Role};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Product {
    pub draft: Draft,
    /// None for a graph that only serves the checks.
    pub targets: Option<Targets>,
}

pub struct Products<'v> {
    pub variant: &'v Variant,
    out: &'v Path,
    halves: Vec<(Half<'v>, Vec<Product>)>,
}

/// Each member as it can be run, and the files for the report.
pub struct Made {
    pub runnables: BTreeMap<Member, Runnable>,
    pub files: Vec<FileRecord>,
}

impl<'v> Products<'v> {
    /// Writes nothing. Of `members`, those that the variant has no use for are left out.
    pub fn prepare(
        variant: &'v Variant,
        members: &[Member],
        sources: &Sources,
        out: &'v Path,
        force: bool,
    ) -> Result<Self> {
        let mut products = Self {
            variant,
            out,
            halves: Vec::new(),
        };
        for kind in [Kind::Dec, Kind::Enc]
            .into_iter()
            .filter(|&kind| members.iter().any(|member| member.kind() == kind))
        {
            let mut half = Half::load(variant, kind, sources, out)?;
            let own: Vec<Member> = half
                .members()
                .into_iter()
                .filter(|member| members.contains(member))
                .collect();
            let drafts = half.drafts(&own, force)?;
            products.halves.push((
                half,
                drafts
                    .into_iter()
                    .map(|draft| Product {
                        draft,
                        targets: None,
                    })
                    .collect(),
            ));
        }
        let shapes = variant
            .given_profiles
            .iter()
            .flat_map(|profile| [&profile.min, &profile.opt, &profile.max]);
        for name in shapes.flat_map(|shapes| shapes.0.keys()) {
            let mut inputs = products
                .iter()
                .flat_map(|product| &product.draft.model.graph.input);
            ensure!(
                inputs.any(|input| input.name() == name),
                "a shape is given for {name:?}, which is no input of {}",
                variant.recipe.name
            );
        }
        Ok(products)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Product> {
        self.halves.iter().flat_map(|(_, products)| products)
    }

    pub fn draft(&self, member: Member) -> Option<&Draft> {
        self.iter()
            .map(|product| &product.draft)
            .find(|draft| draft.member == member)
    }

    pub fn source_paths(&self) -> impl Iterator<Item = &Path> {
        self.halves.iter().flat_map(|(half, _)| half.source_paths())
    }

    /// Settles which members become engines, and for what. `only` leaves the other half as graphs.
    pub fn choose_targets(&mut self, builder: &Builder, only: Option<Kind>) -> Result<()> {
        for Product { draft, targets } in self.halves.iter_mut().flat_map(|(_, products)| products)
        {
            if !draft.member.is_reference() && only.is_none_or(|kind| kind == draft.member.kind()) {
                *targets = Some(builder.check(&draft.model, &draft.profiles)?);
            }
        }
        Ok(())
    }

    /// The caller holds the folder's lock from here on.
    pub fn save(&mut self, force: bool) -> Result<()> {
        for (half, products) in &mut self.halves {
            for Product { draft, .. } in products {
                draft.manifest = Some(half.save(draft, force)?);
                // Narrowed weights are in memory until now, and from now on only mapped.
                draft.model = crate::onnx::Model::load(&draft.path)?;
            }
        }
        Ok(())
    }

    /// Builds the engines of the graphs that are saved and have targets. The others run as they
    /// are.
    pub fn build(self, builder: &Builder) -> Result<Made> {
        let (variant, mut made) = (
            self.variant,
            Made {
                runnables: BTreeMap::new(),
                files: Vec::new(),
            },
        );
        for Product { draft, targets } in self.halves.into_iter().flat_map(|(_, products)| products)
        {
            let Draft {
                member,
                model,
                profiles,
                path,
                manifest,
            } = draft;
            let mut plan = None;
            if let Some(manifest) = &manifest {
                made.record_graph(member, variant.names.graph(member), manifest);
                if let Some(targets) = &targets {
                    let name = variant.names.plan(member, &targets.folder());
                    let (plan, contract) = (
                        plan.insert(self.out.join(&name)),
                        Some(&variant.recipe.part(member.kind())?.contract),
                    );
                    let job = Job {
                        graph: &path,
                        model: &model,
                        manifest,
                        plan,
                        profiles: &profiles,
                        targets,
                        contract,
                        is_stable_audio: variant.recipe.is_stable_audio(),
                    };
                    made.record(Role::Plan(member), name, &builder.build(&job)?.0.file);
                }
            }
            let graph = if manifest.is_some() {
                GraphSource::File(path)
            } else {
                GraphSource::Memory(Box::new(model))
            };
            made.runnables.insert(
                member,
                Runnable {
                    graph: Some(graph),
                    plan,
                    profiles,
                    options: builder.options.clone(),
                },
            );
        }
        Ok(made)
    }
}

impl Made {
    fn record(&mut self, role: Role, path: String, stamp: &Stamp) {
        self.files.push(FileRecord::new(role, path, stamp));
    }

    fn record_graph(&mut self, member: Member, name: String, manifest: &Manifest) {
        self.files.extend(FileRecord::of_source(member, manifest));
        self.record(Role::Graph(member), name, &manifest.file);
    }
}
