//! Padding that is copied from the start or the end of the signal itself.

use super::rules::Use;
use super::timeline::{Span, Timeline};
use super::units::SLACK;
use super::walk::{Course, Flaw, Found, Site, Walk};
use crate::onnx::Node;

impl<'a> Walk<'a, '_> {
    /// For a short Slice of the time axis, and for what is computed from such pieces alone.
    pub(super) fn end_piece(&self, site: &Site<'a>) -> Option<Found<'a>> {
        let (scope, Site { node, .. }) = (self.scope, site);
        if let (Course::Timed(timeline, None), true) =
            (self.course(node.input_at(0)), node.is("Slice"))
        {
            let (step, dims) = (timeline.step(), scope.dims(node.input_at(0))?);
            let slice = scope.sizes.spans(node)?.swap_remove(timeline.axis)?;
            let (start, length) = (
                scope.size(&slice.start)? as f64,
                slice.length.fixed()? as f64,
            );
            let end = start + (length - 1.0) * slice.step as f64;
            let [first, last] = [start.min(end) * step, start.max(end) * step];
            (timeline.laps == 1 && last - first < scope.latents() / 2.0).then_some(())?;
            let (is_start, mut span) = (last < scope.latents() / 2.0, timeline.span);
            match is_start {
                true => {
                    span.head = span
                        .head
                        .max(last + timeline.within_group(&dims) + span.last)
                }
                false => span.tail = span.tail.max(scope.latents() - first - span.first),
            }
            let (head, tail) = (span.head, span.tail);
            return Some(Ok(Course::End(
                is_start,
                Span {
                    head,
                    tail,
                    ..Span::NONE
                },
            )));
        }
        let mut found = None;
        for (input, _) in site.uses.iter().filter(|it| !matches!(it.1, Use::Form)) {
            found = match (self.course(input), found) {
                (Course::Steady, found) => found,
                (&Course::End(side, span), None) => Some((side, span)),
                (&Course::End(side, span), Some((own, all))) if side == own => {
                    Some((side, span.with(all)))
                }
                _ => return None,
            };
        }
        let (is_start, span) = found?;
        let is_short = scope.sizes.dims(site.name).is_some();
        Some(
            is_short
                .then_some(Course::End(is_start, span))
                .ok_or(Flaw::Mixes),
        )
    }

    /// For a Pad that repeats or mirrors. It refuses a signal that lacks what it mirrors, so the
    /// latents for that count only if the other end of a short signal could change it.
    pub(super) fn copying_its_ends(&self, pad: &Node, mut timeline: Timeline) -> Option<Timeline> {
        let (sizes, step, span) = (&self.scope.sizes, timeline.step(), timeline.span);
        let [least, most] = self
            .scope
            .excess(sizes.shape(pad.input_at(0))?.get(timeline.axis)?, step)?;
        let [before, after] = sizes.padding(pad)?.get(timeline.axis)?.clone();
        let [before, after] = [before?.trend()?.offsets[1], after?.trend()?.offsets[1]];
        let depth = |count: f64| {
            if pad.text("mode") == Some(b"reflect") {
                count * step
            } else {
                0.0
            }
        };
        if before > 0.0 && most - step + span.last > -SLACK {
            timeline.span.head = span.head.max(depth(before) + span.last);
        }
        if after > 0.0 && span.first < SLACK - 1.0 {
            timeline.span.tail = span.tail.max(depth(after) + step - least - span.first);
        }
        Some(timeline)
    }
}
