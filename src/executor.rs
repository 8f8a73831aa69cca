//! Opens a graph or a plan on the chosen backend.

use crate::files::{AtomicFile, ScratchDir};
use crate::onnx::{Graph, Model};
use crate::passes::{cpu_form, lower};
use crate::runtime::codec::MOST_LATENTS;
use crate::runtime::cpu::CpuRunner;
use crate::runtime::gpu::{self, Gpu};
use crate::runtime::native::Native;
use crate::runtime::profile::{Profile, Shapes};
use crate::runtime::tensorrt::{BuildOptions, Targets, TensorRt, plan};
use crate::runtime::{Runner, Tensors};
use anyhow::{Context, Result, bail, ensure};
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// TensorRT where there is a GPU for it, and otherwise the CPU
    #[default]
    Auto,
    /// The ONNX graphs in ONNX Runtime
    Cpu,
    /// The engines on the GPU, or else exit 2
    Tensorrt,
}

/// The shapes to build for, when a graph has to become an engine first.
#[derive(Clone, Copy)]
pub enum Sizing<'a> {
    /// The two usual profiles, for an input with this many steps per latent.
    Latents { steps: usize, window: usize },
    /// Two profiles, for an input of any number of frames up to these.
    Frames { narrow: usize, wide: usize },
    /// One profile that spans these inputs.
    Inputs(&'a [&'a Tensors]),
}

impl Sizing<'_> {
    pub fn profiles(self, graph: &Graph) -> Result<Vec<Profile>> {
        let lengths = match self {
            Self::Latents { steps, window } => [steps, window * steps, MOST_LATENTS * steps],
            Self::Frames { narrow, wide } => [1, narrow, wide],
            Self::Inputs(sets) => return Ok(vec![Profile::spanning(graph, sets)]),
        };
        let [least, narrow, wide] = lengths.map(|length| Shapes::at_length(graph, length as u64));
        let narrow = Profile { min: least?, opt: narrow?, max: Shapes::default() };
        Ok(vec![Profile { max: narrow.opt.clone(), ..narrow.clone() }, Profile { max: wide?, ..narrow }])
    }
}

/// A graph or plan on disk, or a graph in memory.
pub enum Loadable {
    File(PathBuf),
    Model(Box<Model>),
}

impl Loadable {
    pub fn open(self, executor: &Executor, sizing: Sizing) -> Result<Box<dyn Runner>> {
        match self {
            Self::File(path) => executor.open(&path, sizing),
            Self::Model(model) => executor.open_model(*model, sizing),
        }
    }
}

pub struct Executor {
    pub native: Native,
    /// None on the CPU.
    pub gpu: Option<&'static Gpu>,
    pub cuda_graphs: bool,
    /// For temporary engines, which must be built as the plans are.
    pub options: BuildOptions,
    /// How what ran differs from what was given.
    notes: RefCell<Vec<String>>,
    /// Holds the timing cache of the temporary engines, so that twins pick the same kernels.
    timings: OnceCell<ScratchDir>,
}

impl Executor {
    pub fn cpu(native: &Native) -> Self {
        Self {
            native: native.clone(),
            gpu: None,
            cuda_graphs: true,
            options: BuildOptions::default(),
            notes: RefCell::default(),
            timings: OnceCell::new(),
        }
    }

    pub fn new(native: &Native, backend: Backend) -> Result<Self> {
        let gpu = match (backend, gpu::find()) {
            (Backend::Cpu, _) | (Backend::Auto, Err(_)) => return Ok(Self::cpu(native)),
            (_, Err(reason)) => {
                bail!("--backend tensorrt needs a GPU: {reason}. --backend cpu runs the graphs in ONNX Runtime instead")
            }
            (_, Ok(gpu)) => gpu,
        };
        if let Err(problem) = TensorRt::load(native)?.release.check_serves(gpu.sm) {
            ensure!(backend == Backend::Auto, problem);
            log::warn!("using the CPU: {problem}");
            return Ok(Self::cpu(native));
        }
        Ok(Self { gpu: Some(gpu), ..Self::cpu(native) })
    }

    /// What runs the models, in words.
    pub fn name(&self) -> String {
        self.gpu.map_or("ONNX Runtime on the CPU".into(), |gpu| format!("TensorRT on {}", gpu.name))
    }

    pub fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }

    /// Tells a plan from a graph by its content.
    pub fn open(&self, path: &Path, sizing: Sizing) -> Result<Box<dyn Runner>> {
        if plan::is_plan(path)? {
            return self.open_plan(path);
        }
        self.open_graph(Model::load(path)?, Some(path), sizing)
            .with_context(|| format!("cannot run {}", path.display()))
    }

    pub fn open_model(&self, model: Model, sizing: Sizing) -> Result<Box<dyn Runner>> {
        self.open_graph(model, None, sizing)
    }

    fn open_plan(&self, path: &Path) -> Result<Box<dyn Runner>> {
        ensure!(
            self.gpu.is_some() || gpu::find().is_err(),
            "{} is a plan, which the CPU backend cannot run",
            path.display()
        );
        Ok(Box::new(gpu::open(
            TensorRt::load(&self.native)?,
            path,
            &crate::files::with_suffix(path, ".kernels"),
            self.cuda_graphs,
        )?))
    }

    /// `saved` is a file that holds `model` as it is.
    fn open_graph(&self, mut model: Model, saved: Option<&Path>, sizing: Sizing) -> Result<Box<dyn Runner>> {
        let changes = match self.gpu {
            None => cpu_form::apply(&mut model)?,
            Some(_) if model.graph.node.iter().any(lower::can_lower) => {
                lower::apply(&mut model).map(|_| vec!["custom operators were lowered for TensorRT"])?
            }
            Some(_) => Vec::new(),
        };
        let mut notes = self.notes.borrow_mut();
        for &change in &changes {
            if !notes.iter().any(|note| note == change) {
                notes.push(change.into());
            }
        }
        // Runtimes refuse a side file that a link leads out of the model's folder.
        let saved = saved.filter(|_| changes.is_empty() && !model.source_paths().skip(1).any(Path::is_symlink));
        let scratch = ScratchDir::new()?;
        let graph_path = saved.map_or(scratch.path().join("model.onnx"), Path::to_path_buf);
        if saved.is_none() {
            model.save(&graph_path)?;
        }
        let Some(gpu) = self.gpu else {
            drop(model);
            return Ok(Box::new(CpuRunner::open(&self.native, &graph_path)?));
        };
        let (tensorrt, plan_path) = (TensorRt::load(&self.native)?, scratch.path().join("model.trt"));
        let plan = AtomicFile::create(&plan_path)?;
        log::info!("building a temporary engine");
        tensorrt.build(
            &graph_path,
            &sizing.profiles(&model.graph)?,
            &Targets(vec![gpu.sm]),
            &self.options,
            Some(&self.timing_cache()?),
            &plan,
        )?;
        plan.commit()?;
        self.open_plan(&plan_path)
    }

    fn timing_cache(&self) -> Result<PathBuf> {
        let folder = match self.timings.get() {
            Some(folder) => folder,
            None => ScratchDir::new().map(|folder| self.timings.get_or_init(|| folder))?,
        };
        Ok(folder.path().join("timing.cache"))
    }
}
