//! Turns a panic into a message, for dependencies that panic on bad input and as a last resort.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local!(static CATCHING: Cell<bool> = const { Cell::new(false) });

pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static QUIET_WHILE_CATCHING: Once = Once::new();
    QUIET_WHILE_CATCHING.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CATCHING.get() {
                log::debug!("{info}")
            } else {
                usual(info)
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        text.or(payload.downcast_ref::<&str>().copied())
            .unwrap_or("no message")
            .to_owned()
    })
}
