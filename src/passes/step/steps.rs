//! What a caller must know to run a step graph. The graph and its manifest both hold it.

use super::stepper::Stepper;
use crate::onnx::{Graph, Node};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const MARK: &str = "engine-build steps ";
/// In periods. Every formula for a length holds from here on.
const FAR: i64 = 1 << 12;

/// Lengths are in latents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    /// Every step is a multiple of this.
    pub period: usize,
    /// The shortest first step. Padding that copies the start of a signal needs all that it copies.
    pub first: usize,
    pub longest: usize,
    pub shortest_signal: usize,
    /// None where any length goes.
    pub longest_signal: Option<usize>,
    /// The most signals in a step.
    pub signals: u64,
    /// The frames that each period gives.
    pub frames: usize,
    /// The frames that come out before the signal's first.
    pub delay: usize,
    /// By a signal's length modulo the period: its frames beyond those of its whole periods.
    pub extra_frames: Vec<isize>,
}

impl Steps {
    pub(super) fn of(stepper: &Stepper, output: &str, delay: i64) -> Result<Self> {
        let (options, period, lane) = (stepper.options, stepper.period, stepper.lane(output)?);
        let extra = |rest: i64| {
            let length = stepper.places_in(output, lane.axis, FAR * period + rest)?;
            Some((length - FAR * lane.rate) as isize)
        };
        let extra_frames = (0..period).map(extra).collect::<Option<_>>();
        let (period, first) = (period as usize, (stepper.first * period) as usize);
        Ok(Self {
            period,
            first,
            longest: first.max(period << (options.window / period).max(1).ilog2()),
            shortest_signal: stepper
                .time
                .shortest_regular(&options.inputs, options.lengths[0]),
            longest_signal: stepper.keeps_all.then_some(options.lengths[1]),
            signals: options.signals,
            frames: lane.rate as usize,
            delay: delay as usize,
            extra_frames: extra_frames.context("its output's length is unknown")?,
        })
    }

    /// That a step of this length emits.
    pub fn frames_in(&self, latents: usize) -> usize {
        latents / self.period * self.frames
    }

    /// Of a whole signal.
    pub fn frames_of(&self, latents: usize) -> usize {
        let extra = self.extra_frames.get(latents % self.period);
        (self.frames_in(latents)).saturating_add_signed(extra.copied().unwrap_or(0))
    }

    pub fn find(graph: &Graph) -> Option<Self> {
        let of = |node: &Node| {
            serde_json::from_slice(node.doc_string().strip_prefix(MARK.as_bytes())?).ok()
        };
        graph.node.iter().rev().find_map(of)
    }

    /// A file may hold anything.
    pub fn is_sound(&self) -> bool {
        let sizes = [self.period, self.first, self.longest, self.frames];
        sizes.iter().all(|size| (1..1 << 30).contains(size))
            && self.delay < 1 << 40
            && self.first <= self.longest
            && self.first.is_multiple_of(self.period)
            && self.longest.is_multiple_of(self.period)
    }

    pub(super) fn write_to(&self, node: &mut Node) -> Result<()> {
        node.doc_string = Some(format!("{MARK}{}", serde_json::to_string(self)?).into());
        Ok(())
    }
}
