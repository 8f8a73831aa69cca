//! Audio that waits on disk to be judged.

use crate::files::Spool;
use crate::limiter::Ceiling;
use anyhow::Result;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

/// A temporary file, which lasts as long as any audio in it.
#[derive(Clone)]
pub struct Store(Rc<RefCell<Spool>>);

#[derive(Clone)]
pub struct Stored {
    store: Store,
    samples: Range<usize>,
}

impl Store {
    pub fn new() -> Result<Self> {
        Ok(Self(Rc::new(RefCell::new(Spool::new(1)?))))
    }

    pub fn keep(&self, audio: &[f32]) -> Result<Stored> {
        let mut spool = self.0.borrow_mut();
        let start = spool.rows();
        spool.append(audio)?;
        Ok(Stored {
            store: self.clone(),
            samples: start..start + audio.len(),
        })
    }
}

impl Stored {
    pub fn read(&self) -> Result<Vec<f32>> {
        self.store.0.borrow().read(self.samples.clone())
    }
}

/// What a limiter made of one call's raw audio. Both hold a batch of interleaved signals.
pub struct Emitted {
    pub case: String,
    /// Where the call starts in its case.
    pub first_frame: usize,
    pub frames: usize,
    pub channels: usize,
    pub raw: Stored,
    pub pcm: Stored,
}

/// Calls of a limiter that was given this ceiling at run time.
pub struct AtCeiling {
    pub ceiling: Ceiling,
    pub calls: Vec<Emitted>,
}
