//! The back end that runs graphs in ONNX Runtime, on the CPU.

use super::host::Compute;
use super::native::Native;
use super::runnable::{Backend, Notes, Runnable, Sizing};
use super::runner::{Binding, Interface, Loaded, dims_from};
use super::tensor::with_array;
use super::tensorrt::Targets;
use super::{Tensor, stage};
use crate::cancel::Cancel;
use crate::files::ScratchDir;
use crate::onnx::{DataType, Node};
use crate::passes::cpu_form;
use anyhow::{Context, Result, anyhow, bail};
use ndarray::ArrayD;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::builder::SessionBuilder;
use ort::session::{RunOptions, Session, SessionInputValue};
use ort::value::{
    DynValue, Outlet, PrimitiveTensorElementType, TensorElementType, TensorRef, ValueType,
};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// In bytes. ONNX Runtime keeps a call's memory for the next, which is too much after such a call.
const LARGE_INPUT: usize = 1 << 24;

pub struct Cpu {
    native: Native,
    notes: Notes,
    fallback_reason: Option<String>,
}

impl Cpu {
    pub fn new(native: &Native) -> Self {
        Self {
            native: native.clone(),
            notes: Notes::default(),
            fallback_reason: None,
        }
    }

    pub(super) fn because_of(mut self, reason: &anyhow::Error) -> Self {
        self.fallback_reason = Some(format!("{reason:#}"));
        self
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "ONNX Runtime on the CPU".into()
    }

    fn versions(&self) -> Result<BTreeMap<String, String>> {
        Ok([("onnxruntime".into(), version(&self.native)?)].into())
    }

    fn check_runs(&self, _: &Targets) -> Result<()> {
        Ok(())
    }

    fn load(&self, model: &Runnable, _: Sizing) -> Result<Arc<dyn Loaded>> {
        let source = model
            .graph
            .as_ref()
            .context("it is a plan, which needs a GPU to run")?;
        let (mut graph, scratch) = (source.load()?, ScratchDir::new()?);
        let changes = cpu_form::apply(&mut graph)?;
        changes.iter().for_each(|change| self.notes.add(change));
        let path = source.file_holding(&graph, changes.is_empty(), &scratch)?;
        // ONNX Runtime's threads add to one place at once, and lose some of the sums.
        let races = |node: &Node| {
            node.is("ScatterND") && node.text("reduction").is_some_and(|it| it != b"none")
        };
        let threads = match graph.all_nodes().any(races) {
            true => 1,
            false => std::thread::available_parallelism().map_or(1, usize::from),
        };
        drop(graph);
        Ok(Arc::new(Graph::open(&self.native, &path, threads)?))
    }

    fn graph_backend(&self) -> Option<&dyn Backend> {
        None
    }

    fn take_notes(&self) -> Vec<String> {
        self.notes.take()
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }
}

struct Graph {
    /// Each call uses every core, so its runners lose little by taking turns.
    session: Mutex<Session>,
    interface: Interface,
}

/// Loads ONNX Runtime once, setting it up first if need be.
fn environment(native: &Native) -> Result<Environment> {
    static LOADED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*loaded {
        return Ok(environment.clone());
    }
    let library = native.onnx_runtime()?;
    let builder = stage::ONNX_RUNTIME_LOAD
        .run(|| ort::init_from(&library))
        .map_err(|error| anyhow!("cannot load {}: {error}", library.display()))?;
    let logger = Arc::new(|_: LogLevel, _: &str, _: &str, _: &str, message: &str| {
        log::debug!("ONNX Runtime: {message}")
    });
    let environment = builder
        .with_telemetry(false)
        .with_logger(logger)
        .build()
        .map_err(plain)?;
    environment.set_log_level(LogLevel::Warning);
    Ok(loaded.insert(environment).clone())
}

/// The version of the library, which this loads.
pub fn version(native: &Native) -> Result<String> {
    environment(native)?;
    let name = crate::files::name_of(&native.onnx_runtime()?.canonicalize()?);
    Ok(name
        .split_once(".so.")
        .map_or("unknown", |(_, version)| version)
        .into())
}

fn plain(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}", error.to_string().trim())
}

fn configure(builder: SessionBuilder, threads: usize) -> Result<SessionBuilder> {
    let builder = builder.with_intra_threads(threads).map_err(plain)?;
    // The checks run between calls, and need the cores that idle workers would spin on.
    let builder = builder
        .with_config_entry("session.force_spinning_stop", "1")
        .map_err(plain)?;
    // A plan of buffers per input shape would grow with every new length.
    let builder = builder.with_memory_pattern(false).map_err(plain)?;
    // Fusing DequantizeLinear into MatMul adds about -45 dB of error that the graph does not have.
    builder.with_quant_qdq(false).map_err(plain)
}

