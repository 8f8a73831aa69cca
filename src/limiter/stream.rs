//! The host limiter on a signal that arrives in pieces, in constant memory and with the same
//! result.

use super::host::Limiter;
use super::{BLOCK, LimiterParams};
use std::ops::Range;

pub struct StreamLimiter {
    limiter: Limiter,
    channels: usize,
    margin: usize,
    buffer: Vec<f32>,
    /// The frames at the start of `buffer` that have been handed out.
    done: usize,
}

/// A stretch of the signal with enough around it to limit it.
pub struct Part<'a> {
    stream: &'a StreamLimiter,
    frames: Range<usize>,
}

impl StreamLimiter {
    pub fn new(params: &LimiterParams, channels: usize) -> Self {
        Self {
            limiter: Limiter::new(params, channels),
            channels,
            margin: params.margin(),
            buffer: Vec::new(),
            done: 0,
        }
    }

    /// Takes the next piece, and returns whatever is now ready.
    pub fn process(&mut self, piece: &[f32]) -> Part<'_> {
        self.advance(Some(piece))
    }

    /// Ends the signal, and returns the rest of it.
    pub fn flush(&mut self) -> Part<'_> {
        self.advance(None)
    }

    /// The most frames that it ever holds back.
    pub fn latency(&self) -> usize {
        self.margin + BLOCK - 1
    }

    /// Starts a new signal.
    pub fn reset(&mut self) {
        self.buffer.clear();
        self.done = 0;
    }

    fn advance(&mut self, piece: Option<&[f32]>) -> Part<'_> {
        let forgotten = self.done.saturating_sub(self.margin);
        self.buffer.drain(..forgotten * self.channels);
        self.buffer.extend_from_slice(piece.unwrap_or_default());
        let (start, held) = (self.done - forgotten, self.buffer.len() / self.channels);
        self.done = if piece.is_some() {
            (held.saturating_sub(self.margin) / BLOCK * BLOCK).max(start)
        } else {
            held
        };
        Part {
            frames: start..self.done,
            stream: self,
        }
    }
}

impl Part<'_> {
    pub fn input(&self) -> &[f32] {
        &self.stream.buffer
            [self.frames.start * self.stream.channels..self.frames.end * self.stream.channels]
    }

    /// Replaces `out` with the limited samples.
    pub fn limit<T: Copy + Default>(&self, out: &mut Vec<T>, convert: impl Fn(f32) -> T + Copy) {
        out.resize(self.input().len(), T::default());
        self.stream
            .limiter
            .limit_part(&self.stream.buffer, self.frames.clone(), out, convert);
    }

    /// The gain at the centre of each of its blocks.
    pub fn gains(&self) -> Vec<f32> {
        self.stream.limiter.block_gains(&self.stream.buffer)
            [1 + self.frames.start / BLOCK..=self.frames.end.div_ceil(BLOCK)]
            .into()
    }
}
