//! How the process ends on an interrupt, and on a crash inside a native library.

use crate::backend::stage::Stage;
use crate::files;
use anyhow::Result;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

const CRASHES: [(c_int, &str); 5] = [
    (SIGSEGV, "a segmentation fault"),
    (SIGBUS, "a bus error"),
    (SIGILL, "an illegal instruction"),
    (SIGFPE, "an arithmetic fault"),
    (SIGABRT, "an abort"),
];
const COULD_NOT_RUN: c_int = 2;
/// How long a crashed thread lets another remove temporary files, which a damaged heap may block.
const CLEAN_UP_SECONDS: u32 = 5;

static CRASHED: AtomicBool = AtomicBool::new(false);

/// The builder can spend minutes in one step, so an interrupt does not wait for it: temporary files
/// go, and the process ends as the signal asks. Finished files are whole either way.
pub fn install() -> Result<()> {
    // `nohup` sets a signal to be ignored, and a handler would undo that.
    let hang_up = Some(SIGHUP).filter(|&signal| replace_action(signal, None) != libc::SIG_IGN);
    let mut interrupts =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    std::thread::spawn(move || {
        if let Some(signal) = interrupts.forever().next() {
            let _no_new_files = files::remove_unfinished();
            if CRASHED.load(Ordering::SeqCst) {
                signal_hook::low_level::exit(COULD_NOT_RUN);
            }
            log::warn!("interrupted; unfinished files were removed");
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    CRASHES
        .into_iter()
        .for_each(|(signal, _)| _ = replace_action(signal, Some(report_crash)));
    Ok(())
}

/// Returns the earlier action. With no handler it only asks.
fn replace_action(signal: c_int, handler: Option<extern "C" fn(c_int)>) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and the one handler given is safe in a signal.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        new.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as libc::sighandler_t);
        // The thread's own stack may be what overflowed.
        new.sa_flags = libc::SA_ONSTACK;
        libc::sigaction(
            signal,
            if handler.is_some() {
                &new
            } else {
                std::ptr::null()
            },
            &mut old,
        );
        old.sa_sigaction
    }
}

/// It may neither allocate nor lock.
extern "C" fn report_crash(signal: c_int) {
    let kind = CRASHES
        .iter()
        .find(|(known, _)| *known == signal)
        .map_or("a signal", |(_, kind)| kind);
    let (culprit, doing) = Stage::current()
        .map_or(("engine-build", "no native call was under way"), |stage| {
            (stage.library, stage.doing)
        });
    let is_first = !CRASHED.swap(true, Ordering::SeqCst);
    // SAFETY: these calls are safe in a signal handler, and each string is passed with its length.
    unsafe {
        for part in [
            "\nerror: ",
            culprit,
            " crashed with ",
            kind,
            " while ",
            doing,
            "\n",
        ]
        .into_iter()
        .filter(|_| is_first)
        {
            libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len());
        }
        libc::kill(libc::getpid(), SIGTERM);
        (0..CLEAN_UP_SECONDS).for_each(|_| _ = libc::sleep(1));
        libc::_exit(COULD_NOT_RUN)
    }
}
