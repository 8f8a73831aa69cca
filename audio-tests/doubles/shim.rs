//! The functions of `shim.cpp`, and those by which TensorRT gives its version.
//!
//! A plan is TensorRT-RTX's header, the length of the profiles as JSON, those, and the graph.

use crate::capture::{CAPTURING, Node, forbid_in_capture};
use crate::driver::view;
use crate::machine::{Kind, Work, current_gpu, machine};
use crate::memory::{Access, Stamp};
use crate::require;
use ort::session::{Session, SessionInputValue};
use ort::value::{Outlet, Tensor, TensorElementType, ValueType};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, LazyLock, Mutex};

#[path = "../../src/backend/tensorrt/abi.rs"]
#[allow(dead_code)]
mod abi;
use abi::{Binding, Build, Shape, WriteFn};

const VERSION: [u8; 4] = [1, 7, 1, 0];
const HEADER: usize = 32;

/// For each profile and input, the least, the usual and the largest shape.
type Profiles = Vec<BTreeMap<String, [Vec<i64>; 3]>>;
type Shapes = Vec<Vec<i64>>;

struct Slot {
    name: CString,
    data_type: TensorElementType,
    dims: Vec<i64>,
}

pub struct Engine {
    gpu: usize,
    session: Mutex<Session>,
    /// The inputs, and then the outputs.
    slots: Vec<Slot>,
    inputs: usize,
    profiles: Profiles,
    /// The outputs' shapes for those of the inputs.
    known_shapes: Mutex<BTreeMap<Shapes, Shapes>>,
}

pub struct Kernels {
    engine: Arc<Engine>,
    /// The shapes that they have been compiled for.
    shapes: Mutex<BTreeSet<Shapes>>,
}

pub struct Context {
    engine: Arc<Engine>,
    kernels: Arc<Kernels>,
    profile: usize,
    scratch: (usize, usize),
    shapes: Shapes,
    addresses: Vec<usize>,
    is_warm: bool,
    /// Shared with its queued and captured work.
    status: Arc<Mutex<Status>>,
}

#[derive(Default)]
struct Status {
    changes: usize,
    last_work: Option<Stamp>,
}

fn shape_of(sizes: &[i64]) -> Shape {
    Shape::new(sizes.iter().map(|&size| size as u64)).unwrap()
}

fn bytes_of(slot: &Slot, shape: &[i64]) -> usize {
    let size = if slot.data_type == TensorElementType::Int64 {
        8
    } else {
        4
    };
    size * shape.iter().product::<i64>() as usize
}

impl Engine {
    fn check_context(&self) {
        require(
            self.gpu == current_gpu(),
            "an engine is used in the wrong context",
        );
    }

    /// Each output's shape and bytes.
    fn run(
        &self,
        shapes: &[Vec<i64>],
        bytes: impl Fn(usize) -> Vec<u8>,
    ) -> Vec<(Vec<i64>, Vec<u8>)> {
        macro_rules! typed {
            ($slot:expr, $type:ident => $body:expr) => {
                match $slot.data_type {
                    TensorElementType::Float32 => {
                        type $type = f32;
                        $body
                    }
                    TensorElementType::Int32 => {
                        type $type = i32;
                        $body
                    }
                    TensorElementType::Int64 => {
                        type $type = i64;
                        $body
                    }
                    other => crate::broken(format!("the doubles lack {other}")),
                }
            };
        }
        let input = |(at, slot): (usize, &Slot)| {
            let value: SessionInputValue = typed!(slot, T => {
                let values = bytemuck::pod_collect_to_vec::<u8, T>(&bytes(at));
                let shape = Vec::from_iter(shapes[at].iter().map(|&size| size as usize));
                Tensor::from_array((shape, values)).unwrap().into()
            });
            (slot.name.to_str().unwrap().to_owned(), value)
        };
        let inputs = Vec::from_iter(self.slots[..self.inputs].iter().enumerate().map(input));
        let mut session = self.session.lock().unwrap();
        let results = session.run(inputs).unwrap();
        let output = |slot: &Slot| {
            let value = &results[slot.name.to_str().unwrap()];
            typed!(slot, T => {
                let (shape, values) = value.try_extract_tensor::<T>().unwrap();
                (shape.to_vec(), bytemuck::cast_slice(values).to_vec())
            })
        };
        self.slots[self.inputs..].iter().map(output).collect()
    }

