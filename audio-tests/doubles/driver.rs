//! The part of `libcuda.so` that the runner uses.

use crate::capture::{
    CAPTURING, Capture, GLOBAL_CAPTURES, GLOBAL_MODE, Graph, MODE, Node, UserObject,
    forbid_in_capture,
};
use crate::machine::{
    CAPTURE_INVALIDATED, CONTEXTS, Event, GPUS, ILLEGAL_ADDRESS, Kind, Machine, Stream, Work,
    current_gpu, is_ignored_wait, machine,
};
use crate::memory::Access;
use crate::require;
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUdevice_attribute};
use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::Ordering;

const INVALID_VALUE: i32 = 1;
const NOT_READY: i32 = 600;
const EXTERNAL: u32 = 1;

/// A call that a test may make fail, in which case it does nothing.
fn call(work: impl FnOnce(&mut Machine)) -> i32 {
    let mut machine = machine();
    let failure = machine.failure();
    if failure.is_none() {
        work(&mut machine);
    }
    failure.unwrap_or(0)
}

/// The same for one that makes a new object.
unsafe fn create(out: *mut usize, make: impl FnOnce(&mut Machine) -> usize) -> i32 {
    call(|machine| {
        *machine.number("allocations") += 1;
        *out = make(machine);
    })
}

/// Defines exports that always succeed.
macro_rules! succeeding {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            $body
            0
        }
    )*};
}

/// Defines exports that give a status.
macro_rules! fallible {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> i32 $body
    )*};
}

succeeding! {
    fn cuInit(_flags: u32) {}
    fn cuDriverGetVersion(out: *mut i32) { *out = 13_000; }
    fn cuDeviceGetCount(out: *mut i32) { *out = GPUS as i32; }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { *out = ordinal; }
    fn cuDeviceGetName(out: *mut c_char, _room: i32, _device: i32) {
        let name = c"a test double, not a GPU";
        out.copy_from(name.as_ptr(), name.count_bytes() + 1);
    }
    fn cuDeviceGetAttribute(out: *mut i32, which: CUdevice_attribute, _device: i32) {
        let is_major = which == CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        *out = if is_major { 8 } else { 9 };
    }
    fn cuGetErrorString(_error: i32, out: *mut *const c_char) { *out = c"planted failure".as_ptr(); }
    fn cuDevicePrimaryCtxRetain(out: *mut usize, device: i32) { *out = device as usize + 1; }
    fn cuCtxPushCurrent_v2(context: usize) {
        CONTEXTS.with_borrow_mut(|stack| stack.push(context - 1));
    }
    fn cuCtxPopCurrent_v2(out: *mut usize) {
        *out = current_gpu() + 1;
        CONTEXTS.with_borrow_mut(Vec::pop);
    }
    fn cuCtxGetCurrent(out: *mut usize) {
        *out = CONTEXTS.with_borrow(|stack| stack.last().map_or(0, |gpu| gpu + 1));
    }
    fn cuMemFree_v2(address: usize) {
        forbid_in_capture();
        machine().memory.free(address, Some(current_gpu()));
    }
    fn cuMemFreeHost(address: usize) {
        forbid_in_capture();
        machine().memory.free(address, None);
    }
    fn cuStreamDestroy_v2(stream: usize) { machine().destroy_stream(stream); }
    fn cuEventDestroy_v2(event: usize) {
        let mut machine = machine();
        machine.event(event);
        machine.events.remove(&event);
    }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut i32) { *mode = MODE.replace(*mode); }
    fn cuStreamGetCaptureInfo_v2(
        stream: usize, status: *mut i32, id: *mut usize, graph: *mut *mut Graph, _nodes: usize, _count: usize
    ) {
        *status = 0;
        if let Some(capture) = &mut machine().stream(stream).capture {
            (*status, *id, *graph) = (1 + i32::from(capture.is_spoilt), capture.id, &raw mut *capture.graph);
        }
    }
    fn cuUserObjectCreate(
        out: *mut *const UserObject, value: usize, destroy: unsafe extern "C" fn(usize), _count: u32, _flags: u32
    ) {
        *out = Arc::into_raw(Arc::new(UserObject { value, destroy }));
    }
    fn cuGraphRetainUserObject(graph: &mut Graph, object: *const UserObject, _count: u32, _flags: u32) {
        Arc::increment_strong_count(object);
        graph.objects.push(Arc::from_raw(object));
    }
    fn cuUserObjectRelease(object: *const UserObject, _count: u32) { drop(Arc::from_raw(object)); }
    fn cuGraphDestroy(graph: *mut Graph) { drop(Box::from_raw(graph)); }
    fn cuGraphExecDestroy(graph: *mut Graph) { drop(Box::from_raw(graph)); }
}

