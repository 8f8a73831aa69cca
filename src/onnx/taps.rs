//! How a Conv or ConvTranspose moves along one axis.

use super::Node;

/// Each figure fits 31 bits, so that sums and products of two cannot overflow.
pub struct Taps {
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pads: [i64; 2],
    pub output_padding: i64,
}

impl Taps {
    /// From the first tap to the last.
    pub fn span(&self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }
}

impl Node {
    /// Along one of its `axes` spatial axes. None if it is malformed, or leaves its padding to be
    /// worked out from the length.
    pub fn taps(&self, axis: usize, axes: usize, kernel: i64) -> Option<Taps> {
        let is_stated = matches!(self.text("auto_pad"), None | Some(b"NOTSET" | b"VALID"));
        self.stated_taps(axis, axes, kernel).filter(|_| is_stated)
    }

    /// The same, without any padding that `auto_pad` adds.
    pub(super) fn stated_taps(&self, axis: usize, axes: usize, kernel: i64) -> Option<Taps> {
        self.attribute("output_shape").is_none().then_some(())?;
        let sound = |value: i64, least: i64| (least..=i32::MAX.into()).contains(&value);
        let setting = |name: &str, at: usize, least: i64| match self.ints(name) {
            Some(values) => values.get(at).copied().filter(|&it| sound(it, least)),
            None => Some(least),
        };
        Some(Taps {
            kernel: sound(kernel, 1).then_some(kernel)?,
            stride: setting("strides", axis, 1)?,
            dilation: setting("dilations", axis, 1)?,
            pads: [setting("pads", axis, 0)?, setting("pads", axis + axes, 0)?],
            output_padding: setting("output_padding", axis, 0)?,
        })
    }
}