    fn shape(&self, inputs: &Shapes, slot: usize) -> Vec<i64> {
        let Some(output) = slot.checked_sub(self.inputs) else {
            return inputs[slot].clone();
        };
        let zeros = |at: usize| vec![0; bytes_of(&self.slots[at], inputs[at].as_slice())];
        let measure = || {
            self.run(inputs, zeros)
                .into_iter()
                .map(|(shape, _)| shape)
                .collect()
        };
        let mut known = self.known_shapes.lock().unwrap();
        known.entry(inputs.clone()).or_insert_with(measure)[output].clone()
    }

    /// Ten times the inputs.
    fn scratch_bytes(&self, inputs: &[Vec<i64>]) -> usize {
        let each = self.slots.iter().zip(inputs);
        10 * each
            .map(|(slot, shape)| bytes_of(slot, shape))
            .sum::<usize>()
    }
}

impl Context {
    /// False if it is the call that a test wants to fail.
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        self.retire();
        self.is_warm = false;
        let fails = machine().fails();
        if !fails {
            change(self);
        }
        !fails
    }

    fn retire(&self) {
        self.engine.check_context();
        forbid_in_capture();
        let machine = machine();
        let mut status = self.status.lock().unwrap();
        let is_idle = status.last_work.is_none_or(|work| machine.host.has(work));
        require(
            is_idle,
            "a context is changed or destroyed while its work may be running",
        );
        status.changes += 1;
    }

    fn work(&self) -> Work {
        let (engine, addresses) = (self.engine.clone(), self.addresses.clone());
        let shapes =
            Vec::from_iter((0..addresses.len()).map(|slot| engine.shape(&self.shapes, slot)));
        let sizes = Vec::from_iter(
            engine
                .slots
                .iter()
                .zip(&shapes)
                .map(|(slot, shape)| bytes_of(slot, shape)),
        );
        let has_scratch = self.scratch.1 >= engine.scratch_bytes(&self.shapes);
        require(has_scratch, "an enqueue with too little scratch");
        let access = |slot| Access::new(addresses[slot], sizes[slot], slot >= engine.inputs);
        let scratch = Access::new(self.scratch.0, self.scratch.1, true);
        let on_device = (0..sizes.len()).map(access).chain([scratch]).collect();
        let (status, changes) = (self.status.clone(), self.status.lock().unwrap().changes);
        let on_queue = move |stamp| {
            let mut status = status.lock().unwrap();
            require(
                status.changes == changes,
                "a graph is replayed after its context changed",
            );
            status.last_work = Some(stamp);
        };
        let run = move || {
            let outputs = engine.run(&shapes, |at| view(addresses[at], sizes[at]).to_vec());
            for (slot, (_, bytes)) in (engine.inputs..).zip(outputs) {
                view(addresses[slot], sizes[slot]).copy_from_slice(&bytes);
            }
        };
        Work {
            kind: Kind::Kernels,
            on_device,
            on_host: None,
            on_queue: Some(Arc::new(on_queue)),
            run: Arc::new(run),
        }
    }
}

/// Null if it is the call that a test wants to fail.
fn created<T>(object: impl FnOnce() -> T) -> *mut T {
    forbid_in_capture();
    *machine().number("allocations") += 1;
    let fails = machine().fails();
    match fails {
        true => std::ptr::null_mut(),
        false => Box::into_raw(Box::new(object())),
    }
}

