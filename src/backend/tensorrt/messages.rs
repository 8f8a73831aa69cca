//! TensorRT's log, which is where it gives reasons and figures.

use crate::backend::stage::Stage;
use anyhow::{Result, bail};
use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

const ERROR: i32 = 1;
const WARNING: i32 = 2;
const INFO: i32 = 3;

#[derive(Default)]
pub struct Messages {
    pub errors: Vec<String>,
    /// Everything else, the verbose log included. Only a build keeps these.
    pub notes: Vec<String>,
}

thread_local! {
    /// The errors of the call that this thread is in. TensorRT's runtime logs on its caller's thread.
    static CALL: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// The log of the build that is running. The builder logs from threads of its own.
static BUILD: Mutex<Option<Messages>> = Mutex::new(None);

fn build_log() -> MutexGuard<'static, Option<Messages>> {
    BUILD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// `message` must be a C string.
pub(super) unsafe extern "C" fn receive(severity: i32, message: *const c_char) {
    // SAFETY: the caller's contract.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    let message = message.trim();
    let level = match severity {
        // The parser says this of every int64 input, and the runner binds each as it is declared.
        WARNING if message.ends_with("has Int64 binding.") => log::Level::Debug,
        WARNING => log::Level::Info,
        ..=INFO => log::Level::Debug,
        _ => log::Level::Trace,
    };
    log::log!(level, "TensorRT: {message}");
    let keep = |call: &RefCell<Option<Vec<String>>>| {
        let mut call = call.borrow_mut();
        let errors = call.as_mut()?;
        errors.extend((severity <= ERROR).then(|| message.to_owned()));
        Some(())
    };
    // A thread that is ending has no `CALL` any more.
    if !matches!(CALL.try_with(keep), Ok(Some(())))
        && let Some(log) = &mut *build_log()
    {
        match severity {
            ..=ERROR => log.errors.push(message.to_owned()),
            _ => log.notes.push(message.to_owned()),
        }
    }
}

/// Runs the builder, and returns what it logged. Its threads cannot be told apart, so builds take
/// turns. Engines go on running meanwhile.
pub fn during_build<T>(stage: &'static Stage, build: impl FnOnce() -> T) -> (T, Messages) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    *build_log() = Some(Messages::default());
    let result = stage.run(build);
    (result, build_log().take().unwrap_or_default())
}

/// Makes a call of the runtime, and returns the errors that it logged. It takes no lock.
pub fn during<T>(stage: &'static Stage, call: impl FnOnce() -> T) -> (T, Messages) {
    let outer = CALL.replace(Some(Vec::new()));
    let result = stage.run(call);
    let errors = CALL.replace(outer).unwrap_or_default();
    let notes = Vec::new();
    (result, Messages { errors, notes })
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
        let is_parsed = |error: &str| error.starts_with("cannot parse");
        let mut errors: Vec<&str> = self.errors.iter().map(String::as_str).collect();
        if errors.iter().any(|error| is_parsed(error)) {
            errors.retain(|error| is_parsed(error));
        }
        errors.truncate(3);
        match errors.join("; ") {
            reason if reason.is_empty() => "it gave no reason (-v shows its log)".into(),
            reason => reason,
        }
    }
}
