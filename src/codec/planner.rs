//! Which call a signal needs next. Nothing here runs a model, and no padding changes the audio.

use super::geometry::{Geometry, Margins, Memory};
pub use super::progress::{Call, Progress};
use super::step_planner::StepPlanner;
use crate::passes::step::OPEN_END;
use crate::refusal::Refusal;
use crate::time::Hop;
use std::ops::Range;
use std::sync::Arc;

/// How many widths a window may have. An engine compiles kernels for each.
const WIDTHS: usize = 4;

/// How a signal is split into calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Chunking {
    /// Windows, each in the first profile that takes it.
    #[default]
    Windows,
    /// One call, in the last and widest profile.
    OneCall,
    /// A stream, which gets this many latents at a time.
    Chunks(usize),
}

impl Chunking {
    pub fn of(one_call: bool) -> Self {
        if one_call {
            Self::OneCall
        } else {
            Self::Windows
        }
    }
}

/// A call of a whole signal, in latents.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub span: Range<usize>,
    /// Those that the joined result takes from it.
    pub keep: Range<usize>,
}

#[derive(Clone)]
pub struct Planner {
    pub geometry: Geometry,
    pub margins: Margins,
    /// The longest signal that goes in one call, and the width of a full window.
    longest_whole: usize,
    full: usize,
    /// The narrowest call that is safe to plan.
    least: usize,
    /// The frames that a frame needs before it and after it.
    sides: [usize; 2],
    /// For a refusal: why a long signal goes in one call.
    pub why_one_call: Option<Arc<str>>,
    is_stream: bool,
    chunk: Option<usize>,
    pub(super) steps: Option<StepPlanner>,
}

impl Progress {
    pub(super) fn after_a_step(self, first_needed: usize, is_over: bool) -> Self {
        Self {
            first_needed,
            is_over,
            ..self
        }
    }
}

impl Call {
    /// A step's position and its signal's end, as its graph takes them.
    pub fn place(&self) -> Result<[i32; 2], Refusal> {
        let fitted = |latents: usize| i32::try_from(latents).ok().filter(|&it| it < OPEN_END);
        let both = fitted(self.span.end).and(fitted(self.span.start));
        let both = both.zip(self.end.map_or(Some(OPEN_END), fitted));
        let problem = || Refusal(format!("a signal must have fewer than {OPEN_END} latents"));
        both.map(Into::into).ok_or_else(problem)
    }

    pub fn is_last(&self) -> bool {
        self.then.is_over
    }
}

impl Window {
    pub fn whole(span: Range<usize>) -> Self {
        let keep = span.clone();
        Self { span, keep }
    }

    /// The frames that are kept of the call's output.
    pub fn kept(&self, hop: Hop) -> Range<usize> {
        let frames = |latent: usize| hop.frames_in(latent - self.span.start);
        frames(self.keep.start)..frames(self.keep.end)
    }
}

impl Planner {
    /// For signals that come whole. A window grows beyond `window` if its overlap would be more
    /// than half of it.
    pub fn new(geometry: Geometry, window: usize, overlap: Option<usize>) -> Self {
        let (lengths, period) = (&geometry.lengths, geometry.period());
        let margins = match geometry.memory {
            Memory::Bounded(_) => geometry.margins().with_overlap(overlap),
            Memory::State | Memory::Whole => Margins {
                before: 0,
                after: 0,
                grid: period,
            },
        };
        let (overlap, grid) = (margins.overlap(), margins.grid);
        let roomy = window.max(2 * overlap).min(lengths.most());
        let longest_whole = lengths.nearest(roomy.max(overlap + grid)).max(roomy);
        // A model of one length takes that, on the grid or not.
        let on_the_grid =
            Some(longest_whole / grid * grid).filter(|&full| full > overlap && lengths.takes(full));
        let full = on_the_grid.unwrap_or(longest_whole).max(overlap + grid);
        let range = lengths.ranges.iter().find(|range| range.contains(&full));
        Self {
            least: range.map_or(lengths.least(), |range| *range.start()),
            sides: [margins.before, margins.after].map(|it| geometry.hop.frames_to_cover(it)),
            longest_whole,
            full,
            margins,
            geometry,
            why_one_call: None,
            is_stream: false,
            chunk: None,
            steps: None,
        }
    }

    /// For a step graph, whose `geometry` has the lengths of whole signals.
    pub(super) fn for_steps(geometry: Geometry, steps: StepPlanner, chunk: Option<usize>) -> Self {
        Self {
            sides: [0, steps.steps.delay],
            chunk,
            steps: Some(steps.clone()),
            ..Self::new(geometry, steps.steps.longest, None)
        }
    }