fallible! {
    fn cuMemAlloc_v2(out: *mut usize, bytes: usize) {
        forbid_in_capture();
        create(out, |machine| machine.memory.allocate(bytes, Some(current_gpu())))
    }
    fn cuMemHostAlloc(out: *mut usize, bytes: usize, _flags: u32) {
        forbid_in_capture();
        current_gpu();
        create(out, |machine| machine.memory.allocate(bytes, None))
    }
    fn cuPointerGetAttribute(out: *mut i32, _which: i32, address: usize) {
        let gpu = machine().memory.holding(&(address..address + 1)).and_then(|block| block.gpu);
        gpu.map_or(INVALID_VALUE, |gpu| {
            *out = gpu as i32;
            0
        })
    }
    fn cuStreamCreate(out: *mut usize, flags: u32) {
        require(flags == 1, "a stream that blocks the default one, which is not modelled");
        create(out, |machine| {
            let (handle, mut stream) = (machine.new_handle(), Stream::default());
            stream.gpu = current_gpu();
            machine.streams.insert(handle, stream);
            handle
        })
    }
    fn cuEventCreate(out: *mut usize, _flags: u32) {
        create(out, |machine| {
            let (handle, gpu, clock) = (machine.new_handle(), current_gpu(), Default::default());
            machine.events.insert(handle, Event { gpu, clock, captured_in: None });
            handle
        })
    }
    fn cuEventRecord(event: usize, stream: usize) { call(|machine| machine.record(event, stream)) }
    fn cuEventRecordWithFlags(event: usize, stream: usize, flags: u32) {
        require(flags == EXTERNAL && CAPTURING.get(), "an external record outside a capture");
        call(|machine| machine.add(stream, Node::Record(event)))
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        let is_ignored = is_ignored_wait();
        call(|machine| match flags {
            _ if is_ignored => {}
            EXTERNAL => machine.add(stream, Node::Wait(event)),
            _ => machine.wait_for(stream, event),
        })
    }
    fn cuStreamQuery(_stream: usize) {
        forbid_in_capture();
        if machine().is_lost { ILLEGAL_ADDRESS } else { NOT_READY }
    }
    fn cuStreamSynchronize(stream: usize) {
        host_wait(|machine| machine.stream(stream).clock.clone())
    }
    fn cuEventSynchronize(event: usize) {
        host_wait(|machine| {
            let event = machine.event(event);
            require(event.captured_in.is_none(), "the host waits for a captured event");
            event.clock.clone()
        })
    }
    fn cuEventElapsedTime(out: *mut f32, _start: usize, end: usize) {
        let mut machine = machine();
        let clock = machine.event(end).clock.clone();
        *out = 1.0;
        if clock.0.into_iter().all(|stamp| machine.host.has(stamp)) { 0 } else { NOT_READY }
    }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        // Pageable memory cannot be guarded, so a change in it is found afterwards.
        let is_pageable = machine().memory.holding(&(from..from + bytes)).is_none();
        let queued = is_pageable.then(|| view(from, bytes).to_vec());
        copy(stream, vec![Access::new(to, bytes, true)], Some(Access::new(from, bytes, false)), move || {
            let is_same = queued.as_ref().is_none_or(|queued| queued == view(from, bytes));
            require(is_same, "host memory is touched while a copy is pending");
            view(to, bytes).copy_from_slice(view(from, bytes));
        })
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        let run = move || view(to, bytes).copy_from_slice(view(from, bytes));
        copy(stream, vec![Access::new(from, bytes, false)], Some(Access::new(to, bytes, true)), run)
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        copy_rows(stream, [(from, bytes), (to, bytes)], bytes, 1)
    }
    fn cuMemcpy3DAsync_v2(request: *const CUDA_MEMCPY3D, stream: usize) {
        let it = &*request;
        let ends = [(it.srcDevice as usize, it.srcPitch), (it.dstDevice as usize, it.dstPitch)];
        let fits = ends.iter().all(|&(_, pitch)| it.WidthInBytes <= pitch);
        require(fits && it.Depth == 1, "a copy whose rows are wider than their pitch");
        copy_rows(stream, ends, it.WidthInBytes, it.Height)
    }
    fn cuMemsetD8Async(to: usize, value: u8, bytes: usize, stream: usize) {
        copy(stream, vec![Access::new(to, bytes, true)], None, move || view(to, bytes).fill(value))
    }
    fn cuMemsetD32Async(to: usize, value: u32, count: usize, stream: usize) {
        let run = move || bytemuck::cast_slice_mut(view(to, 4 * count)).fill(value);
        copy(stream, vec![Access::new(to, 4 * count, true)], None, run)
    }
    fn cuStreamBeginCapture_v2(stream: usize, mode: i32) {
        require(stream != 0, "the default stream cannot be captured");
        call(|machine| {
            CAPTURING.set(true);
            GLOBAL_CAPTURES.fetch_add((mode == GLOBAL_MODE).into(), Ordering::SeqCst);
            *machine.number("captures") += 1;
            let is_spoilt = *machine.number("spoil captures") > 0;
            *machine.number("spoil captures") -= i64::from(is_spoilt);
            let (id, graph) = (machine.new_handle(), Box::default());
            machine.stream(stream).capture = Some(Capture { id, mode, is_spoilt, graph });
        })
    }
    fn cuStreamEndCapture(stream: usize, out: *mut *mut Graph) {
        require(CAPTURING.replace(false), "a capture is ended by another thread");
        let capture = machine().stream(stream).capture.take().unwrap();
        GLOBAL_CAPTURES.fetch_sub((capture.mode == GLOBAL_MODE).into(), Ordering::SeqCst);
        *out = if capture.is_spoilt { std::ptr::null_mut() } else { Box::into_raw(capture.graph) };
        if capture.is_spoilt { CAPTURE_INVALIDATED } else { 0 }
    }
    fn cuGraphInstantiateWithFlags(out: *mut usize, graph: &Graph, _flags: u64) {
        create(out, |_| Box::into_raw(Box::new(graph.clone())) as usize)
    }
    fn cuGraphLaunch(graph: &Graph, stream: usize) {
        require(!CAPTURING.get(), "a graph is launched in a capture");
        crate::controls::meet();
        call(|machine| {
            *machine.number("replays") += 1;
            for node in &graph.nodes {
                if !machine.is_lost {
                    machine.add(stream, node.clone());
                }
            }
        })
    }
}

