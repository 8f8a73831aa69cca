//! The back end that runs TensorRT engines on a GPU.

use super::driver::Gpu;
use super::gpu::LoadedPlan;
use super::native::{self, Native};
use super::profile::Profile;
use super::runnable::{Backend, Notes, Runnable, Sizing};
use super::tensorrt::{Targets, TensorRt, plan};
use super::{Cpu, Loaded, lost};
use crate::files::{self, AtomicFile, ScratchDir};
use crate::passes::lower;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub struct Engines {
    tensorrt: &'static TensorRt,
    gpu: &'static Gpu,
    cuda_graphs: bool,
    cpu: Cpu,
    notes: Notes,
    /// Holds the timing cache of the temporary engines, so that twins pick the same kernels.
    timings: ScratchDir,
}

impl Engines {
    pub fn new(
        tensorrt: &'static TensorRt,
        gpu: &'static Gpu,
        native: &Native,
        cuda_graphs: bool,
    ) -> Result<Self> {
        Ok(Self {
            tensorrt,
            gpu,
            cuda_graphs,
            cpu: Cpu::new(native),
            notes: Notes::default(),
            timings: ScratchDir::new()?,
        })
    }

    fn targets(&self) -> Targets {
        Targets(vec![self.gpu.sm])
    }

    fn load_plan(&self, path: &Path, kernel_cache: &Path) -> Result<Arc<dyn Loaded>> {
        let bytes = files::map(&files::open(path)?)?;
        let origin = plan::check(&bytes, self.tensorrt.version)?;
        let engine = LoadedPlan::load(
            self.tensorrt,
            self.gpu,
            &bytes,
            kernel_cache,
            self.cuda_graphs,
        );
        let engine = engine.with_context(|| format!("it is a plan from {origin}"))?;
        Ok(Arc::new(engine))
    }

    fn build_temporary(&self, model: &Runnable, sizing: Sizing) -> Result<Arc<dyn Loaded>> {
        let source = model.graph.as_ref();
        let source = source.context("there is no graph and no plan")?;
        let (mut graph, scratch) = (source.load()?, ScratchDir::new()?);
        let is_unchanged = lower::apply(&mut graph)?.removed.is_empty();
        if !is_unchanged {
            self.notes.add("operators were lowered for TensorRT");
        }
        let graph_path = source.file_holding(&graph, is_unchanged, &scratch)?;
        let profiles = if model.profiles.is_empty() {
            sizing.profiles(&graph.graph)?
        } else {
            model.profiles.clone()
        };

        log::info!("building a temporary engine");
        let plan_path = scratch.path().join("model.trt");
        let timings = self.timings.path().join("timing.cache");
        let (plan, _current) = (AtomicFile::create(&plan_path)?, self.gpu.enter()?);
        self.tensorrt.build(
            &graph_path,
            &Profile::for_builder(&profiles, &graph.graph),
            &self.targets(),
            &model.options,
            Some(&timings),
            &plan,
        )?;
        plan.commit()?;
        self.load_plan(
            &plan_path,
            &native::cache()?.join("kernels").join(graph.fingerprint()),
        )
    }
}

impl Backend for Engines {
    fn name(&self) -> String {
        format!("TensorRT on {}", self.gpu.name)
    }

    fn versions(&self) -> Result<BTreeMap<String, String>> {
        Ok([
            ("gpu".into(), self.gpu.to_string()),
            ("tensorrt".into(), self.tensorrt.version.to_string()),
        ]
        .into())
    }

    fn check_runs(&self, targets: &Targets) -> Result<()> {
        ensure!(
            targets.0.contains(&self.gpu.sm),
            "plans for SM {:?} cannot run on {}",
            targets.0,
            self.gpu
        );
        Ok(())
    }

    fn load(&self, model: &Runnable, sizing: Sizing) -> Result<Arc<dyn Loaded>> {
        if let Some(caveat) = self.tensorrt.release.caveat(&self.targets()) {
            self.notes.add(&caveat);
        }
        lost::check()?;
        let loaded = match &model.plan {
            Some(plan) => self.load_plan(plan, &plan::compiled_kernels(plan)),
            None => self.build_temporary(model, sizing),
        };
        loaded.map_err(|error| self.gpu.diagnosed(error))
    }

    fn graph_backend(&self) -> Option<&dyn Backend> {
        Some(&self.cpu)
    }

    fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }
}