    /// For signals that come in chunks, whose frames go out as early as they can. With `chunk`, a
    /// whole signal is planned as if it came so.
    pub fn for_streams(
        geometry: Geometry,
        window: usize,
        is_limited: bool,
        chunk: Option<usize>,
    ) -> Self {
        let limiter = geometry.limiter_reach.filter(|_| is_limited).unwrap_or(0);
        let sides = geometry.memory.reach().map_or([0; 2], |reach| {
            [reach.past, reach.future].map(|it| geometry.hop.frames_to_cover(it) + limiter)
        });
        Self {
            sides,
            is_stream: true,
            chunk,
            ..Self::new(geometry, window, None)
        }
    }

    /// The frames that a stream holds back after a whole number of periods.
    pub fn latency(&self) -> usize {
        self.sides[1] + self.geometry.hop.frames_to_cover(self.reserve())
    }

    /// The latents that a stream with state keeps back, so that its last call is long enough
    /// wherever it ends. A narrow range of lengths has no room for that.
    fn reserve(&self) -> usize {
        let (lengths, least) = (&self.geometry.lengths, self.least);
        let has_room = least > lengths.step && lengths.most() + 1 >= 2 * least;
        let has_own_state = self.geometry.memory == Memory::State && self.steps.is_none();
        usize::from(has_own_state && has_room) * least
    }

    /// The next call once `have` latents have come, which are all if the signal `has_ended`. None
    /// means that it must wait, or is over.
    pub fn next(&self, mut at: Progress, have: usize, has_ended: bool) -> Option<Call> {
        while !at.is_over {
            let seen = self.chunk.map_or(have, |_| at.arrived.min(have));
            let has_ended = has_ended && seen == have;
            let call = match (&self.steps, self.geometry.memory) {
                (Some(steps), _) => steps.next(at, seen, has_ended),
                (_, Memory::Bounded(_)) => self.next_window(at, seen, has_ended),
                (_, Memory::State) => self.next_with_state(at, seen, has_ended),
                (_, Memory::Whole) => has_ended.then(|| self.last(at, 0..seen)),
            };
            if call.is_some() || seen == have {
                return call;
            }
            at.arrived += self.chunk?;
        }
        None
    }

    /// Every call that is left of a signal that has ended.
    pub fn calls(&self, at: Progress, length: usize) -> impl Iterator<Item = Call> {
        let first = self.next(at, length, true);
        std::iter::successors(first, move |call| self.next(call.then, length, true))
    }

    /// The calls of a whole signal.
    pub fn windows(&self, length: usize) -> Result<Vec<Window>, Refusal> {
        let hop = self.geometry.hop;
        let window = |Call {
                          span, from, until, ..
                      }| {
            let end = until.map_or(span.end, |until| span.start + hop.latents_in(until));
            let keep = span.start + hop.latents_in(from)..end;
            Window { span, keep }
        };
        self.check(Progress::default(), length)?;
        Ok(self
            .calls(Progress::default(), length)
            .map(window)
            .collect())
    }

    /// The shortest signal whose windows overlap by no more than they must, and the step from one
    /// such length to the next.
    pub fn tight_lengths(&self) -> [usize; 2] {
        let stride = self.stride();
        [self.widths().next().unwrap_or(self.full) + stride, stride]
    }

    pub fn full_width(&self) -> usize {
        self.full
    }

    fn works(&self, at: Progress, length: usize) -> bool {
        if self.steps.is_some() {
            return self.geometry.lengths.takes(length);
        }
        let mut calls = self.calls(at, length);
        length > 0 && calls.all(|call| self.geometry.lengths.takes(call.span.len()))
    }

    /// Refuses a length that the model cannot give exactly, and names the nearest that it can.
    pub fn check(&self, at: Progress, length: usize) -> Result<(), Refusal> {
        if self.works(at, length) {
            return Ok(());
        }
        let (lengths, margins) = (&self.geometry.lengths, self.margins);
        let how = match self.geometry.memory {
            Memory::Bounded(_) if length > self.longest_whole => format!(
                " in windows of {} (codec.window) that overlap by {}",
                self.full,
                margins.overlap()
            ),
            Memory::Whole if length > self.longest_whole => " in one call".into(),
            _ => String::new(),
        };
        // What works repeats with each window, unless no window does.
        let works = |&length: &usize| self.works(Progress::default(), length);
        let below = (1..length)
            .rev()
            .take(self.full)
            .chain([lengths.nearest(length), lengths.nearest(self.full)]);
        let below = below.filter(|&other| other < length).find(works);
        let above = (length + 1..).take(self.full).chain([lengths.least()]);
        let above = above.filter(|&other| other > length).find(works);
        let nearest = match (below, above) {
            (Some(below), Some(above)) => {
                format!(". The nearest lengths that work are {below} and {above}")
            }
            (Some(only), None) | (None, Some(only)) => {
                format!(". The nearest length that works is {only}")
            }
            (None, None) => String::new(),
        };
        let why = self
            .why_one_call
            .as_ref()
            .filter(|_| length > self.longest_whole);
        let why = why.map_or(String::new(), |why| {
            format!(". It needs one call, since {why}")
        });
        Err(Refusal(format!(
            "no profile takes {length} latents{how}; the model takes {lengths}{nearest}{why}"
        )))
    }

