//! How much audio a decoder makes of a signal.

use super::decoding::audio_shape;
use super::geometry::Geometry;
use super::planner::Progress;
use super::scheduler::Scheduler;
use super::shared_model::AudioSize;
use crate::refusal::Refusal;
use crate::time::Hop;
use anyhow::{Result, ensure};

/// The most latents of a call that is run only to see how long its audio is.
const SHORT_CALL: usize = 32;

impl Scheduler {
    fn call_shape(&mut self, width: usize, length: usize) -> Result<[usize; 2]> {
        audio_shape(&self.session.output_shape([width, length], None)?)
    }

    /// From a call of about this length. An engine knows its shapes without running.
    fn audio_size(&mut self, width: usize, length: usize) -> Result<AudioSize> {
        let (model, Geometry { lengths, hop, .. }) =
            (self.session.model.clone(), self.geometry(None)?);
        if let Some(&size) = model.audio_size.get() {
            return Ok(size);
        }
        let length = lengths.nearest(length.min(SHORT_CALL));
        let ([frames, channels], apart) = (self.call_shape(width, length)?, 2 * lengths.step);
        let mut others = [length.saturating_sub(apart), length + apart].into_iter();
        let hop = match others.find(|&other| lengths.takes(other)) {
            _ if self.spec.codec.hop.is_some() || frames == hop.frames_in(length) => hop,
            None => Hop::whole((frames + length / 2) / length),
            Some(other) => Hop::whole(self.call_shape(width, other)?[0].abs_diff(frames) / apart),
        };
        ensure!(
            hop.frames > 0,
            "the decoder's audio does not grow with its input"
        );
        let extra_frames = frames as isize - hop.frames_in(length) as isize;
        Ok(*model.audio_size.get_or_init(|| AudioSize {
            hop,
            extra_frames,
            channels,
        }))
    }

    /// The frames and the channels that a latent of this width and length decodes to.
    pub fn audio_shape(&mut self, width: usize, length: usize) -> Result<[usize; 2]> {
        ensure!(length > 0, Refusal("it holds no latent".into()));
        if let Some(stepper) = self.stepper_for([length].into_iter()) {
            return stepper.audio_shape(width, length);
        }
        if let Some(steps) = &self.session.steps {
            self.planner(None)?.check(Progress::default(), length)?;
            return Ok([steps.frames_of(length), self.channels()]);
        }
        let AudioSize { hop, channels, .. } = self.audio_size(width, length)?;
        let (planner, mut frames) = (self.planner(None)?, 0);
        planner.check(Progress::default(), length)?;
        for call in planner.calls(Progress::default(), length) {
            let until = match call.until {
                Some(until) => until,
                None if hop.is_whole() => planner.geometry.frames(call.span.len()),
                // Only the model knows how it rounds.
                None => self.call_shape(width, call.span.len())?[0],
            };
            frames += until.saturating_sub(call.from);
        }
        Ok([frames, channels])
    }
}