impl Graph {
    fn open(native: &Native, graph: &Path, threads: usize) -> Result<Self> {
        let builder = Session::builder(&environment(native)?).map_err(plain)?;
        let mut builder = configure(builder, threads)?;
        let session = stage::ONNX_RUNTIME_OPEN
            .run(|| builder.commit_from_file(graph))
            .map_err(plain)?;
        let bindings = |outlets: &[Outlet]| outlets.iter().map(binding).collect::<Result<Vec<_>>>();
        let (inputs, outputs) = (bindings(session.inputs())?, bindings(session.outputs())?);
        Ok(Self {
            interface: Interface::new(inputs, outputs, Vec::new())?,
            session: Mutex::new(session),
        })
    }
}

fn binding(outlet: &Outlet) -> Result<Binding> {
    let name = outlet.name();
    let ValueType::Tensor { ty, shape, .. } = outlet.dtype() else {
        bail!("{name:?} is not a tensor")
    };
    let data_type = match ty {
        TensorElementType::Float32 => DataType::F32,
        TensorElementType::Float16 => DataType::F16,
        TensorElementType::Float64 => DataType::F64,
        TensorElementType::Int16 => DataType::I16,
        TensorElementType::Int32 => DataType::I32,
        TensorElementType::Int64 => DataType::I64,
        TensorElementType::Bool => DataType::BOOL,
        other => {
            bail!("{name:?} has the type {other}, which is not supported for an input or output")
        }
    };
    Ok(Binding {
        name: name.into(),
        data_type,
        dims: dims_from(shape),
    })
}

fn extract(value: &DynValue, data_type: DataType) -> Result<Tensor> {
    fn array<T: PrimitiveTensorElementType + Clone>(value: &DynValue) -> Result<ArrayD<T>> {
        let (shape, values) = value.try_extract_tensor::<T>().map_err(plain)?;
        Ok(ArrayD::from_shape_vec(
            shape.iter().map(|&size| size as usize).collect::<Vec<_>>(),
            values.to_vec(),
        )?)
    }
    match data_type {
        DataType::F16 => array(value).map(Tensor::F16),
        DataType::F64 => array(value).map(Tensor::F64),
        DataType::I16 => array(value).map(Tensor::I16),
        DataType::I32 => array(value).map(Tensor::I32),
        DataType::I64 => array(value).map(Tensor::I64),
        DataType::BOOL => array(value).map(Tensor::Bool),
        _ => array(value).map(Tensor::F32),
    }
}

impl Compute for Graph {
    fn interface(&self) -> &Interface {
        &self.interface
    }

    fn compute(
        &self,
        _: usize,
        inputs: &[Cow<Tensor>],
        cancel: &Cancel,
    ) -> Result<(Vec<Tensor>, Duration)> {
        let mut values: Vec<(&str, SessionInputValue)> = Vec::new();
        for (input, tensor) in self.interface.inputs.iter().zip(inputs) {
            let value = with_array!(&**tensor, array => {
                let flat = array.as_slice().context("tensors are row-major")?;
                TensorRef::from_array_view((array.shape(), flat)).map_err(plain)?.into()
            });
            values.push((&input.name, value));
        }
        let mut options = RunOptions::new().map_err(plain)?;
        if inputs.iter().any(|input| input.bytes().len() > LARGE_INPUT) {
            let gives_back = options.set("memory.enable_memory_arena_shrinkage", "cpu:0");
            gives_back.map_err(plain)?;
        }
        let options = Arc::new(options);
        let stopped = options.clone();
        let interrupt = Arc::new(move || drop(stopped.terminate()));
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let (session, started) = (&mut *session, Instant::now());
        let run = || session.run_with_options(values, &*options);
        let results = cancel.during(interrupt, || stage::ONNX_RUNTIME_RUN.run(run))?;
        let results = results.map_err(plain).context("ONNX Runtime failed")?;
        let duration = started.elapsed();
        let shapes = inputs.iter().map(|input| input.shape());
        log::debug!("ran {:?} in {duration:.2?}", Vec::from_iter(shapes));
        let outputs = self.interface.outputs.iter();
        let outputs =
            outputs.map(|output| extract(&results[output.name.as_str()], output.data_type));
        Ok((outputs.collect::<Result<_>>()?, duration))
    }
}
