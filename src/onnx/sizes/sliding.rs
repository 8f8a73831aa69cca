//! The shapes of operators that slide along an axis, or resample it.

use super::shapes::{Rules, Shape};
use super::table::{Inferred, Sizes};
use crate::onnx::{Node, Taps, axis_in};

/// Of the fractions that a scale is matched with. Those between audio rates are well below it.
const MOST_DIVISOR: i64 = 1000;
/// The longest call that a Resize's arithmetic is followed through, in latents and in places.
const LONGEST_CALL: [i64; 2] = [4096, 1 << 22];

impl Sizes {
    /// How a convolution or a pooling moves along a spatial axis, with any padding worked out that
    /// is the same at every length.
    pub fn taps(&self, node: &Node, axis: usize) -> Option<Taps> {
        self.rules(node).taps(axis)
    }

    /// By what a Resize multiplies an axis at every length, as a numerator and a divisor. None too
    /// if float32 makes it pick other neighbours late in a call than early.
    pub fn scale(&self, resize: &Node, axis: usize) -> Option<[i64; 2]> {
        let rules = self.rules(resize);
        let scale = rules.scale(axis)?;
        let is_nearest = matches!(resize.text("mode"), None | Some(b"nearest"));
        if !is_nearest || scale[1] == 1 {
            return Some(scale);
        }
        let longest = rules.called_sizes(axis, scale)?.max()?;
        picks_alike(resize, scale, longest * scale[0] / scale[1]).then_some(scale)
    }

    /// An STFT's step and the length of its frames.
    pub fn framing(&self, stft: &Node) -> Option<[i64; 2]> {
        let number = |position| self.integers(stft.input_at(position))?.pop();
        let points = number(3).or_else(|| self.dims(stft.input_at(2))?.pop());
        Some([number(1)?, points?]).filter(|both| both.iter().all(|&it| it > 0))
    }
}

/// The simplest fraction that is `value` in float32.
fn fraction(value: f64, most_divisor: i64) -> Option<[i64; 2]> {
    let over = |divisor: i64| [(value * divisor as f64).round() as i64, divisor];
    let is_it = |&[above, below]: &[i64; 2]| {
        above > 0 && (above as f64 / below as f64) as f32 == value as f32
    };
    (1..=most_divisor).map(over).find(is_it)
}

/// Whether a nearest Resize takes the same places in float32 as with its exact scale.
fn picks_alike(resize: &Node, [above, below]: [i64; 2], places: i64) -> bool {
    let is_centred = resize.text("coordinate_transformation_mode") != Some(b"asymmetric");
    let (half, scale) = (
        0.5 * f64::from(is_centred),
        (above as f64 / below as f64) as f32,
    );
    let pick: fn(f64) -> f64 = match resize.text("nearest_mode") {
        Some(b"floor") => f64::floor,
        Some(b"ceil") => f64::ceil,
        Some(b"round_prefer_ceil") => |it| (it + 0.5).floor(),
        _ => |it| (it - 0.5).ceil(),
    };
    (0..places).map(|place| place as f64 + half).all(|place| {
        let rounded = place as f32 / scale - half as f32;
        pick(rounded.into()) == pick(place * below as f64 / above as f64 - half)
    })
}

