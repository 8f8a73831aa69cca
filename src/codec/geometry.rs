//! What a model takes and gives: its lengths, its frames, and how far one latent reaches.

use super::tracks::Track;
use crate::artifacts::{Codec, Context, Kind, MOST_LATENTS};
use crate::backend::profile::Profile;
use crate::limiter::{BLOCK, LimiterParams};
use crate::onnx::Dim;
use crate::passes::step::OPEN_END;
use crate::time::{Hop, Reach};
use smallvec::SmallVec;
use std::fmt;
use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub struct Geometry {
    pub lengths: Lengths,
    /// An encoder's frames are its latents.
    pub hop: Hop,
    /// What each call emits beyond that. DAC and Vocos emit a few frames more or fewer.
    pub extra_frames: isize,
    pub memory: Memory,
    /// The frames that the limiter looks at on each side. None for an encoder.
    pub limiter_reach: Option<usize>,
}

/// The latents that one call may have.
#[derive(Clone, Debug)]
pub struct Lengths {
    /// One for each profile.
    pub ranges: SmallVec<[RangeInclusive<usize>; 4]>,
    /// It takes only multiples of this.
    pub step: usize,
}

/// What a frame knows of the rest of its signal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Bounded(Reach),
    /// Each call leaves the next what it needs.
    State,
    /// It needs all of it, so a signal goes in one call.
    Whole,
}

/// What a window needs around the latents that it keeps, and where it may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Margins {
    pub before: usize,
    pub after: usize,
    pub grid: usize,
}

impl Geometry {
    /// As far as a recipe states it. A context that it lacks counts as unbounded.
    pub fn stated(codec: &Codec, limiter: &LimiterParams, kind: Kind, lengths: Lengths) -> Self {
        let is_decoder = kind == Kind::Dec;
        Self {
            lengths,
            hop: match kind {
                Kind::Dec => codec.hop.unwrap_or(Hop::whole(codec.samples_per_latent)),
                Kind::Enc => Hop::whole(1),
            },
            extra_frames: 0,
            memory: codec.context(kind).map_or(Memory::Whole, Memory::from),
            limiter_reach: is_decoder.then(|| limiter.context()),
        }
    }

    /// Of one call.
    pub fn frames(&self, latents: usize) -> usize {
        self.hop
            .frames_in(latents)
            .saturating_add_signed(self.extra_frames)
    }

    /// The least shift of a signal that only shifts its output, and that leaves a length it takes.
    pub fn period(&self) -> usize {
        let own = self.memory.reach().map_or(1, |reach| reach.period);
        let (step, whole_frames) = (self.lengths.step, self.hop.latents);
        let mut multiples = (1..=step * whole_frames).map(|count| count * own);
        multiples
            .find(|it| it.is_multiple_of(step) && it.is_multiple_of(whole_frames))
            .unwrap_or(own)
    }

    /// A decoder's windows must also serve its limiter, whose blocks count from the signal's start.
    /// The noclip twin takes the same ones.
    pub fn margins(&self) -> Margins {
        let (period, reach) = (self.period(), self.memory.reach());
        let limiter = self.hop.latents_to_cover(self.limiter_reach.unwrap_or(0));
        let block = self.limiter_reach.map_or(1, |_| BLOCK);
        let mut starts = (1..=block).map(|periods| periods * period);
        let side =
            |latents: Option<usize>| (latents.unwrap_or(0) + limiter).next_multiple_of(period);
        Margins {
            before: side(reach.map(|reach| reach.past)),
            after: side(reach.map(|reach| reach.future)),
            grid: starts
                .find(|&start| self.hop.frames_in(start).is_multiple_of(block))
                .unwrap_or(period),
        }
    }
}

impl Lengths {
    pub fn between(least: usize, most: usize, step: usize) -> Self {
        let ranges = [least..=most].into_iter().collect();
        Self { ranges, step }
    }

    /// Those of an input with these `dims`, where `steps` of its track make one latent.
    pub fn of(
        profiles: &[Profile],
        (track, dims): (&Track, &[Dim]),
        steps: usize,
        step: usize,
    ) -> Self {
        let (axis, steps) = (track.time_axis().unwrap_or(0), steps * track.rate());
        let fixed = dims.get(axis).and_then(Dim::fixed);
        let usual = fixed.map_or([1, MOST_LATENTS * steps], |length| [length as usize; 2]);
        let bounds = profiles.iter().filter_map(|it| it.sizes(&track.name, axis));
        let unbounded = bounds.clone().next().is_none();
        let range = |[least, most]: [usize; 2]| {
            least.div_ceil(steps).max(1).next_multiple_of(step)..=most / steps / step * step
        };
        let ranges = bounds.chain(unbounded.then_some(usual)).map(range);
        Self {
            ranges: ranges.filter(|range| !range.is_empty()).collect(),
            step,
        }
    }

    pub fn least(&self) -> usize {
        self.ranges.iter().map(|it| *it.start()).min().unwrap_or(1)
    }

    /// Zero if no profile takes a whole number of latents.
    pub fn most(&self) -> usize {
        self.ranges.iter().map(|it| *it.end()).max().unwrap_or(0)
    }

    pub fn takes(&self, latents: usize) -> bool {
        latents.is_multiple_of(self.step) && self.ranges.iter().any(|it| it.contains(&latents))
    }

    pub fn nearest(&self, latents: usize) -> usize {
        let latents = latents.next_multiple_of(self.step);
        let in_each = self
            .ranges
            .iter()
            .map(|it| latents.clamp(*it.start(), *it.end()));
        in_each
            .min_by_key(|own| own.abs_diff(latents))
            .unwrap_or(latents)
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self
            .ranges
            .iter()
            .map(|range| match range.clone().into_inner() {
                (least, most) if least == most => format!("only {least}"),
                (least, most) if most >= OPEN_END as usize - 1 => format!("{least} or more"),
                (least, most) => format!("{least} to {most}"),
            });
        match Vec::from_iter(ranges).join(", or ") {
            none if none.is_empty() => write!(out, "no whole number of latents"),
            ranges if self.step == 1 => write!(out, "{ranges}"),
            ranges => write!(out, "{ranges}, in multiples of {}", self.step),
        }
    }
}

impl Memory {
    pub fn reach(self) -> Option<Reach> {
        match self {
            Self::Bounded(reach) => Some(reach),
            Self::State | Self::Whole => None,
        }
    }
}

impl From<Context> for Memory {
    fn from(context: Context) -> Self {
        context.reach().map_or(Self::Whole, Self::Bounded)
    }
}

impl Margins {
    pub fn overlap(self) -> usize {
        (self.before + self.after).next_multiple_of(self.grid)
    }

    /// With the overlap that a recipe states, shared between the sides as these are.
    pub fn with_overlap(self, stated: Option<usize>) -> Self {
        let needed = self.before + self.after;
        let overlap = stated.unwrap_or(needed);
        let before = match overlap.checked_sub(needed) {
            Some(spare) => self.before + spare / 2,
            None => overlap * self.before / needed,
        };
        Self {
            before,
            after: overlap - before,
            ..self
        }
    }
}
