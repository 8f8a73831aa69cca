//! The decoded frames that are audio, and not an encoder's delay or padding.

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub delay: u64,
    pub frames: Option<u64>,
}

impl Span {
    /// Leaves in `decoded` what belongs to the span, and becomes what is still to come of it.
    pub fn keep(&mut self, decoded: &mut Vec<f32>, channels: usize) {
        let count = (decoded.len() / channels) as u64;
        let early = count.min(self.delay);
        let kept = (count - early).min(self.frames.unwrap_or(u64::MAX));
        decoded.drain(..early as usize * channels);
        decoded.truncate(kept as usize * channels);
        self.delay -= early;
        self.frames = self.frames.map(|frames| frames - kept);
    }
}
