//! Holds each plan of an output folder to its manifest and its graph.

use crate::artifacts::folder::Built;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::{Kind, Member};
use crate::backend::{Backend, GraphSource, Runnable};
use crate::files::Stamp;
use crate::report::{Check, FileRecord, Role, Test};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Inventory {
    /// The members whose graphs are there.
    pub models: BTreeMap<Member, Runnable>,
    pub files: Vec<FileRecord>,
    changed_plans: Vec<String>,
    stale_graphs: Vec<String>,
}

impl Inventory {
    /// `other_plans` are those in the folder that the pipeline did not name.
    pub fn of(built: &Built, other_plans: &[String], backend: &dyn Backend) -> Self {
        let [of_decoder, of_encoder] =
            [Member::Limited, Member::Encoder].map(|it| built.manifest(it).unwrap_or_default());
        let references = [
            of_decoder.held_to.unwrap_or_default().references,
            of_encoder.references,
        ]
        .concat();
        let is_expected = |member: &Member| match member {
            Member::Encoder => built.has(Member::Encoder),
            Member::Limited | Member::Noclip => {
                built.has(Member::Limited) || built.has(Member::Noclip)
            }
            Member::Steps => of_decoder.has_steps,
            Member::EncoderSteps => of_encoder.has_steps,
            reference => references.contains(reference),
        };
        let mut inventory = Self::default();
        for member in Member::ALL.into_iter().filter(is_expected) {
            inventory.take(built, member, backend);
        }
        for name in other_plans {
            let path = built.folder.join(name);
            match Manifest::of_intact(&path).and_then(|manifest| manifest.engine) {
                Some(engine) if engine.graph_beside(&path).is_some() => {}
                Some(engine) => inventory.stale_graphs.push(engine.graph.path),
                None => inventory.changed_plans.push(name.clone()),
            }
        }
        inventory
    }

    fn take(&mut self, built: &Built, member: Member, backend: &dyn Backend) {
        let (name, path) = (built.names.graph(member), built.graph(member));
        let graph = Stamp::of(&path, &Manifest::known_stamps(&path)).ok();
        let source = built
            .manifest(member)
            .and_then(|it| FileRecord::of_source(member, &it));
        let record = |graph| FileRecord::new(Role::Graph(member), name.clone(), graph);
        self.files
            .extend(source.into_iter().chain(graph.as_ref().map(record)));

        let mut is_stale =
            graph.is_none() || member.is_reference() && Manifest::of_intact(&path).is_none();
        let compared = match member.kind() {
            Kind::Enc => Member::Encoder,
            Kind::Dec => Member::Noclip,
        };
        let mut runnable = match self.models.get(&compared).filter(|_| member.is_reference()) {
            Some(compared) => compared.with_graph(GraphSource::File(path)),
            None => Runnable::of_graph(GraphSource::File(path)),
        };
        let chosen = built.plan_for(member, backend).map(|plan| &plan.name);
        for plan in built.plans.iter().filter(|plan| plan.member == member) {
            let path = built.folder.join(&plan.name);
            let intact = Manifest::of_intact(&path).filter(|it| it.engine.is_some());
            self.changed_plans
                .extend(intact.is_none().then(|| plan.name.clone()));
            let Some(Manifest {
                file,
                engine: Some(engine),
                ..
            }) = &plan.manifest
            else {
                continue;
            };
            is_stale |= graph
                .as_ref()
                .is_none_or(|it| it.sha256 != engine.graph.stamp.sha256);
            // The hash is the manifest's, so that no report vouches for a changed plan.
            self.files
                .push(FileRecord::new(Role::Plan(member), plan.name.clone(), file));
            if chosen == Some(&plan.name) {
                (runnable.profiles, runnable.options) = (engine.shapes(), engine.options.clone());
                runnable.plan = intact.map(|_| path);
            }
        }
        if member.kind() == Kind::Dec && !member.is_reference() && chosen.is_none() {
            self.changed_plans.push(built.names.plan(member, "sm_*"));
        }
        self.stale_graphs.extend(is_stale.then_some(name));
        self.models.extend(graph.map(|_| (member, runnable)));
    }

    pub fn checks(&self) -> Vec<Check> {
        let none_of = |test: Test, names: &[String], what: &str| {
            let problem = || format!("missing, or not what {what}: {}", names.join(", "));
            test.id().count(names.len()).on_failure(problem)
        };
        vec![
            none_of(
                Test::PlansIntact,
                &self.changed_plans,
                "their manifests say was built",
            ),
            none_of(
                Test::GraphsIntact,
                &self.stale_graphs,
                "the manifests say the plans were built from",
            ),
        ]
    }
}
