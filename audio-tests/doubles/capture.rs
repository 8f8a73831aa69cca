//! Stream capture, and the graphs that it makes.

use crate::machine::Work;
use crate::require;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub const GLOBAL_MODE: i32 = 0;

/// The captures in that mode that are under way.
pub static GLOBAL_CAPTURES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    pub static CAPTURING: Cell<bool> = const { Cell::new(false) };
    pub static MODE: Cell<i32> = const { Cell::new(GLOBAL_MODE) };
    pub static IN_DESTRUCTOR: Cell<bool> = const { Cell::new(false) };
}

pub fn forbid_in_capture() {
    require(!CAPTURING.get(), "a call that capture forbids");
    let is_clear = MODE.get() != GLOBAL_MODE || GLOBAL_CAPTURES.load(Ordering::SeqCst) == 0;
    require(is_clear, "a call that spoils another thread's capture");
}

#[derive(Clone)]
pub enum Node {
    Work(Work),
    Wait(usize),
    Record(usize),
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub objects: Vec<Arc<UserObject>>,
}

pub struct Capture {
    pub id: usize,
    pub mode: i32,
    pub is_spoilt: bool,
    pub graph: Box<Graph>,
}

pub struct UserObject {
    pub value: usize,
    pub destroy: unsafe extern "C" fn(usize),
}

impl Drop for UserObject {
    fn drop(&mut self) {
        IN_DESTRUCTOR.set(true);
        unsafe { (self.destroy)(self.value) };
        IN_DESTRUCTOR.set(false);
    }
}