fn load(plan: &[u8]) -> Arc<Engine> {
    static RUNTIME: LazyLock<Mutex<ort::environment::Environment>> = LazyLock::new(|| {
        let builder = ort::init_from(std::env::var("ORT_DYLIB_PATH").unwrap()).unwrap();
        Mutex::new(builder.with_telemetry(false).build().unwrap())
    });
    let length = u32::from_le_bytes(plan[HEADER - 4..HEADER].try_into().unwrap());
    let (profiles, graph) = plan[HEADER..].split_at(length as usize);
    let builder = Session::builder(&RUNTIME.lock().unwrap()).unwrap();
    let session = builder
        .with_intra_threads(1)
        .unwrap()
        .commit_from_memory(graph)
        .unwrap();
    let slot = |outlet: &Outlet| match outlet.dtype() {
        ValueType::Tensor { ty, shape, .. } => Slot {
            name: CString::new(outlet.name()).unwrap(),
            data_type: *ty,
            dims: shape.to_vec(),
        },
        other => crate::broken(format!("the doubles lack {other}")),
    };
    *machine().number("engines") += 1;
    Arc::new(Engine {
        gpu: current_gpu(),
        slots: session
            .inputs()
            .iter()
            .chain(session.outputs())
            .map(slot)
            .collect(),
        inputs: session.inputs().len(),
        session: Mutex::new(session),
        profiles: serde_json::from_slice(profiles).unwrap(),
        known_shapes: Mutex::default(),
    })
}

macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? $body
    )*};
}

