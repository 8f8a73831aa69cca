//! TensorRT's log, which is where it gives reasons and figures.

use crate::backend::stage::Stage;
use anyhow::{Result, bail};
use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

const ERROR: i32 = 1;
const WARNING: i32 = 2;

#[derive(Default)]
pub struct Messages {
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

static RECEIVED: Mutex<Messages> = Mutex::new(Messages {
    errors: Vec::new(),
    notes: Vec::new(),
});

fn received() -> MutexGuard<'static, Messages> {
    RECEIVED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// `message` must be a C string.
pub(super) unsafe extern "C" fn receive(severity: i32, message: *const c_char) {
    // SAFETY: the caller's contract.
    let message = unsafe { CStr::from_ptr(message) }
        .to_string_lossy()
        .trim()
        .to_owned();
    log::log!(
        if severity == WARNING {
            log::Level::Info
        } else {
            log::Level::Debug
        },
        "TensorRT: {message}"
    );
    if severity <= ERROR {
        received().errors.push(message)
    } else {
        received().notes.push(message)
    }
}

/// Makes a call, and returns what was logged during it. The log is one for the process, so calls
/// take turns.
pub fn during<T>(stage: &'static Stage, call: impl FnOnce() -> T) -> (T, Messages) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    *received() = Messages::default();
    let result = stage.run(call);
    (result, std::mem::take(&mut *received()))
}

/// Fails if the call returns false or logs an error: some calls report a failure only in the log.
pub fn checked(stage: &'static Stage, what: &str, call: impl FnOnce() -> bool) -> Result<()> {
    match during(stage, call) {
        (true, messages) if messages.errors.is_empty() => Ok(()),
        (_, messages) => bail!("TensorRT failed at {what}: {}", messages.reason()),
    }
}

impl Messages {
    pub fn reason(&self) -> String {
        // The parser's own account names the node; its raw log repeats that at length.
        let parsed: Vec<&String> = self
            .errors
            .iter()
            .filter(|error| error.starts_with("cannot parse"))
            .collect();
        let errors = if parsed.is_empty() {
            self.errors.iter().collect()
        } else {
            parsed
        };
        match errors
            .into_iter()
            .take(3)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("; ")
        {
            reason if reason.is_empty() => "it gave no reason (-v shows its log)".into(),
            reason => reason,
        }
    }
}
