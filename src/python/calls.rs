//! How the library is called from Python: without the GIL, until Ctrl-C, and never after a fork.

use super::keywords::respelt;
use crate::api::options::{advice, by_name};
use crate::backend::lost;
use crate::given::Job;
use crate::{Cancel, Open, panics, progress};
use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pyo3::create_exception!(
    engine_build,
    Error,
    PyRuntimeError,
    "A model cannot be built, opened or run."
);

pyo3::create_exception!(
    engine_build,
    DeviceLost,
    Error,
    "CUDA runs nothing more in this process, which must be started again."
);

/// How often a long call looks for a signal.
const PATIENCE: Duration = Duration::from_millis(50);

/// The process that made the first call.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Native threads only queue their lines, since one that waited for the GIL could hang an exit.
struct Lines(Mutex<Vec<(Level, String)>>);

static LINES: Lines = Lines(Mutex::new(Vec::new()));

impl Log for Lines {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
            && metadata.target() != progress::STATUS
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            locked(&self.0).push((record.level(), record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_forked() -> bool {
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

/// Something that holds native threads or GPU memory. A forked child has neither, and so must not
/// wait for them as it drops its copy.
pub struct Native<T>(Option<Mutex<T>>);

impl<T> Native<T> {
    pub fn new(value: T) -> Self {
        Self(Some(Mutex::new(value)))
    }

    /// Another thread may hold it for long, so the GIL must be released.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        locked(self.0.as_ref().expect("only dropping takes it"))
    }
}

impl<T> Drop for Native<T> {
    fn drop(&mut self) {
        if is_forked() {
            std::mem::forget(self.0.take());
        }
    }
}

/// Returns the package's logger.
fn enter(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    if is_forked() {
        return Err(Error::new_err(
            "this process was forked after engine_build was used, and ONNX Runtime and CUDA do not survive that; start it with multiprocessing's \"spawn\" or \"forkserver\"",
        ));
    }
    let logger = py
        .import("logging")?
        .call_method1("getLogger", ("engine_build",))?;
    _ = log::set_logger(&LINES);
    log::set_max_level(match logger.call_method0("getEffectiveLevel")?.extract()? {
        ..=10 => LevelFilter::Debug,
        11..=20 => LevelFilter::Info,
        _ => LevelFilter::Warn,
    });
    Ok(logger)
}

fn forward_lines(logger: &Bound<PyAny>) -> PyResult<()> {
    let lines = std::mem::take(&mut *locked(&LINES.0));
    let number = |level: Level| 50 - 10 * level as u8;
    lines
        .into_iter()
        .try_for_each(|(level, line)| logger.call_method1("log", (number(level), line)).map(drop))
}

/// With the advice that the keywords of `J` can follow.
pub fn raised<J: Job>(error: impl Into<anyhow::Error>) -> PyErr {
    let error = error.into();
    let message = respelt(&advice::explained(&error, &by_name::offered::<J>()));
    match (error.downcast_ref(), error.downcast_ref::<std::io::Error>()) {
        (Some(crate::Error::DeviceLost(_)), _) => DeviceLost::new_err(message),
        _ if error.is::<lost::DeviceLost>() => DeviceLost::new_err(message),
        (Some(crate::Error::Io { kind, .. }), _) => std::io::Error::new(*kind, message).into(),
        (_, Some(cause)) => std::io::Error::new(cause.kind(), message).into(),
        (Some(crate::Error::Input(_)) | None, _) => PyValueError::new_err(message),
        (Some(_), _) => Error::new_err(message),
    }
}

impl From<crate::Error> for PyErr {
    fn from(error: crate::Error) -> Self {
        raised::<Open>(error)
    }
}

pub fn without_panic<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    panics::catch(work).unwrap_or_else(|message| {
        Err(Error::new_err(format!(
            "internal error, please report it: {message}"
        )))
    })
}

/// For work that is soon over, or that must stay on the caller's thread.
pub fn briefly<T: Send>(py: Python, work: impl Send + FnOnce() -> PyResult<T>) -> PyResult<T> {
    let logger = enter(py)?;
    let outcome = py.detach(|| without_panic(work));
    forward_lines(&logger).and(outcome)
}

/// The work runs on another thread, so that this one can run Python's signal handlers. If one
/// raises, the work is cancelled, and is over before the exception goes on.
pub fn until_interrupted<T: Send>(
    py: Python,
    work: impl Send + FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let (logger, cancel, (sender, receiver)) = (enter(py)?, &Cancel::new(), channel());
    let receiver = Mutex::new(receiver);
    std::thread::scope(|scope| {
        // As much stack as a main thread has, for the builder.
        std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn_scoped(scope, move || {
                cancel.govern_this_thread();
                _ = sender.send(without_panic(work));
            })?;
        loop {
            let received = py.detach(|| locked(&receiver).recv_timeout(PATIENCE));
            let attended = py.check_signals().and_then(|()| forward_lines(&logger));
            match (received, attended) {
                (Err(RecvTimeoutError::Timeout), Ok(())) => {}
                (Err(_), Ok(())) => {
                    return Err(Error::new_err("internal error: the call's thread ended"));
                }
                (Ok(outcome), Ok(())) => return outcome,
                (_, Err(interruption)) => {
                    cancel.cancel();
                    _ = py.detach(|| locked(&receiver).recv());
                    return Err(interruption);
                }
            }
        }
    })
}