exports! {
    fn getInferLibMajorVersion() -> i32 { VERSION[0].into() }
    fn getInferLibMinorVersion() -> i32 { VERSION[1].into() }
    fn getInferLibPatchVersion() -> i32 { VERSION[2].into() }
    fn getInferLibBuildVersion() -> i32 { VERSION[3].into() }
    fn eb_start(_log: *const c_void) -> i32 { 10_701 }
    fn eb_register_plugins(_path: *const c_char) -> bool { false }
    fn eb_build(request: &Build) -> bool {
        let mut profiles = Profiles::from_iter((0..request.profile_count.max(1)).map(|_| BTreeMap::new()));
        for range in std::slice::from_raw_parts(request.ranges, request.range_count) {
            let name = CStr::from_ptr(range.input).to_str().unwrap().to_owned();
            let bounds = range.bounds.map(|bound| bound.sizes().unwrap().to_vec());
            profiles[range.profile as usize].insert(name, bounds);
        }
        let profiles = serde_json::to_vec(&profiles).unwrap();
        let graph = std::fs::read(CStr::from_ptr(request.onnx_path).to_str().unwrap()).unwrap();
        let length = (profiles.len() as u32).to_le_bytes();
        let plan = [&b"vtrt"[..], &[0; 20], &VERSION, &length, &profiles, &graph].concat();
        (request.write)(request.plan_sink, plan.as_ptr(), plan.len())
    }
    fn eb_load_engine(plan: *const u8, size: usize) -> *mut Arc<Engine> {
        created(|| load(std::slice::from_raw_parts(plan, size)))
    }
    fn eb_kernels(engine: &Arc<Engine>, saved: *const u8, size: usize) -> *mut Arc<Kernels> {
        engine.check_context();
        let shapes = serde_json::from_slice(std::slice::from_raw_parts(saved, size));
        created(|| Arc::new(Kernels { engine: engine.clone(), shapes: shapes.unwrap_or_default() }))
    }
    fn eb_context(engine: &Arc<Engine>, kernels: &Arc<Kernels>) -> *mut Context {
        engine.check_context();
        created(|| Context {
            engine: engine.clone(),
            kernels: kernels.clone(),
            profile: 0,
            scratch: (0, 0),
            shapes: engine.slots[..engine.inputs].iter().map(|slot| slot.dims.clone()).collect(),
            addresses: vec![0; engine.slots.len()],
            is_warm: false,
            status: Arc::default(),
        })
    }
    fn eb_save_kernels(kernels: &Arc<Kernels>, write: WriteFn, sink: *mut c_void) -> bool {
        kernels.engine.check_context();
        let saved = serde_json::to_vec(&kernels.shapes).unwrap();
        write(sink, saved.as_ptr(), saved.len())
    }
    fn eb_free_engine(engine: *mut Arc<Engine>) {
        let engine = Box::from_raw(engine);
        engine.check_context();
        require(Arc::strong_count(&engine) == 1, "an engine is destroyed while it is in use");
    }
    fn eb_free_kernels(kernels: *mut Arc<Kernels>) {
        let kernels = Box::from_raw(kernels);
        kernels.engine.check_context();
        require(Arc::strong_count(&kernels) == 1, "kernels are destroyed before their contexts");
    }
    fn eb_free_context(context: Box<Context>) { context.retire(); }
    fn eb_binding(engine: &Arc<Engine>, at: i32, out: &mut Binding) -> bool {
        let Some(slot) = engine.slots.get(at as usize) else { return false };
        let data_type = match slot.data_type {
            TensorElementType::Int32 => 3,
            TensorElementType::Int64 => 8,
            _ => 0,
        };
        *out = Binding {
            name: slot.name.as_ptr(),
            data_type,
            is_input: (at as usize) < engine.inputs,
            is_plain_device_buffer: true,
            shape: shape_of(&slot.dims),
        };
        true
    }
    fn eb_profile_count(engine: &Arc<Engine>) -> i32 { engine.profiles.len() as i32 }
    fn eb_profile_shape(engine: &Arc<Engine>, slot: i32, profile: i32, bound: i32) -> Shape {
        let Slot { name, dims, .. } = &engine.slots[slot as usize];
        let bounds = engine.profiles[profile as usize].get(name.to_str().unwrap());
        shape_of(bounds.map_or(dims, |bounds| &bounds[bound as usize]))
    }
    fn eb_scratch_bytes(engine: &Arc<Engine>, profile: i32) -> i64 {
        let largest = |slot| eb_profile_shape(engine, slot as i32, profile, 2).sizes().unwrap().to_vec();
        engine.scratch_bytes(&Vec::from_iter((0..engine.inputs).map(largest))) as i64
    }
    fn eb_scratch_for_shapes(context: &Context) -> usize { context.engine.scratch_bytes(&context.shapes) }
    fn eb_select_profile(context: &mut Context, profile: i32, stream: usize) -> bool {
        machine().stream(stream);
        context.change(|context| {
            context.profile = profile as usize;
            context.addresses.fill(0);
        })
    }
    fn eb_set_scratch(context: &mut Context, address: usize, bytes: i64) {
        context.retire();
        (context.scratch, context.is_warm) = ((address, bytes as usize), false);
    }
    fn eb_set_shape(context: &mut Context, slot: i32, shape: &Shape) -> bool {
        let [least, most] = [0, 2].map(|bound| eb_profile_shape(&context.engine, slot, context.profile as i32, bound));
        let [least, shape, most] = [&least, shape, &most].map(|shape| shape.sizes().unwrap());
        let fits = (0..shape.len()).all(|axis| (least[axis]..=most[axis]).contains(&shape[axis]));
        fits && context.change(|context| context.shapes[slot as usize] = shape.to_vec())
    }
    fn eb_shape(context: &Context, slot: i32) -> Shape {
        shape_of(&context.engine.shape(&context.shapes, slot as usize))
    }
    fn eb_set_address(context: &mut Context, slot: i32, address: usize) -> bool {
        context.change(|context| context.addresses[slot as usize] = address)
    }
    fn eb_can_capture(_context: &Context, _stream: usize) -> bool { *machine().number("no capture") == 0 }
    fn eb_enqueue(context: &mut Context, stream: usize) -> bool {
        context.engine.check_context();
        require(context.is_warm || !CAPTURING.get(), "the first enqueue of a shape is captured");
        crate::controls::meet();
        let (work, mut machine) = (context.work(), machine());
        *machine.number("enqueues") += 1;
        if machine.fails() || machine.is_spoilt(stream) {
            return false;
        }
        let is_new = context.kernels.shapes.lock().unwrap().insert(context.shapes.clone());
        *machine.number("compilations") += i64::from(is_new);
        machine.add(stream, Node::Work(work));
        context.is_warm = true;
        true
    }
    fn eb_enqueue_profiled(
        context: &mut Context,
        stream: usize,
        report: unsafe extern "C" fn(*mut c_void, *const c_char, f32),
        sink: *mut c_void
    ) -> bool {
        report(sink, c"the whole graph".as_ptr(), 1.0);
        eb_enqueue(context, stream)
    }
}
