//! What `verify` and `bench` find on disk: a pipeline's output folder, or loose graphs and plans.

use super::REPORT;
use super::manifest::Manifest;
use crate::executor::{Backend, Executor};
use crate::files::Stamp;
use crate::inspect::contract::Contract;
use crate::report::{Bound, Check, FileRecord, Report, Role, Run};
use crate::runtime::tensorrt::plan;
use crate::verify::{Pair, Subject};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// Each graph and its plan.
const TWINS: [[Role; 2]; 3] = [
    [Role::LimitedGraph, Role::LimitedPlan],
    [Role::NoclipGraph, Role::NoclipPlan],
    [Role::EncoderGraph, Role::EncoderPlan],
];

/// A subject, the files that it consists of now, and checks on those.
pub struct Found {
    pub subject: Subject,
    pub files: Vec<FileRecord>,
    pub checks: Vec<Check>,
    pub recipe_inputs: Vec<PathBuf>,
}

fn record(role: Role, shown: String, path: &Path) -> Result<FileRecord> {
    let Stamp { sha256, bytes, .. } = Stamp::of(path, &Manifest::known_stamps(path))?;
    Ok(FileRecord { role, path: shown, sha256, bytes })
}

/// Each run that the folder's report lists, with its plans where `executor` has a GPU. If they were
/// built for another GPU, `executor` falls back to the CPU unless `backend` forbids that.
pub fn in_folder(folder: &Path, executor: &mut Executor, backend: Backend) -> Result<Vec<Found>> {
    ensure!(folder.is_dir(), "{} is not a folder; give an output folder, or --limited and --noclip", folder.display());
    let report = Report::load(&folder.join(REPORT))
        .with_context(|| format!("{} is not the output folder of a finished run", folder.display()))?;
    let plans = report.runs.iter().flat_map(|run| &run.files).filter(|file| is_plan_role(file.role));
    let mut engines = plans.filter_map(|file| Manifest::load(&folder.join(&file.path)).ok()?.engine);
    if let Some(gpu) = executor.gpu.filter(|gpu| engines.any(|engine| !engine.targets.0.contains(&gpu.sm))) {
        ensure!(
            backend == Backend::Auto,
            "the plans in {} were not built for {} (SM {})",
            folder.display(),
            gpu.name,
            gpu.sm
        );
        executor.gpu = None;
    }
    report.runs.iter().map(|run| from_run(folder, run, executor.gpu.is_some())).collect()
}

fn is_plan_role(role: Role) -> bool {
    TWINS.iter().any(|twins| twins[1] == role)
}

fn from_run(folder: &Path, run: &Run, use_plans: bool) -> Result<Found> {
    let (mut files, mut changed_plans) = (Vec::new(), Vec::new());
    for old in &run.files {
        let now = match old.role {
            Role::DecoderSource | Role::EncoderSource => Ok(old.clone()),
            _ => record(old.role, old.path.clone(), &folder.join(&old.path)),
        };
        let is_changed_plan = is_plan_role(old.role) && !now.as_ref().is_ok_and(|now| now.sha256 == old.sha256);
        changed_plans.extend(is_changed_plan.then(|| old.path.clone()));
        // A report that replaces the folder's own must not vouch for a changed plan.
        files.push(if is_changed_plan { old.clone() } else { now? });
    }
    let path = |role| run.file(role).map(|file| folder.join(&file.path));
    // The CPU runs a graph in place of its plan, and every tail is cut from one.
    let is_stale = |graph: &&FileRecord| {
        let plan = TWINS.iter().find(|twins| twins[0] == graph.role).and_then(|twins| path(twins[1]));
        let built_from = |plan: PathBuf| Some(Manifest::load(&plan).ok()?.engine?.graph.stamp.sha256);
        plan.is_some_and(|plan| built_from(plan).as_ref() != Some(&graph.sha256))
    };
    let stale_graphs: Vec<String> = files.iter().filter(is_stale).map(|graph| graph.path.clone()).collect();
    let none_of = |id: &str, names: &[String], problem: &str| {
        Check::new(id, names.len() as f64, Bound::AtMost(0.0), "changed")
            .on_failure(|| format!("{problem}: {}", names.join(", ")))
    };
    let checks = vec![
        none_of("files.plans-intact", &changed_plans, "missing or changed since they were built"),
        none_of("files.graphs-intact", &stale_graphs, "not what their plans' manifests say the plans were built from"),
    ];
    let runnable = |graph, plan| path(plan).filter(|_| use_plans && changed_plans.is_empty()).or(path(graph));
    let decoders = runnable(Role::LimitedGraph, Role::LimitedPlan).zip(runnable(Role::NoclipGraph, Role::NoclipPlan));
    let graphs = path(Role::LimitedGraph).zip(path(Role::NoclipGraph)).map(Into::into);
    let subject = Subject {
        name: run.name.clone(),
        decoders: decoders.map(|(limited, noclip)| Pair {
            limited,
            noclip,
            graphs,
            float32: None,
            exact: None,
            contract: Contract::default(),
        }),
        encoder: runnable(Role::EncoderGraph, Role::EncoderPlan),
        encoder_graph: path(Role::EncoderGraph),
        params: run.limiter,
        rounding: run.rounding,
        codec: run.codec,
    };
    Ok(Found { subject, files, checks, recipe_inputs: run.recipe_inputs.clone() })
}

/// A graph itself, or a plan's as its manifest names it.
pub fn graph_of(path: &Path) -> Result<Option<PathBuf>> {
    Ok(if plan::is_plan(path)? { Manifest::graph_of(path) } else { Some(path.into()) })
}

pub fn pair(limited: &Path, noclip: &Path) -> Result<Pair> {
    Ok(Pair {
        limited: limited.into(),
        noclip: noclip.into(),
        graphs: graph_of(limited)?.zip(graph_of(noclip)?).map(Into::into),
        float32: None,
        exact: None,
        contract: Contract::default(),
    })
}

pub fn loose(subject: Subject) -> Result<Found> {
    let paths =
        subject.decoders.iter().flat_map(|pair| [&pair.limited, &pair.noclip]).chain(&subject.encoder).zip(TWINS);
    let files =
        paths.map(|(path, roles)| record(roles[usize::from(plan::is_plan(path)?)], path.display().to_string(), path));
    Ok(Found { files: files.collect::<Result<_>>()?, subject, checks: Vec::new(), recipe_inputs: Vec::new() })
}