/// A wait is where the failure of earlier work comes to light, so it waits even when it fails.
fn host_wait(until: impl FnOnce(&mut Machine) -> crate::memory::Clock) -> i32 {
    if is_ignored_wait() {
        return 0;
    }
    let mut machine = machine();
    let clock = until(&mut machine);
    machine.wait(&clock);
    machine.failure().unwrap_or(0)
}

pub fn view(address: usize, bytes: usize) -> &'static mut [u8] {
    unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) }
}

fn copy(
    stream: usize,
    on_device: Vec<Access>,
    on_host: Option<Access>,
    run: impl Fn() + Send + Sync + 'static,
) -> i32 {
    let work = Work {
        kind: Kind::Copy,
        on_device,
        on_host,
        on_queue: None,
        run: Arc::new(run),
    };
    call(|machine| machine.add(stream, Node::Work(work)))
}

/// Each end is an address and a pitch.
fn copy_rows(stream: usize, [from, to]: [(usize, usize); 2], width: usize, count: usize) -> i32 {
    let access =
        |(address, pitch), writes| Access::new(address, (count - 1) * pitch + width, writes);
    copy(
        stream,
        vec![access(from, false), access(to, true)],
        None,
        move || {
            for row in 0..count {
                view(to.0 + row * to.1, width).copy_from_slice(view(from.0 + row * from.1, width));
            }
        },
    )
}
