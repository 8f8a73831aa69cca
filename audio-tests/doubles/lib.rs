//! Test doubles of the CUDA driver and of the TensorRT shim, in one library that is loaded in place
//! of both. **Nothing here is a GPU.** An engine is its graph, in ONNX Runtime on the CPU.
//!
//! Streams run late: work is queued, and done in a seeded order only when a wait forces it. The
//! process aborts, naming the rule, when its caller breaks one of these from NVIDIA's manuals:
//!
//! | Rule | Where NVIDIA states it |
//! |---|---|
//! | Work on different streams has no order unless an event or a host wait gives it one | CUDA Programming Guide, "Asynchronous Concurrent Execution" |
//! | Memory is not used after it is freed, or freed while work may use it | Driver API, "Memory Management" |
//! | The host leaves a copy's memory alone until the copy is known to be done | Driver API, "API synchronization behavior" |
//! | A capturing thread neither waits, allocates nor frees, and the default stream is never captured | Programming Guide, "Prohibited and Unhandled Operations"; `cuThreadExchangeStreamCaptureMode` |
//! | A call needs its objects' context to be the thread's current one | Driver API, "Context Management" |
//! | A shape is enqueued once before it is captured, and a graph is replayed only while its context is unchanged | TensorRT Best Practices, "CUDA Graphs" |
//! | A thread in the usual mode neither waits, allocates nor frees while another captures in that mode | `cuThreadExchangeStreamCaptureMode` |
//! | A capture waits only for events of its own, or for external ones, and holds no graph's launch | Programming Guide, "Cross-stream Dependencies and Events" |
//! | A user object's destructor makes no CUDA call | `cuUserObjectCreate` |
//! | An execution context goes before its kernels and its engine, and after its work | TensorRT Developer Guide, "Object Lifetimes" |
//!
//! They also fail as NVIDIA says: after error 700 every call gives that error (`cuda.h`), and a wait
//! for the whole device spoils any capture that is under way (NVIDIA/TensorRT issue 2888).
//!
//! `DOUBLES_LOSE_ONCE=FILE` loses the GPU at the first launch that finds that file, and removes it.
//! `DOUBLES_SEED` seeds the order. `DOUBLES_IGNORE_WAIT=FILE:LINE` ignores the wait that a line of
//! the caller makes.

#![allow(
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks,
    missing_docs,
    non_snake_case,
    unsafe_op_in_unsafe_fn,
    reason = "each export has the name and the contract of the function that it stands for"
)]

mod capture;
mod controls;
mod driver;
mod machine;
mod memory;
mod shim;

/// Ends the process, since a panic cannot cross into the caller.
fn broken(rule: impl std::fmt::Display) -> ! {
    eprintln!("broken rule: {rule}");
    std::process::abort()
}

fn require(holds: bool, rule: &str) {
    if !holds {
        broken(rule);
    }
}
