//! Streams that run late, and the order that events and waits give their work.

use crate::capture::{Capture, IN_DESTRUCTOR, Node, forbid_in_capture};
use crate::memory::{Access, Clock, Memory, Stamp};
use crate::{broken, require};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

pub const GPUS: usize = 2;

pub const OUT_OF_MEMORY: i32 = 2;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const CAPTURE_INVALIDATED: i32 = 901;

thread_local! {
    /// The stack of current contexts, each as its GPU's number.
    pub static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub fn current_gpu() -> usize {
    let current = CONTEXTS.with_borrow(|stack| stack.last().copied());
    current.unwrap_or_else(|| broken("a call with no current context"))
}

#[derive(Clone)]
pub struct Work {
    pub kind: Kind,
    pub on_device: Vec<Access>,
    pub on_host: Option<Access>,
    /// Runs whenever the work is queued, on the stream's turn `Stamp`.
    pub on_queue: Option<Arc<dyn Fn(Stamp) + Send + Sync>>,
    pub run: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kernels,
    Copy,
}

#[derive(Default)]
pub struct Stream {
    pub gpu: usize,
    /// What its next work follows.
    pub clock: Clock,
    pending: VecDeque<(Clock, Work)>,
    pub capture: Option<Capture>,
}

pub struct Event {
    pub gpu: usize,
    pub clock: Clock,
    /// The capture that holds its latest record.
    pub captured_in: Option<usize>,
}

pub struct Machine {
    pub is_lost: bool,
    pub memory: Memory,
    /// The first ones are each GPU's default stream.
    pub streams: BTreeMap<usize, Stream>,
    pub events: BTreeMap<usize, Event>,
    /// What the host has waited for, and what has really been done.
    pub host: Clock,
    done: Clock,
    /// Copies to and from the host that it has not waited for.
    host_copies: Vec<Stamp>,
    random: ChaCha8Rng,
    last_handle: usize,
    /// Counts of what has happened, and switches that tests set.
    pub numbers: BTreeMap<String, i64>,
}

pub fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
        let seed = std::env::var("DOUBLES_SEED").map_or(0, |seed| seed.parse().unwrap());
        let default_stream = |gpu| {
            (
                gpu,
                Stream {
                    gpu,
                    ..Stream::default()
                },
            )
        };
        Mutex::new(Machine {
            is_lost: false,
            memory: Memory::default(),
            streams: (0..GPUS).map(default_stream).collect(),
            events: BTreeMap::new(),
            host: Clock::default(),
            done: Clock::default(),
            host_copies: Vec::new(),
            random: ChaCha8Rng::seed_from_u64(seed),
            last_handle: 100,
            numbers: BTreeMap::new(),
        })
    });
    require(
        !IN_DESTRUCTOR.get(),
        "a call from a user object's destructor",
    );
    MACHINE.lock().unwrap()
}

/// Whether the caller's wait is the one that a test takes away.
pub fn is_ignored_wait() -> bool {
    static LINE: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("DOUBLES_IGNORE_WAIT").ok());
    LINE.as_ref().is_some_and(|line| {
        let callers = std::backtrace::Backtrace::force_capture().to_string();
        callers.contains(&format!("{line}:"))
    })
}

fn is_loss_due() -> bool {
    std::env::var_os("DOUBLES_LOSE_ONCE").is_some_and(|file| std::fs::remove_file(file).is_ok())
}

impl Machine {
    pub fn new_handle(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }

    pub fn number(&mut self, name: &str) -> &mut i64 {
        self.numbers.entry(name.into()).or_default()
    }

    /// The error of this call, if a test wants it or an earlier one to fail.
    pub fn failure(&mut self) -> Option<i32> {
        let [fails, loses] = ["fail in", "lose in"].map(|name| {
            *self.number(name) -= 1;
            *self.number(name) == 0
        });
        if loses {
            self.lose();
        }
        *self.number("calls when lost") += i64::from(self.is_lost);
        self.is_lost
            .then_some(ILLEGAL_ADDRESS)
            .or(fails.then_some(OUT_OF_MEMORY))
    }

    pub fn fails(&mut self) -> bool {
        self.failure().is_some()
    }

    /// Work that is queued never runs.
    pub fn lose(&mut self) {
        self.is_lost = true;
        for stream in self.streams.values_mut() {
            stream.pending.clear();
            self.done.join(&stream.clock);
        }
        self.host.join(&self.done);
        self.memory.settle(&self.host);
        self.guard();
    }

    pub fn is_spoilt(&mut self, stream: usize) -> bool {
        self.stream(stream)
            .capture
            .as_ref()
            .is_some_and(|it| it.is_spoilt)
    }

    pub fn record(&mut self, event: usize, stream: usize) {
        let stream = self.stream(stream);
        let (clock, capture) = (
            stream.clock.clone(),
            stream.capture.as_ref().map(|it| it.id),
        );
        let event = self.event(event);
        (event.clock, event.captured_in) = (clock, capture);
    }

