//! What a test can read and set.
//!
//! | Number | Meaning |
//! |---|---|
//! | `allocations`, `blocks`, `engines` | Objects made so far, memory that is held now, and plans loaded so far |
//! | `waits`, `host copies`, `enqueues`, `replays`, `captures` | Calls so far |
//! | `compilations` | First enqueues of a shape that its context's kernels did not have |
//! | `device bytes` | The device memory that is held now |
//! | `overlaps` | Launches that need not wait for a pending copy to or from the host |
//! | `fail in` | Set to N, the Nth call from now fails |
//! | `lose in` | Set to N, the Nth call from now loses the GPU |
//! | `calls when lost` | Calls that have failed for that reason |
//! | `spoil captures` | Set to N, another thread waits for the device during the next N captures |
//! | `idle kernels` | Set, kernels do nothing and report no error |
//! | `no capture` | Set, no engine can be captured |
//! | `meeting` | Set to N, the next N launches return only once all of them are under way |
//! | `settle` | Setting it finishes all work that is queued |
//! | `instant` | Set, no work is done at all |

use crate::machine::machine;
use crate::require;
use std::ffi::{CStr, c_char};
use std::time::{Duration, Instant};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doubles_get(name: *const c_char) -> i64 {
    match CStr::from_ptr(name).to_str().unwrap() {
        "blocks" => machine().memory.blocks() as i64,
        "device bytes" => machine().memory.device_bytes() as i64,
        name => *machine().number(name),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doubles_set(name: *const c_char, value: i64) {
    let mut machine = machine();
    match CStr::from_ptr(name).to_str().unwrap() {
        "settle" => machine.settle(),
        name => *machine.number(name) = value,
    }
}

pub fn meet() {
    let started = Instant::now();
    *machine().number("meeting") -= 1;
    while *machine().number("meeting") > 0 {
        let is_patient = started.elapsed() < Duration::from_secs(60);
        require(is_patient, "a launch keeps another thread from launching");
        std::thread::sleep(Duration::from_millis(1));
    }
}
