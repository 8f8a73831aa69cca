//! How each operator reads the axes of its inputs.

use super::positions::Positions;
use super::scope::Scope;
use super::timeline::Read;
use crate::onnx::{BROADCASTING, ELEMENTWISE, Labels, Node, axis_in};

/// What an operator does with one input.
pub enum Use {
    /// One for each axis.
    Reads(Vec<Read>),
    /// Its elements keep their order in another shape.
    Reshaped,
    /// It gives only sizes or a type.
    Form,
    /// It must be the same throughout a signal, as weights are.
    Setting,
}

pub struct Rule<'a> {
    pub scope: &'a Scope<'a>,
    pub positions: &'a Positions<'a>,
    pub node: &'a Node,
    /// Which of the node's outputs it is for, and the rank of that.
    pub output: usize,
    pub rank: usize,
}

impl Rule<'_> {
    /// None where there is no rule, or the graph does not show what the rule needs.
    pub fn of_input(&self, position: usize) -> Option<Use> {
        let (node, op) = (self.node, self.node.standard_op());
        let reads = match (op, position) {
            ("Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", 0) => return Some(Use::Reshaped),
            ("Reshape" | "Expand" | "Slice" | "Split" | "Tile" | "CastLike", 1..)
            | ("Pad", 1)
            | ("Resize", 2 | 3) => return Some(Use::Form),
            ("Expand" | "Clip" | "PRelu", _) | ("Gemm", 2) => self.broadcast(position),
            _ if BROADCASTING.contains(&op) => self.broadcast(position),
            ("MatMul" | "Gemm" | "Einsum", _) => self.labelled(position),
            ("Concat", _) => self.concatenated(position),
            ("Gather", _) => self.gathered(position),
            ("GatherND", 1) if node.int("batch_dims").unwrap_or(0) == 0 => self.mixing(1, &[-1]),
            ("GatherElements", 1) => self.broadcast(1),
            ("ScatterND" | "ScatterElements", _) => self.scattered(position),
            ("LSTM" | "GRU" | "RNN", 0 | 5 | 6) => self.recurrent(position),
            ("GatherND", 0) | (_, 1..) => return Some(Use::Setting),
            _ => self.of_first_input(),
        };
        reads.map(Use::Reads)
    }

    fn of_first_input(&self) -> Option<Vec<Read>> {
        let (node, sizes, rank) = (self.node, &self.scope.sizes, self.rank as i64);
        let axis = |usual| node.int("axis").unwrap_or(usual);
        let from = |first: i64| Some(Vec::from_iter(axis_in(self.rank, first)? as i64..rank));
        match node.standard_op() {
            op if ELEMENTWISE.contains(&op) => self.broadcast(0),
            "QuantizeLinear" | "DequantizeLinear" => {
                let is_one_scale = self.dims(1)?.iter().all(|&size| size == 1);
                self.mixing(0, (!is_one_scale).then(|| axis(1)).as_slice())
            }
            "BatchNormalization" if node.int("training_mode").unwrap_or(0) == 0 => {
                self.mixing(0, &[1])
            }
            "Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" => self.mixing(0, &[axis(-1)]),
            "LayerNormalization" | "RMSNormalization" => self.mixing(0, &from(axis(-1))?),
            "InstanceNormalization" | "GroupNormalization" => self.mixing(0, &from(1)?),
            "CumSum" => self.mixing(0, &sizes.integers(node.input_at(1))?),
            "GatherElements" => self.mixing(0, &[axis(0)]),
            "Trilu" => self.mixing(0, &[-2, -1]),
            "Tile" => {
                let repeats = sizes.integers(node.input_at(1))?;
                let repeated = (0..).zip(repeats).filter(|&(_, times)| times != 1);
                self.mixing(0, &Vec::from_iter(repeated.map(|(axis, _)| axis)))
            }
            op if op.starts_with("Reduce") || ["ArgMax", "ArgMin"].contains(&op) => self.reduced(),
            "Transpose" => self.each(0, |axis, _| {
                Some(Read::to(match node.ints("perm") {
                    Some(order) => order.iter().position(|&it| it == axis as i64)?,
                    None => self.rank - 1 - axis,
                }))
            }),
            "Conv" | "ConvTranspose" | "AveragePool" | "MaxPool" | "LpPool" => self.convolved(),
            "Slice" => self.sliced(),
            "Split" => self.split(),
            "Pad" => self.padded(),
            "Resize" => self.each(0, |axis, size| self.resized(axis).or(Some(Read::all(size)))),
            "STFT" => {
                let [step, points] = sizes.framing(node)?.map(|it| it as f64);
                let framed = Read::sliding(1, step, [0.0, points - 1.0]);
                self.each(0, |axis, size| match axis {
                    0 => Some(Read::to(0)),
                    1 => Some(framed.clone()),
                    _ => Some(Read::all(size)),
                })
            }
            "DepthToSpace" => {
                let share = 1.0 / node.int("blocksize")? as f64;
                self.each(0, |axis, size| match axis {
                    0 => Some(Read::to(0)),
                    1 => Some(Read::all(size)),
                    _ => Some(Read::sliding(axis, share, [share - 1.0, 0.0])),
                })
            }
            _ => None,
        }
    }

    fn dims(&self, position: usize) -> Option<Vec<i64>> {
        self.scope.dims(self.node.input_at(position))
    }

    /// `read` takes an axis of the input and its size.
    fn each(
        &self,
        position: usize,
        read: impl Fn(usize, i64) -> Option<Read>,
    ) -> Option<Vec<Read>> {
        let dims = self.dims(position)?.into_iter().enumerate();
        dims.map(|(axis, size)| read(axis, size)).collect()
    }

    fn broadcast(&self, position: usize) -> Option<Vec<Read>> {
        let added = self.rank.checked_sub(self.dims(position)?.len())?;
        self.each(position, |axis, _| Some(Read::to(axis + added)))
    }

    /// The other axes keep their places.
    fn mixing(&self, position: usize, axes: &[i64]) -> Option<Vec<Read>> {
        let (dims, mut reads) = (
            self.dims(position)?,
            self.each(position, |axis, _| Some(Read::to(axis)))?,
        );
        for &axis in axes {
            let axis = axis_in(dims.len(), axis)?;
            reads[axis] = Read::all(dims[axis]);
        }
        Some(reads)
    }

    fn reduced(&self) -> Option<Vec<Read>> {
        let mut reads = self.mixing(0, &self.scope.sizes.reduced_axes(self.node)?)?;
        if reads.len() > self.rank {
            let kept = reads.iter_mut().filter(|read| read.aligned().is_some());
            kept.enumerate()
                .for_each(|(axis, read)| *read = Read::to(axis));
        }
        Some(reads)
    }

    fn labelled(&self, position: usize) -> Option<Vec<Read>> {
        let Labels { inputs, output } = self.scope.sizes.labels(self.node)?;
        self.each(position, |axis, size| {
            let label = inputs.get(position)?[axis];
            let place = output.iter().position(|&own| own == label);
            Some(place.map_or(Read::all(size), Read::to))
        })
    }

    fn convolved(&self) -> Option<Vec<Read>> {
        (self.output == 0).then_some(())?;
        self.each(0, |axis, size| {
            let taps = match axis {
                0 => return Some(Read::to(0)),
                1 => return Some(Read::all(size)),
                _ => self.scope.sizes.taps(self.node, axis - 2)?,
            };
            let [stride, pad, reach] =
                [taps.stride, taps.pads[0], taps.span() - 1].map(|it| it as f64);
            Some(match self.node.is("ConvTranspose") {
                true => Read::sliding(axis, 1.0 / stride, [(pad - reach) / stride, pad / stride]),
                false => Read::sliding(axis, stride, [-pad, reach - pad]),
            })
        })
    }

    fn sliced(&self) -> Option<Vec<Read>> {
        let sizes = &self.scope.sizes;
        let (spans, shape) = (sizes.spans(self.node)?, sizes.shape(self.node.input_at(0))?);
        self.each(0, |axis, size| {
            let span = spans.get(axis)?.as_ref();
            match span.map(|span| (span.start.fixed(), span.step)) {
                Some((Some(start), step @ 1..)) => {
                    Some(Read::sliding(axis, step as f64, [start as f64; 2]))
                }
                // Which channels it takes must not depend on the length.
                Some((None, _)) if shape[axis].fixed().is_some() => None,
                _ => Some(Read::all(size)),
            }
        })
    }

    /// The sum of the sizes that these tensors have on the node's axis, if it is fixed.
    fn offset_after(&self, tensors: &[String]) -> Option<(usize, Option<f64>)> {
        let axis = axis_in(self.rank, self.node.int("axis").unwrap_or(0))?;
        let size = |name: &String| Some(self.scope.sizes.shape(name)?.get(axis)?.fixed()? as f64);
        Some((axis, tensors.iter().map(size).sum()))
    }

    fn shifted(&self, position: usize, axis: usize, offset: Option<f64>) -> Option<Vec<Read>> {
        self.each(position, |own, size| match offset {
            _ if own != axis => Some(Read::to(own)),
            Some(offset) => Some(Read::sliding(axis, 1.0, [offset; 2])),
            None => Some(Read::all(size)),
        })
    }

    fn split(&self) -> Option<Vec<Read>> {
        let (axis, offset) = self.offset_after(&self.node.output[..self.output])?;
        self.shifted(0, axis, offset)
    }

    fn concatenated(&self, position: usize) -> Option<Vec<Read>> {
        let (axis, offset) = self.offset_after(&self.node.input[..position])?;
        self.shifted(position, axis, offset.map(|it| -it))
    }

    /// What the other modes copy from an end of the signal is in the span's head and tail.
    fn padded(&self) -> Option<Vec<Read>> {
        let padding = self.scope.sizes.padding(self.node)?;
        self.each(0, |axis, size| {
            let [before, _] = padding.get(axis)?;
            let wraps = self.node.text("mode") == Some(b"wrap");
            let before = before.as_ref().and_then(|it| it.fixed()).filter(|_| !wraps);
            Some(before.map_or(Read::all(size), |it| {
                Read::sliding(axis, 1.0, [-it as f64; 2])
            }))
        })
    }

    /// None where the place that is read depends on the length.
    fn resized(&self, axis: usize) -> Option<Read> {
        let (node, [above, below]) = (self.node, self.scope.sizes.scale(self.node, axis)?);
        let stride = below as f64 / above as f64;
        let centre = match node.text("coordinate_transformation_mode") {
            Some(b"tf_crop_and_resize") => return None,
            _ if above == below => return Some(Read::to(axis)),
            Some(b"asymmetric") => 0.0,
            None | Some(b"half_pixel" | b"pytorch_half_pixel") => (stride - 1.0) / 2.0,
            Some(b"half_pixel_symmetric") if below == 1 => (stride - 1.0) / 2.0,
            _ => return None,
        };
        // The most that rounding down takes off a place, and that rounding up adds.
        let almost_one = 1.0 - 0.5 / above as f64;
        let stretch = if node.int("antialias") == Some(1) {
            stride.max(1.0)
        } else {
            1.0
        };
        let [down, up] = match (node.text("mode"), node.text("nearest_mode")) {
            (Some(b"linear"), _) => [stretch - 1.0 + almost_one; 2],
            (Some(b"cubic"), _) => [2.0 * stretch - 1.0 + almost_one; 2],
            (_, Some(b"floor")) => [almost_one, 0.0],
            (_, Some(b"ceil")) => [0.0, almost_one],
            _ => [0.5; 2],
        };
        Some(Read::sliding(axis, stride, [centre - down, centre + up]))
    }

    fn gathered(&self, position: usize) -> Option<Vec<Read>> {
        let axis = axis_in(self.dims(0)?.len(), self.node.int("axis").unwrap_or(0))?;
        let (indices, added) = (self.node.input_at(1), self.dims(1)?.len());
        let ramp = self.positions.rising(indices);
        match position {
            0 => self.each(0, |own, size| match &ramp {
                _ if own < axis => Some(Read::to(own)),
                _ if own > axis => Some(Read::to(own + added - 1)),
                Some((start, slopes)) => {
                    let strides = (axis..).zip(slopes.iter().map(|&it| it as f64));
                    let mut strides = Vec::from_iter(strides.filter(|&(_, it)| it > 0.0));
                    let dims = self.dims(1)?;
                    strides.sort_by_key(|&(to, stride)| -(dims[to - axis] as f64 * stride) as i64);
                    let offsets = [*start as f64; 2];
                    Some(Read { strides, offsets })
                }
                None => Some(Read::all(size)),
            }),
            _ => self.each(1, |own, _| Some(Read::to(axis + own))),
        }
    }

    /// The axes that the indices choose along are mixed.
    fn scattered(&self, position: usize) -> Option<Vec<Read>> {
        if self.node.is("ScatterElements") {
            return self.mixing(position, &[self.node.int("axis").unwrap_or(0)]);
        }
        let (rank, whole) = (self.dims(position)?.len(), *self.dims(1)?.last()?);
        let whole = self.rank.checked_sub(usize::try_from(whole).ok()?)?;
        self.each(position, |axis, size| {
            match rank - axis <= whole && position != 1 {
                true => Some(Read::to(self.rank - (rank - axis))),
                false => Some(Read::all(size)),
            }
        })
    }

    /// Only the batch is not mixed.
    fn recurrent(&self, position: usize) -> Option<Vec<Read>> {
        self.each(position, |axis, size| match axis {
            1 => Some(Read::to(self.rank.checked_sub(2)?)),
            _ => Some(Read::all(size)),
        })
    }
}
