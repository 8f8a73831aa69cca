//! Chooses the back end.

use super::engines::Engines;
use super::native::Native;
use super::tensorrt::{Targets, TensorRt, plan};
use super::{Backend, Cpu, driver};
use crate::remedy::Remedy;
use anyhow::Result;
use std::path::Path;

/// What runs the models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendChoice {
    /// TensorRT where there is a GPU for it, and otherwise the CPU.
    #[default]
    Auto,
    /// The ONNX graphs, in ONNX Runtime.
    Cpu,
    /// The engines on the GPU, or else an error.
    TensorRt,
}

/// What the user has said about running models.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    pub native: Native,
    pub choice: BackendChoice,
    /// Enqueue every call, without capturing a CUDA graph.
    pub no_cuda_graph: bool,
}

impl Runtime {
    pub fn backend(&self) -> Result<Box<dyn Backend>> {
        self.backend_for(None)
    }

    /// With the TensorRT that built `file`, if that is a plan.
    pub fn backend_for(&self, file: Option<&Path>) -> Result<Box<dyn Backend>> {
        let cpu = Cpu::new(&self.native);
        let gpu = match (self.choice, driver::find(self.native.device)) {
            (BackendChoice::Cpu, _) => return Ok(Box::new(cpu)),
            (_, Ok(gpu)) => gpu,
            // Whoever names a GPU does not want the CPU in its place.
            (_, Err(reason)) if self.native.device.is_some() => return Err(reason),
            (BackendChoice::Auto, Err(reason)) => return Ok(Box::new(cpu.because_of(&reason))),
            (_, Err(reason)) => {
                anyhow::bail!(Remedy::UseCpu.cures(format!("TensorRT needs a GPU: {reason}")))
            }
        };
        let tensorrt = TensorRt::load_for(&self.native, file.and_then(plan::origin_of))?;
        if let Err(reason) = tensorrt.release.check_serves(gpu.sm) {
            return self.fall_back(reason.context(gpu.name.clone()));
        }
        let engines = Engines::new(tensorrt, gpu, &self.native, !self.no_cuda_graph)?;
        Ok(Box::new(engines))
    }

    /// Whether plans for these targets are for the GPU that it would use.
    pub fn is_among(&self, targets: &Targets) -> bool {
        self.choice != BackendChoice::Cpu
            && driver::find(self.native.device).is_ok_and(|gpu| targets.0.contains(&gpu.sm))
    }

    /// `backend` if it runs plans for all these targets, and otherwise the CPU where that is
    /// allowed.
    pub fn running<'t>(
        &self,
        backend: Box<dyn Backend>,
        targets: impl IntoIterator<Item = &'t Targets>,
    ) -> Result<Box<dyn Backend>> {
        match targets
            .into_iter()
            .try_for_each(|targets| backend.check_runs(targets))
        {
            Ok(()) => Ok(backend),
            Err(reason) => self.fall_back(reason),
        }
    }

    fn fall_back(&self, reason: anyhow::Error) -> Result<Box<dyn Backend>> {
        if self.choice != BackendChoice::Auto || self.native.device.is_some() {
            return Err(reason);
        }
        log::warn!("using the CPU: {reason:#}");
        Ok(Box::new(Cpu::new(&self.native).because_of(&reason)))
    }
}
