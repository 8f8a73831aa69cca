//! The shape that each operator gives its result.

use super::extent::Extent;
use super::labels::Labels;
use super::table::{Inferred, Sizes, known};
use crate::onnx::{Node, axis_in, constant_value};

/// Operators that treat each element of their first input by itself.
#[rustfmt::skip]
pub const ELEMENTWISE: [&str; 49] = [
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Bernoulli", "BitwiseNot", "Cast",
    "CastLike", "Ceil", "Celu", "Cos", "Cosh", "Dropout", "Elu", "Erf", "Exp", "Floor", "Gelu",
    "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg",
    "Not", "RandomNormalLike", "RandomUniformLike", "Reciprocal", "Relu", "Round", "Selu",
    "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan",
    "Tanh", "ThresholdedRelu",
];
/// The others whose result has the shape of their first input.
#[rustfmt::skip]
const SAME_SHAPE: [&str; 18] = [
    "BatchNormalization", "Clip", "CumSum", "DequantizeLinear", "GroupNormalization", "Hardmax",
    "InstanceNormalization", "LayerNormalization", "LogSoftmax", "LpNormalization", "PRelu",
    "QuantizeLinear", "RMSNormalization", "RotaryEmbedding", "ScatterElements", "ScatterND",
    "Softmax", "Trilu",
];
#[rustfmt::skip]
pub const BROADCASTING: [&str; 19] = [
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean",
    "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor",
];

/// Whether an operator's result has the shape of its first input.
pub fn keeps_shape(op: &str) -> bool {
    ELEMENTWISE.contains(&op) || SAME_SHAPE.contains(&op)
}

/// Exporters write a bound beyond this for the end of an axis, and TensorRT has no longer one.
const ENDLESS: i64 = i32::MAX as i64;

pub(super) type Shape = Vec<Inferred>;

/// What a Slice keeps of one axis.
#[derive(Clone)]
pub struct Span {
    pub start: Extent,
    pub step: i64,
    pub length: Extent,
}

impl Span {
    fn new(whole: &Extent, start: &Extent, end: &Extent, step: i64) -> Option<Self> {
        let place = |at: &Extent, lowest: i64, highest: Extent| {
            let at = match at.fixed() {
                Some(ENDLESS..) => return Some(highest),
                Some(at) if at <= -ENDLESS => return Some(lowest.into()),
                Some(..0) => at.plus(whole)?,
                _ => at.is_at_least(0).then(|| at.clone())?,
            };
            let [_, raised] = at.ordered(&lowest.into())?;
            // A size is not negative, whether or not its formula shows that.
            match raised.is(0) && step > 0 {
                true => Some(raised),
                false => raised.ordered(&highest).map(|[low, _]| low),
            }
        };
        let (start, end) = match step > 0 {
            true => (
                place(start, 0, whole.clone())?,
                place(end, 0, whole.clone())?,
            ),
            false => {
                let last = whole.offset(-1)?;
                (place(start, 0, last.clone())?, place(end, -1, last)?)
            }
        };
        let distance = end.minus(&start)?.scaled(step.signum())?;
        let [_, distance] = match distance == *whole {
            true => [0.into(), distance],
            false => distance.ordered(&0.into())?,
        };
        Some(Self {
            start,
            step,
            length: distance.ceil_div(step.checked_abs()?)?,
        })
    }
}

pub(super) fn broadcast(a: &[Inferred], b: &[Inferred]) -> Shape {
    let from_end = |shape: &[Inferred], back: usize| {
        let size = shape.iter().nth_back(back);
        size.map_or(Some(1.into()), Clone::clone)
    };
    // Of two open sizes that may differ, either could be the 1.
    let size = |back| match (from_end(a, back), from_end(b, back)) {
        (Some(one), other) | (other, Some(one)) if one.is(1) => other,
        (Some(fixed), _) | (_, Some(fixed)) if fixed.fixed().is_some() => Some(fixed),
        (Some(long), _) | (_, Some(long)) if long.is_at_least(2) => Some(long),
        (a, b) => a.filter(|a| Some(a) == b.as_ref()),
    };
    (0..a.len().max(b.len())).rev().map(size).collect()
}

/// What each operator makes of what is known of its inputs.
pub(super) struct Rules<'a> {
    pub sizes: &'a Sizes,
    pub node: &'a Node,
}

impl Sizes {
    pub(super) fn rules<'a>(&'a self, node: &'a Node) -> Rules<'a> {
        Rules { sizes: self, node }
    }

