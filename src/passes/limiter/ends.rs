//! The gains of a stretch that goes on past its signal's ends, as one call on that signal has them.

use super::Stages;
use super::stream::{gather, places_from};
use crate::limiter::BLOCK;

impl Stages<'_> {
    /// `levels` start where a block does. `ends` are the signal's first and last frame among them,
    /// each `[batch, 1]`, as far as those are known. The waveform rings on past them, but never as
    /// high as the samples before that, so it lowers no gain.
    pub(super) fn gains_within(&mut self, levels: String, ends: [Option<String>; 2]) -> String {
        let blocks = ends.map(|end| Some(self.patch.op_ints("Div", &end?, &[&[BLOCK as i64]])));
        self.gains(&levels, &blocks)
    }

    /// Gives the blocks before the signal's first that one's value, and those after its last likewise.
    pub(super) fn held_at(
        &mut self,
        values: String,
        [first, last]: &[Option<String>; 2],
    ) -> String {
        let (patch, Some(first)) = (&mut *self.patch, first) else {
            return values;
        };
        let zero = patch.ints(&[0]);
        let blocks = places_from(patch, &zero, &values, 1);
        let (highest, mut nearest) = (
            patch.slice(&blocks, 0, -1, i64::MAX),
            patch.larger(&blocks, first),
        );
        if let Some(last) = last {
            nearest = patch.smaller(&nearest, last);
            nearest = patch.larger(&nearest, &zero);
        }
        nearest = patch.smaller(&nearest, &highest);
        gather(patch, &values, &nearest)
    }
}