impl Rules<'_> {
    fn size(&self, position: usize, axis: usize) -> Inferred {
        let shape = self.sizes.shape(self.node.input_at(position))?;
        shape.get(axis).cloned()
    }

    fn kernel(&self) -> Option<Vec<i64>> {
        let of_weights = || {
            let sizes = self.input(1)?.into_iter().skip(2);
            sizes.map(|size| size?.fixed()).collect::<Option<_>>()
        };
        of_weights().or_else(|| Some(self.node.ints("kernel_shape")?.into()))
    }

    fn taps(&self, axis: usize) -> Option<Taps> {
        let (node, kernel) = (self.node, self.kernel()?);
        let mut taps = node.stated_taps(axis, kernel.len(), *kernel.get(axis)?)?;
        if let Some(side @ (b"SAME_UPPER" | b"SAME_LOWER")) = node.text("auto_pad") {
            // ONNX Runtime leaves a pooling's dilation out of this padding.
            (node.is("Conv") || node.is("ConvTranspose") || taps.span() == kernel[axis])
                .then_some(())?;
            let total = if node.is("ConvTranspose") {
                Some(taps.span() + taps.output_padding - taps.stride).filter(|&it| it >= 0)?
            } else {
                let length = self.size(0, axis + 2)?;
                let covered = length.ceil_div(taps.stride)?.scaled(taps.stride)?;
                let beyond = covered.minus(&length)?.fixed()?;
                (beyond + taps.span() - taps.stride).max(0)
            };
            taps.pads = [total / 2, total - total / 2];
            taps.pads.rotate_left(usize::from(side == b"SAME_LOWER"));
        } else if node.int("ceil_mode") == Some(1) {
            // A last window may hang over the end, if it starts before that.
            taps.pads[1] = (taps.pads[1] + taps.stride - 1).min(taps.span() - 1);
        }
        Some(taps)
    }

    pub(super) fn convolution(&self) -> Option<Shape> {
        let (node, axes) = (self.node, self.kernel()?.len());
        let channels = match node.standard_op() {
            "Conv" => self.size(1, 0),
            "ConvTranspose" => {
                (self.size(1, 1)).and_then(|it| it.scaled(node.int("group").unwrap_or(1)))
            }
            _ => self.size(0, 1),
        };
        let length = |axis: usize| {
            let (taps, length) = (self.taps(axis)?, self.size(0, axis + 2)?);
            let padding = taps.pads[0] + taps.pads[1];
            match node.is("ConvTranspose") {
                true => (length.offset(-1)?.scaled(taps.stride)?)
                    .offset(taps.span() + taps.output_padding - padding),
                false => (length.offset(padding - taps.span())?)
                    .floor_div(taps.stride)?
                    .offset(1),
            }
        };
        let leading = [self.size(0, 0), channels].into_iter();
        (axes > 0).then(|| leading.chain((0..axes).map(length)).collect())
    }

    /// Where an axis is in a Resize's scales or sizes. None inside for one that it leaves alone.
    fn listed_at(&self, axis: usize) -> Option<Option<usize>> {
        let rank = self.input(0)?.len();
        let policy = self.node.text("keep_aspect_ratio_policy");
        matches!(policy, None | Some(b"stretch")).then_some(())?;
        Some(match self.node.ints("axes") {
            Some(axes) => axes.iter().position(|&it| axis_in(rank, it) == Some(axis)),
            None => Some(axis),
        })
    }

    fn scale(&self, axis: usize) -> Option<[i64; 2]> {
        let Some(at) = self.listed_at(axis)? else {
            return Some([1, 1]);
        };
        if self.has(3) {
            let (from, to) = (self.size(0, axis)?, self.input_list(3)?.get(at)?.clone()?);
            let [above, below] = [&to, &from].map(|size| size.at(1 << 16));
            let scale = fraction(above? as f64 / below? as f64, MOST_DIVISOR)?;
            return (from.scaled(scale[0])? == to.scaled(scale[1])?).then_some(scale);
        }
        let value = match self.sizes.floats.get(self.node.input_at(2)) {
            Some(floats) => *floats.get(at)?,
            None => *self.integers(2)?.get(at)? as f64,
        };
        let most_divisor = if self.sizes.rounds_scales {
            MOST_DIVISOR
        } else {
            1
        };
        let scale @ [above, below] = fraction(value, most_divisor)?;
        // A runtime multiplies in float32, and rounds down.
        let is_exact = |size: i64| (size as f32 * value as f32) as i64 == size * above / below;
        (below == 1 || self.called_sizes(axis, scale)?.all(is_exact)).then_some(scale)
    }

    /// The sizes that an axis of a Resize's input has in calls of any length.
    fn called_sizes(
        &self,
        axis: usize,
        [above, below]: [i64; 2],
    ) -> Option<impl Iterator<Item = i64> + use<>> {
        let (extent, [latents, places]) = (self.size(0, axis)?, LONGEST_CALL);
        let sizes = (1..=latents).filter_map(move |length| extent.at(length));
        Some(sizes.filter(move |size| (1..=places * below / above.max(below)).contains(size)))
    }

    pub(super) fn resized(&self) -> Option<Shape> {
        let size = |axis: usize| match self.listed_at(axis)? {
            Some(at) if self.has(3) => self.input_list(3)?.get(at)?.clone(),
            _ => {
                let [above, below] = self.scale(axis)?;
                self.size(0, axis)?.scaled(above)?.floor_div(below)
            }
        };
        Some((0..self.input(0)?.len()).map(size).collect())
    }

    /// Of an STFT.
    pub(super) fn spectra(&self) -> Option<Shape> {
        let [step, points] = self.sizes.framing(self.node)?;
        let frames = self.size(0, 1)?.offset(-points)?.floor_div(step)?.offset(1);
        let bins = match self.node.int("onesided") {
            Some(0) => points,
            _ => points / 2 + 1,
        };
        Some(vec![
            self.size(0, 0),
            frames,
            Some(bins.into()),
            Some(2.into()),
        ])
    }

    /// Of a DepthToSpace.
    pub(super) fn shuffled(&self) -> Option<Shape> {
        let block = self.node.int("blocksize")?;
        let channels = self.size(0, 1)?.floor_div(block.checked_mul(block)?);
        let [rows, columns] = [2, 3].map(|axis| self.size(0, axis)?.scaled(block));
        Some(vec![self.size(0, 0), channels, rows, columns])
    }
}