    pub fn wait_for(&mut self, stream: usize, event: usize) {
        let event = self.event(event);
        let (clock, captured_in) = (event.clock.clone(), event.captured_in);
        let stream = self.stream(stream);
        let is_own = captured_in == stream.capture.as_ref().map(|it| it.id);
        require(is_own, "a wait across the edge of a capture");
        stream.clock.join(&clock);
    }

    /// Records a node in the stream's capture, or else does it.
    pub fn add(&mut self, stream: usize, node: Node) {
        match (&mut self.stream(stream).capture, node) {
            (Some(capture), node) => capture.graph.nodes.push(node),
            (None, Node::Work(work)) => self.queue(stream, work),
            (None, Node::Wait(event)) => self.wait_for(stream, event),
            (None, Node::Record(event)) => self.record(event, stream),
        }
    }

    /// The key of a stream of the current context. Zero is its default stream.
    pub fn stream_key(&self, handle: usize) -> usize {
        let key = if handle == 0 { current_gpu() } else { handle };
        let stream = self.streams.get(&key);
        let stream = stream.unwrap_or_else(|| broken("a use of a destroyed stream"));
        require(
            stream.gpu == current_gpu(),
            "a stream is used in the wrong context",
        );
        key
    }

    pub fn stream(&mut self, handle: usize) -> &mut Stream {
        let key = self.stream_key(handle);
        self.streams.get_mut(&key).unwrap()
    }

    pub fn event(&mut self, handle: usize) -> &mut Event {
        let event = self.events.get_mut(&handle);
        let event = event.unwrap_or_else(|| broken("a use of a destroyed event"));
        require(
            event.gpu == current_gpu(),
            "an event is used in the wrong context",
        );
        event
    }

    fn queue(&mut self, handle: usize, work: Work) {
        if work.kind == Kind::Kernels && is_loss_due() {
            return self.lose();
        }
        let key = self.stream_key(handle);
        let stream = self.streams.get_mut(&key).unwrap();
        stream.clock.join(&self.host);
        let before = stream.clock.clone();
        let place = stream.clock.0.entry(key).or_default();
        *place += 1;
        let stamp = (key, *place);
        stream.pending.push_back((before.clone(), work.clone()));
        let after = stream.clock.clone();
        for access in &work.on_device {
            self.memory.note(access, Some(current_gpu()), stamp, &after);
        }
        if let Some(access) = &work.on_host {
            self.memory.note(access, None, stamp, &after);
            self.host_copies.push(stamp);
            *self.number("host copies") += 1;
            self.guard();
        }
        if work.kind == Kind::Kernels && self.host_copies.iter().any(|&copy| !before.has(copy)) {
            *self.number("overlaps") += 1;
        }
        work.on_queue.iter().for_each(|on_queue| on_queue(stamp));
    }

    /// A benchmark has no time for that.
    fn guard(&mut self) {
        if *self.number("instant") == 0 {
            self.memory.guard_pinned();
        }
    }

    /// Does all that `clock` has, among whatever else happens to be ready.
    pub fn wait(&mut self, clock: &Clock) {
        forbid_in_capture();
        *self.number("waits") += 1;
        while clock
            .0
            .iter()
            .any(|(&stream, &place)| !self.done.has((stream, place)))
        {
            let is_ready = |(_, stream): &(&usize, &Stream)| {
                stream.pending.front().is_some_and(|(before, _)| {
                    before
                        .0
                        .iter()
                        .all(|(&stream, &place)| self.done.has((stream, place)))
                })
            };
            let ready = Vec::from_iter(self.streams.iter().filter(is_ready).map(|(&key, _)| key));
            let key = ready[self.random.random_range(0..ready.len())];
            let (_, work) = self
                .streams
                .get_mut(&key)
                .unwrap()
                .pending
                .pop_front()
                .unwrap();
            let is_idle = work.kind == Kind::Kernels && *self.number("idle kernels") != 0;
            if *self.number("instant") == 0 && !is_idle {
                work.on_host
                    .iter()
                    .for_each(|host| self.memory.open_pinned(host.bytes.start));
                (work.run)();
            }
            *self.done.0.entry(key).or_default() += 1;
        }
        self.host.join(clock);
        self.memory.settle(&self.host);
        self.host_copies.retain(|&copy| !self.host.has(copy));
        self.guard();
    }

    /// As a wait for every device would.
    pub fn settle(&mut self) {
        let mut all = self.done.clone();
        self.streams
            .values()
            .for_each(|stream| all.join(&stream.clock));
        self.wait(&all);
    }

    pub fn destroy_stream(&mut self, handle: usize) {
        // CUDA would finish the work by itself, so the stream stays until a wait does that.
        if self.stream(handle).pending.is_empty() {
            self.streams.remove(&handle);
        }
    }
}