    /// What a Slice keeps of each axis.
    pub fn spans(&self, slice: &Node) -> Option<Vec<Option<Span>>> {
        self.rules(slice).spans()
    }

    /// The axes that a reduction or an ArgMax goes over.
    pub fn reduced_axes(&self, reduction: &Node) -> Option<Vec<i64>> {
        self.rules(reduction).reduced_axes()
    }

    /// What a Pad adds before and after each axis.
    pub fn padding(&self, pad: &Node) -> Option<Vec<[Option<Extent>; 2]>> {
        self.rules(pad).padding()
    }
}

impl Rules<'_> {
    pub(super) fn input(&self, position: usize) -> Option<Shape> {
        let shape = self.sizes.shape(self.node.input_at(position))?;
        Some(shape.iter().cloned().map(Some).collect())
    }

    pub(super) fn input_list(&self, position: usize) -> Option<Shape> {
        self.sizes.list(self.node.input_at(position))
    }

    pub(super) fn integers(&self, position: usize) -> Option<Vec<i64>> {
        self.sizes.integers(self.node.input_at(position))
    }

    pub(super) fn has(&self, position: usize) -> bool {
        !self.node.input_at(position).is_empty()
    }

    pub(super) fn axis(&self, rank: usize) -> Option<usize> {
        axis_in(rank, self.node.int("axis").unwrap_or(0))
    }

    /// They are an attribute in older opsets.
    fn axes(&self) -> Option<Vec<i64>> {
        let listed = self.node.ints("axes").map(<[i64]>::to_vec);
        listed.or_else(|| self.integers(1))
    }

    /// The sizes that a Shape node gives.
    pub(super) fn shape_part(&self) -> Option<Shape> {
        let shape = self.input(0)?;
        let rank = shape.len() as i64;
        let [start, end] = [("start", 0), ("end", rank)].map(|(name, usual)| {
            let at = self.node.int(name).unwrap_or(usual);
            (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize
        });
        Some(shape[start..end.max(start)].to_vec())
    }

    pub(super) fn shape(&self, position: usize) -> Option<Shape> {
        let node = self.node;
        match node.standard_op() {
            "Split" => self.split(position),
            "LSTM" | "GRU" | "RNN" if node.int("layout").unwrap_or(0) == 0 => {
                let size = |position, axis: usize| self.input(position)?.get(axis)?.clone();
                let width = node.int("hidden_size").map(Extent::from);
                Some([size(0, 0), size(1, 0), size(0, 1), width][position.min(1)..].into())
            }
            _ if position > 0 => None,
            op if keeps_shape(op) => self.input(0),
            op if BROADCASTING.contains(&op) => (0..node.input.len())
                .try_fold(Vec::new(), |all, at| {
                    Some(broadcast(&all, &self.input(at)?))
                }),
            op if op.starts_with("Reduce") || ["ArgMax", "ArgMin"].contains(&op) => {
                let left = (node.int("keepdims") != Some(0)).then_some(1);
                without(self.input(0)?, &self.reduced_axes()?, left)
            }
            "Constant" => Some(known(&constant_value(node)?.dims)),
            "ConstantOfShape" => self.input_list(0),
            "Expand" => Some(broadcast(&self.input(0)?, &self.input_list(1)?)),
            "Shape" => Some(vec![self.shape_part().map(|it| (it.len() as i64).into())]),
            "Range" => Some(vec![self.range_length()]),
            "RandomNormal" | "RandomUniform" => Some(known(node.ints("shape")?)),
            "NonZero" => Some(vec![None; 2]),
            "GatherElements" => self.input(1),
            "Flatten" => Some(self.flattened().unwrap_or(vec![None; 2])),
            "Tile" => {
                let repeats = self.input_list(1).unwrap_or_default();
                let tiled =
                    |(axis, size): (usize, Inferred)| size?.times(repeats.get(axis)?.as_ref()?);
                Some(self.input(0)?.into_iter().enumerate().map(tiled).collect())
            }
            "Resize" => self.resized(),
            "STFT" => self.spectra(),
            "DepthToSpace" => self.shuffled(),
            "Conv" | "ConvTranspose" | "AveragePool" | "MaxPool" | "LpPool" => self.convolution(),
            "Gemm" => Some(self.product().unwrap_or(vec![None; 2])),
            "MatMul" | "Einsum" => self.product(),
            "Attention" => {
                let mut shape = self.input(0)?;
                let is_split = shape.len() == 4;
                *shape.last_mut()? = self
                    .input(2)
                    .filter(|_| is_split)
                    .and_then(|mut v| v.pop()?);
                Some(shape)
            }
            "Transpose" => match (node.ints("perm"), self.input(0)) {
                (Some(order), input) => {
                    let size =
                        |&axis: &i64| input.as_ref()?.get(usize::try_from(axis).ok()?)?.clone();
                    Some(order.iter().map(size).collect())
                }
                (None, input) => Some(input?.into_iter().rev().collect()),
            },
            "Gather" => {
                let shape = self.input(0)?;
                let axis = self.axis(shape.len())?;
                Some([&shape[..axis], &self.input(1)?, &shape[axis + 1..]].concat())
            }
            "GatherND" if node.int("batch_dims").unwrap_or(0) == 0 => {
                let mut chosen = self.input(1)?;
                let depth = usize::try_from(chosen.pop()??.fixed()?).ok()?;
                Some([&chosen, self.input(0)?.get(depth..)?].concat())
            }
            "Squeeze" if !self.has(1) && node.ints("axes").is_none() => {
                let shape = self.sizes.shape(node.input_at(0))?;
                let long = shape.iter().filter(|size| !size.is(1));
                let is_plain = |size: &Extent| size.fixed().is_some() || size.is_at_least(2);
                (long.clone().all(is_plain)).then(|| long.cloned().map(Some).collect())
            }
            "Squeeze" => without(self.input(0)?, &self.axes()?, None),
            "Unsqueeze" => {
                let (mut shape, axes) = (self.input(0)?, self.axes()?);
                let rank = shape.len() + axes.len();
                for axis in (0..rank).filter(|&axis| names(&axes, rank, axis)) {
                    shape.insert(axis.min(shape.len()), Some(1.into()));
                }
                Some(shape)
            }
            "Reshape" => self.reshape(),
            "Concat" => self.concat(),
            "Slice" => {
                let spans = self.spans()?.into_iter();
                Some(spans.map(|span| Some(span?.length)).collect())
            }
            "Pad" => {
                let padding = self.padding();
                let padded = |(axis, size): (usize, Inferred)| {
                    let [before, after] = padding.as_ref()?.get(axis)?.clone();
                    size?.plus(&before?)?.plus(&after?)
                };
                Some(self.input(0)?.into_iter().enumerate().map(padded).collect())
            }
            _ => None,
        }
    }

    fn range_length(&self) -> Inferred {
        let [start, end, step] = [0, 1, 2].map(|position| self.input_list(position)?.pop()?);
        let [_, distance] = end?.minus(&start?)?.ordered(&0.into())?;
        distance.ceil_div(step?.fixed()?)
    }

    fn reduced_axes(&self) -> Option<Vec<i64>> {
        let node = self.node;
        if node.standard_op().starts_with("Arg") {
            return Some(vec![node.int("axis").unwrap_or(0)]);
        }
        let is_listed = self.has(1) || node.ints("axes").is_some();
        let mut axes = if is_listed { self.axes()? } else { Vec::new() };
        if axes.is_empty() && node.int("noop_with_empty_axes") != Some(1) {
            axes.extend(0..self.input(0)?.len() as i64);
        }
        Some(axes)
    }

    fn flattened(&self) -> Option<Shape> {
        let shape = self.sizes.shape(self.node.input_at(0))?;
        let axis = self.node.int("axis").unwrap_or(1);
        let (rows, columns) = shape.split_at(axis_in(shape.len(), axis)?);
        Some(vec![Extent::product(rows), Extent::product(columns)])
    }

    fn product(&self) -> Option<Shape> {
        let Labels { inputs, output } = self.sizes.labels(self.node)?;
        let size = |label: &u8| {
            let own = inputs.iter().enumerate().filter_map(|(position, labels)| {
                let axis = labels.iter().position(|own| own == label)?;
                Some(self.input(position)?.swap_remove(axis))
            });
            own.fold(Vec::new(), |all, size| broadcast(&all, &[size]))
                .pop()?
        };
        Some(output.iter().map(size).collect())
    }

    fn reshape(&self) -> Option<Shape> {
        let (wanted, input) = (self.input_list(1)?, self.input(0));
        let copies = self.node.int("allowzero") != Some(1);
        let stated = |(axis, size): (usize, &Inferred)| {
            let (size, old) = (size.clone()?, || input.as_ref()?.get(axis)?.clone());
            // An open size that came to 0 or -1 would mean something else.
            let is_plain = size.is_at_least(copies.into()) || old().as_ref() == Some(&size);
            match size.is(0) && copies {
                true => old(),
                false => is_plain.then_some(size),
            }
        };
        let mut shape = Vec::from_iter(wanted.iter().enumerate().map(stated));
        if let Some(open) = wanted.iter().position(|size| *size == Some((-1).into())) {
            shape.remove(open);
            shape.insert(open, input.and_then(|input| left_over(input, &shape)));
        }
        Some(shape)
    }

    fn concat(&self) -> Option<Shape> {
        let parts = Vec::from_iter((0..self.node.input.len()).map(|at| self.input(at)));
        let rank = parts.iter().flatten().next()?.len();
        let joined = self.axis(rank)?;
        let size = |axis: usize| {
            let mut sizes = parts.iter().map(|part| part.as_ref()?.get(axis)?.clone());
            match axis == joined {
                true => sizes.try_fold(Extent::from(0), |sum, size| sum.plus(&size?)),
                false => sizes.flatten().min_by_key(|size| size.fixed().is_none()),
            }
        };
        Some((0..rank).map(size).collect())
    }

    fn split(&self, position: usize) -> Option<Shape> {
        let mut shape = self.input(0)?;
        let (axis, parts) = (self.axis(shape.len())?, self.node.output.len() as i64);
        shape[axis] = match self.has(1) || self.node.ints("split").is_some() {
            true => self
                .input_list(1)
                .and_then(|sizes| sizes.get(position)?.clone()),
            false => shape[axis].take().and_then(|size| {
                // The last part takes what the others leave.
                let part = size.ceil_div(parts)?;
                match position as i64 + 1 == parts {
                    true => size.minus(&part.scaled(parts - 1)?),
                    false => Some(part),
                }
            }),
        };
        Some(shape)
    }

    pub(super) fn spans(&self) -> Option<Vec<Option<Span>>> {
        let shape = self.sizes.shape(self.node.input_at(0))?;
        let [starts, ends, steps] = [1, 2, 4].map(|position| self.input_list(position));
        let axes = match self.has(3) {
            true => self.integers(3),
            false => starts.as_ref().map(|it| (0..it.len() as i64).collect()),
        };
        let Some(axes) = axes else {
            return Some(vec![None; shape.len()]);
        };
        let span = |(axis, whole): (usize, &Extent)| {
            let is_own = |&listed: &i64| axis_in(shape.len(), listed) == Some(axis);
            let Some(at) = axes.iter().position(is_own) else {
                return Span::new(whole, &0.into(), &ENDLESS.into(), 1);
            };
            let of = |list: &Option<Shape>| list.as_ref()?.get(at)?.clone();
            let step = if self.has(4) { of(&steps)?.fixed()? } else { 1 };
            Span::new(whole, &of(&starts)?, &of(&ends)?, step)
        };
        Some(shape.iter().enumerate().map(span).collect())
    }

    fn padding(&self) -> Option<Vec<[Inferred; 2]>> {
        let pads = self.input_list(1)?;
        let (rank, axes) = match self.has(3) {
            true => (self.input(0)?.len(), self.integers(3)?),
            false => (pads.len() / 2, (0..pads.len() as i64 / 2).collect()),
        };
        (pads.len() == 2 * axes.len()).then_some(())?;
        let mut padding = vec![[Some(0.into()), Some(0.into())]; rank];
        for (at, &axis) in axes.iter().enumerate() {
            padding[axis_in(rank, axis)?] = [pads[at].clone(), pads[at + axes.len()].clone()];
        }
        Some(padding)
    }
}

/// The size that a Reshape gives its open axis, beside those that are `stated`.
fn left_over(input: Shape, stated: &[Inferred]) -> Inferred {
    let mut input: Vec<Extent> = input.into_iter().collect::<Option<_>>()?;
    let mut others = Vec::new();
    for size in stated {
        let size = size.as_ref()?;
        match input.iter().position(|own| own == size) {
            Some(same) => drop(input.remove(same)),
            None => others.push(size),
        }
    }
    Extent::product(&input)?.exact_div(&Extent::product(others)?)
}

fn names(axes: &[i64], rank: usize, axis: usize) -> bool {
    axes.iter().any(|&it| axis_in(rank, it) == Some(axis))
}

/// The shape with `axes` dropped, or with `left` in their place.
fn without(shape: Shape, axes: &[i64], left: Option<i64>) -> Option<Shape> {
    let size = |axis: usize| match names(axes, shape.len(), axis) {
        true => left.map(|left| Some(left.into())),
        false => Some(shape[axis].clone()),
    };
    let is_valid = axes.iter().all(|&it| axis_in(shape.len(), it).is_some());
    is_valid.then(|| (0..shape.len()).filter_map(size).collect())
}