    fn stride(&self) -> usize {
        (self.full - self.margins.overlap()) / self.margins.grid * self.margins.grid
    }

    /// In rising order.
    fn widths(&self) -> impl Iterator<Item = usize> {
        let narrowest = self.least.max(self.margins.overlap() + 1);
        let widths = (1..=WIDTHS).map(move |share| (self.full * share / WIDTHS).max(narrowest));
        widths.map(|width| width.next_multiple_of(self.margins.grid).min(self.full))
    }

    fn on_grid(&self, latent: usize) -> usize {
        latent / self.margins.grid * self.margins.grid
    }

    fn first_needed(&self, frame: usize) -> usize {
        self.on_grid(
            self.geometry
                .hop
                .latents_in(frame.saturating_sub(self.sides[0])),
        )
    }

    fn last(&self, at: Progress, span: Range<usize>) -> Call {
        Call {
            from: at.frames - self.geometry.hop.frames_in(span.start),
            until: None,
            end: None,
            then: Progress {
                is_over: true,
                ..at
            },
            span,
        }
    }

    /// A signal that has ended starts with the narrowest window that leaves only full ones, and its
    /// last window reaches back to the full width.
    fn next_window(&self, at: Progress, have: usize, has_ended: bool) -> Option<Call> {
        let (hop, period, grid) = (self.geometry.hop, self.geometry.period(), self.margins.grid);
        let needed = self.first_needed(at.frames);
        let ready = |end: usize| hop.frames_in(end).saturating_sub(self.sides[1]);
        let long_enough = |end: usize| self.on_grid(end.saturating_sub(self.least));
        let span = if !has_ended {
            let whole = have / period * period;
            let start = needed.min(long_enough(whole));
            let end = whole.min((start + self.full) / period * period);
            (ready(end) > at.frames && end >= start + self.least).then_some(start..end)?
        } else if have <= self.longest_whole && needed == 0 {
            return Some(self.last(at, 0..have));
        } else if have <= needed + self.full {
            let full_width = have.saturating_sub(self.full).next_multiple_of(grid);
            let start = full_width
                .max(at.first_needed)
                .min(needed)
                .min(long_enough(have));
            return Some(self.last(at, start..have));
        } else {
            let left = have.next_multiple_of(grid) - needed;
            let wanted = left - (left - self.full).div_ceil(self.stride()) * self.stride();
            let serves = |&width: &usize| width >= wanted && ready(needed + width) > at.frames;
            needed..needed + self.widths().find(serves).unwrap_or(self.full)
        };
        let frames = ready(span.end);
        let for_the_least = long_enough(have.saturating_sub(period));
        let first_needed = self.first_needed(frames).min(for_the_least);
        Some(Call {
            from: at.frames - hop.frames_in(span.start),
            until: Some(frames - hop.frames_in(span.start)),
            end: None,
            then: Progress {
                frames,
                first_needed: if self.is_stream { first_needed } else { 0 },
                ..at
            },
            span,
        })
    }

    /// What a signal that has ended has beyond its full windows goes first, in powers of two, so
    /// that the calls have few shapes.
    fn next_with_state(&self, at: Progress, have: usize, has_ended: bool) -> Option<Call> {
        let (least, full, lengths) = (self.least, self.full, &self.geometry.lengths);
        let (start, step) = (at.first_needed, lengths.step);
        let left = have - start;
        let size = if !has_ended {
            Some(left.saturating_sub(self.reserve()).min(full) / step * step)
                .filter(|&size| size >= least)?
        } else if left <= full {
            Some(left).filter(|&left| left > 0)?
        } else {
            let beyond = (left - 1) % full + 1;
            let power = least.max(step << (beyond / step).max(1).ilog2());
            let leaves_too_few = beyond == full || (power + 1..power + least).contains(&beyond);
            let wanted = if leaves_too_few { beyond } else { power };
            // A remainder that is too short joins this call.
            if left - wanted < least { left } else { wanted }
        };
        Some(Call {
            span: start..start + size,
            from: 0,
            until: None,
            end: None,
            then: at.after_a_step(start + size, has_ended && size == left),
        })
    }
}
