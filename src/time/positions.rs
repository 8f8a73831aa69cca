//! What a tensor holds at every length, where that follows from positions alone, as a mask's does.

use crate::onnx::{DataType, Extent, Index, Node, Sizes, axis_in};
use std::collections::HashMap;

/// Positions and their sums stay far below this, so none overflows.
const LARGEST: i64 = i32::MAX as i64;
/// In a stored list that may be a ramp, such as the places of a frame.
const MOST_INDICES: u64 = 1 << 14;

/// Values that depend only on the column less the row, of the last two axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagonals {
    /// Each value with the first diagonal that has it, in rising order. Neighbours differ.
    pub runs: Vec<(i64, f64)>,
}

impl Diagonals {
    /// `value` changes at most at `edges`.
    fn new(edges: impl IntoIterator<Item = i64>, value: impl Fn(i64) -> f64) -> Self {
        let mut edges = Vec::from_iter(edges.into_iter().filter(|&edge| edge != i64::MIN));
        edges.sort_unstable();
        let first = (i64::MIN, value(edges.first().map_or(0, |edge| edge - 1)));
        let later = edges.into_iter().map(|edge| (edge, value(edge)));
        let mut runs = Vec::from_iter([first].into_iter().chain(later));
        runs.dedup_by_key(|run| run.1);
        Self { runs }
    }

    pub fn uniform(value: f64) -> Self {
        Self::new([], |_| value)
    }

    pub fn at(&self, diagonal: i64) -> f64 {
        self.runs[self.runs.partition_point(|run| run.0 <= diagonal) - 1].1
    }

    pub fn combined(all: &[Self], with: impl Fn(&[f64]) -> f64) -> Self {
        let edges = all.iter().flat_map(|one| &one.runs).map(|run| run.0);
        Self::new(edges, |at| {
            with(&Vec::from_iter(all.iter().map(|it| it.at(at))))
        })
    }

    fn only_value(&self) -> Option<f64> {
        (self.runs.len() == 1).then(|| self.runs[0].1)
    }
}

/// `start`, plus each index times its axis's slope.
#[derive(Clone, PartialEq)]
struct Ramp {
    start: i64,
    slopes: Vec<i64>,
}

impl Ramp {
    /// Of `factor` times each ramp, which all have `rank` axes.
    fn sum(rank: usize, terms: &[(i64, Self)]) -> Option<Self> {
        let total = |part: &dyn Fn(&Self) -> Option<i64>| {
            let add = |sum: i64, (factor, ramp): &(i64, Self)| {
                sum.checked_add(part(ramp)?.checked_mul(*factor)?)
            };
            let sum = terms.iter().try_fold(0, add);
            sum.filter(|sum| (-LARGEST..=LARGEST).contains(sum))
        };
        let slopes = (0..rank).map(|axis| total(&|ramp| ramp.slopes.get(axis).copied()));
        Some(Self {
            start: total(&|ramp| Some(ramp.start))?,
            slopes: slopes.collect::<Option<_>>()?,
        })
    }

    /// The one that has these values, in row-major order.
    fn through(values: &[f64], dims: &[i64]) -> Option<Self> {
        let whole =
            |it: &f64| (it.fract() == 0.0 && it.abs() <= LARGEST as f64).then_some(*it as i64);
        let values: Vec<i64> = values.iter().map(whole).collect::<Option<_>>()?;
        let stride = |axis: usize| dims[axis + 1..].iter().product::<i64>();
        let slope = |axis: usize| match dims[axis] {
            1 => Some(0),
            _ => Some(values.get(stride(axis) as usize)? - values[0]),
        };
        let slopes: Vec<i64> = (0..dims.len()).map(slope).collect::<Option<_>>()?;
        let rise = |at: i64| -> i64 {
            (0..dims.len())
                .map(|axis| at / stride(axis) % dims[axis] * slopes[axis])
                .sum()
        };
        let fits = (0..)
            .zip(&values)
            .all(|(at, &value)| value == values[0] + rise(at));
        fits.then_some(Self {
            start: values[0],
            slopes,
        })
    }

    fn level(&self) -> Option<i64> {
        self.slopes.iter().all(|&it| it == 0).then_some(self.start)
    }

    /// Where `holds` is true of it. That may change only about the values in `bounds`.
    fn tested(&self, bounds: [i64; 2], holds: impl Fn(i64) -> bool) -> Option<Diagonals> {
        let [leading @ .., row, column @ (1 | -1)] = &self.slopes[..] else {
            return None;
        };
        (*row == -column && leading.iter().all(|&slope| slope == 0)).then_some(())?;
        let edges = bounds.map(|bound| (bound - self.start) * column);
        let edges = edges.into_iter().flat_map(|edge| [edge, edge + 1]);
        Some(Diagonals::new(edges, |at| {
            holds(self.start + at * column).into()
        }))
    }
}

#[derive(Clone)]
enum Pattern {
    /// Also for one value throughout.
    Diagonals(Diagonals),
    Ramp(Ramp),
    /// The magnitude of a ramp.
    Distance(Ramp),
}

pub struct Positions<'a> {
    index: &'a Index<'a>,
    sizes: &'a Sizes,
    patterns: HashMap<&'a str, Pattern>,
}

impl<'a> Positions<'a> {
    /// Works out `tensors`, and what they are computed from.
    pub fn behind(index: &'a Index<'a>, sizes: &'a Sizes, tensors: &[&'a str]) -> Self {
        let is_shape = |name: &str| index.written_by(name, "Shape").is_some();
        let needed = index.upstream(tensors.iter().copied(), is_shape);
        let mut positions = Self {
            index,
            sizes,
            patterns: HashMap::new(),
        };
        for name in index.graph.defined().filter(|name| needed.contains(name)) {
            let pattern = (positions.known(name)).or_else(|| positions.computed(name));
            positions.patterns.extend(pattern.map(|it| (name, it)));
        }
        positions
    }

    /// The start and the slopes of indices that never fall, and so never count from the end.
    pub fn rising(&self, tensor: &str) -> Option<(i64, Vec<i64>)> {
        let Ramp { start, slopes } = self.ramp(tensor, self.sizes.shape(tensor)?)?;
        (start >= 0 && slopes.iter().all(|&it| it >= 0)).then_some((start, slopes))
    }

    /// None unless the tensor still has them when it is broadcast to `shape`.
    pub fn diagonals(&self, tensor: &str, shape: &[Extent]) -> Option<Diagonals> {
        let Pattern::Diagonals(diagonals) = self.patterns.get(tensor)? else {
            return None;
        };
        let is_whole = || Some(self.sizes.shape(tensor)?.last_chunk::<2>()? == shape.last_chunk()?);
        (diagonals.only_value().is_some() || is_whole()?).then(|| diagonals.clone())
    }

    fn number(&self, tensor: &str) -> Option<f64> {
        self.diagonals(tensor, &[])?.only_value()
    }

    fn integer(&self, tensor: &str) -> Option<i64> {
        let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() <= LARGEST as f64;
        self.number(tensor).filter(is_whole).map(|it| it as i64)
    }

    fn ramp(&self, tensor: &str, shape: &[Extent]) -> Option<Ramp> {
        let Some(Pattern::Ramp(ramp)) = self.patterns.get(tensor) else {
            let (start, slopes) = (self.integer(tensor)?, vec![0; shape.len()]);
            return Some(Ramp { start, slopes });
        };
        self.broadcast(ramp, tensor, shape)
    }

    /// An open axis that is not the result's might be 1, and would then repeat its first value.
    fn broadcast(&self, ramp: &Ramp, tensor: &str, shape: &[Extent]) -> Option<Ramp> {
        let own = self.sizes.shape(tensor)?;
        let mut slopes = vec![0; shape.len().checked_sub(own.len())?];
        for (&slope, size) in ramp.slopes.iter().zip(own) {
            let slope = if size.is(1) { 0 } else { slope };
            (slope == 0 || *size == shape[slopes.len()]).then_some(())?;
            slopes.push(slope);
        }
        Some(Ramp { slopes, ..*ramp })
    }

    /// A small constant, or a size, that has one value throughout or is a ramp of integers.
    fn known(&self, tensor: &str) -> Option<Pattern> {
        let sizes = || {
            Some(
                self.sizes
                    .integers(tensor)?
                    .iter()
                    .map(|&it| it as f64)
                    .collect(),
            )
        };
        let small = self.index.constant(tensor).filter(|it| {
            let most = if it.element_type().is_float() {
                64
            } else {
                MOST_INDICES
            };
            it.element_count().is_some_and(|count| count <= most)
        });
        let values: Vec<f64> = small.and_then(|it| it.values().ok()).or_else(sizes)?;
        let first = *values.first()?;
        match values.iter().all(|&value| value == first) {
            true => Some(Pattern::Diagonals(Diagonals::uniform(first))),
            false => Ramp::through(&values, &self.sizes.dims(tensor)?).map(Pattern::Ramp),
        }
    }

    fn computed(&self, tensor: &str) -> Option<Pattern> {
        let (node, shape) = (self.index.producer(tensor)?, self.sizes.shape(tensor)?);
        if let Some(diagonals) = self.of_diagonals(node, shape) {
            return Some(Pattern::Diagonals(diagonals));
        }
        if node.is("Abs") {
            return self.ramp(node.input_at(0), shape).map(Pattern::Distance);
        }
        let mut ramp = self.of_ramps(node, shape)?;
        let single = shape.iter().map(|size| size.is(1));
        for (slope, _) in ramp.slopes.iter_mut().zip(single).filter(|it| it.1) {
            *slope = 0;
        }
        Some(match ramp.level() {
            Some(level) => Pattern::Diagonals(Diagonals::uniform(level as f64)),
            None => Pattern::Ramp(ramp),
        })
    }

    fn of_diagonals(&self, node: &Node, shape: &[Extent]) -> Option<Diagonals> {
        let input = |position| self.diagonals(node.input_at(position), shape);
        let each = |count: usize, with: &dyn Fn(&[f64]) -> f64| {
            let inputs = (0..count).map(input).collect::<Option<Vec<_>>>()?;
            Some(Diagonals::combined(&inputs, with))
        };
        let op = node.standard_op();
        if let Some(holds) = comparison(op) {
            return each(2, &|it| holds(it[0], it[1]).into())
                .or_else(|| self.compared(node, shape));
        }
        match op {
            "ConstantOfShape" => Some(Diagonals::uniform(match node.attribute("value") {
                Some(value) => *value.t.as_ref()?.values().ok()?.first()?,
                None => 0.0,
            })),
            // Each keeps the last two axes, or `input` would give None.
            "Identity" | "Expand" | "Reshape" | "Unsqueeze" | "Squeeze" => input(0),
            "Slice" => {
                let spans = self.sizes.spans(node)?;
                let mut last = spans.iter().rev().take(2);
                let is_forward = last.all(|it| it.as_ref().is_some_and(|span| span.step == 1));
                input(0).filter(|it| is_forward || it.only_value().is_some())
            }
            "Gather" | "GatherND" | "Transpose" => input(0).filter(|it| it.only_value().is_some()),
            "Cast" => node
                .cast_target()
                .and_then(|to| each(1, &|it| to.cast(it[0]))),
            "Not" => each(1, &|it| 1.0 - it[0]),
            "And" | "Mul" => each(2, &|it| it[0] * it[1]),
            "Or" => each(2, &|it| it[0].max(it[1])),
            "Add" => each(2, &|it| it[0] + it[1]),
            "Sub" => each(2, &|it| it[0] - it[1]),
            "Where" => each(3, &|it| if it[0] == 0.0 { it[2] } else { it[1] }),
            "Trilu" => {
                let edge = match node.input_at(1) {
                    "" => 0,
                    name => self.integer(name)?,
                };
                let kept = Diagonals::new([edge, edge + 1], |at| match node.int("upper") {
                    Some(0) => (at <= edge).into(),
                    _ => (at >= edge).into(),
                });
                let masked = |it: &[f64]| if it[0] == 0.0 { 0.0 } else { it[1] };
                Some(Diagonals::combined(&[kept, input(0)?], masked))
            }
            _ => None,
        }
    }

    fn compared(&self, node: &Node, shape: &[Extent]) -> Option<Diagonals> {
        let holds = comparison(node.standard_op())?;
        let (left, right) = (node.input_at(0), node.input_at(1));
        if let Some(Pattern::Distance(ramp)) = self.patterns.get(left) {
            let (ramp, bound) = (self.broadcast(ramp, left, shape)?, self.integer(right)?);
            return ramp.tested([-bound, bound], |it| holds(it.abs() as f64, bound as f64));
        }
        let terms = [(1, self.ramp(left, shape)?), (-1, self.ramp(right, shape)?)];
        Ramp::sum(shape.len(), &terms)?.tested([0; 2], |it| holds(it as f64, 0.0))
    }

    fn of_ramps(&self, node: &Node, shape: &[Extent]) -> Option<Ramp> {
        let input = |position| self.ramp(node.input_at(position), shape);
        let sum = |terms: &[(i64, Ramp)]| Ramp::sum(shape.len(), terms);
        let first = node.input_at(0);
        let own = || self.ramp(first, self.sizes.shape(first)?);
        let ramp = match node.standard_op() {
            "Range" => Ramp {
                start: self.integer(first)?,
                slopes: vec![self.integer(node.input_at(2))?],
            },
            "Identity" | "Expand" => input(0)?,
            "Cast" => {
                let exact = [DataType::I64, DataType::I32, DataType::F32, DataType::F64];
                input(0).filter(|_| exact.map(Some).contains(&node.cast_target()))?
            }
            "Neg" => sum(&[(-1, input(0)?)])?,
            "Mul" => {
                let scaled = |at: usize| Some((self.integer(node.input_at(1 - at))?, input(at)?));
                sum(&[scaled(0).or_else(|| scaled(1))?])?
            }
            "Add" => sum(&[(1, input(0)?), (1, input(1)?)])?,
            "Sub" => sum(&[(1, input(0)?), (-1, input(1)?)])?,
            "Reshape" | "Squeeze" | "Unsqueeze" => {
                let (ramp, old) = (own()?, self.sizes.shape(first)?);
                let is_long = |size: &&Extent| !size.is(1);
                old.iter()
                    .filter(is_long)
                    .eq(shape.iter().filter(is_long))
                    .then_some(())?;
                let mut kept = old
                    .iter()
                    .zip(ramp.slopes)
                    .filter(|(size, _)| is_long(size));
                let slope = |size| {
                    if is_long(&size) {
                        Some(kept.next()?.1)
                    } else {
                        Some(0)
                    }
                };
                let slopes = shape.iter().map(slope).collect::<Option<_>>()?;
                Ramp { slopes, ..ramp }
            }
            "Transpose" => {
                let ramp = own()?;
                let slope = |&axis: &i64| Some(ramp.slopes[axis_in(ramp.slopes.len(), axis)?]);
                let slopes = node
                    .ints("perm")?
                    .iter()
                    .map(slope)
                    .collect::<Option<_>>()?;
                Ramp { slopes, ..ramp }
            }
            "Slice" => {
                let mut ramp = own()?;
                for (slope, span) in ramp.slopes.iter().zip(self.sizes.spans(node)?) {
                    let skipped = span.filter(|span| span.step == 1)?.start.fixed()?;
                    ramp.start = ramp.start.checked_add(slope.checked_mul(skipped)?)?;
                }
                ramp
            }
            "CumSum" if node.attribute.iter().all(|it| it.i() == 0) => {
                let (start, mut slopes) = (self.integer(first)?, vec![0; shape.len()]);
                slopes[axis_in(shape.len(), self.integer(node.input_at(1))?)?] = start;
                Ramp { start, slopes }
            }
            "Concat" => self.joined(node, shape)?,
            "GatherND" => self.gathered(node, shape)?,
            _ => return None,
        };
        (ramp.slopes.len() == shape.len()).then(|| sum(&[(1, ramp)]))?
    }

    /// The ramp of the last part, if the others lead up to it.
    fn joined(&self, node: &Node, shape: &[Extent]) -> Option<Ramp> {
        let axis = axis_in(shape.len(), node.int("axis")?)?;
        let (last, earlier) = node.input.split_last()?;
        let mut ramp = self.ramp(last, self.sizes.shape(last)?)?;
        for part in earlier.iter().rev() {
            let own = self.sizes.shape(part)?;
            let before = ramp
                .slopes
                .get(axis)?
                .checked_mul(own.get(axis)?.fixed()?)?;
            ramp.start = ramp.start.checked_sub(before)?;
            (self.broadcast(&ramp, part, own)? == self.ramp(part, own)?).then_some(())?;
        }
        Some(ramp)
    }

    /// A ramp at indices that are ramps, one for each of its axes.
    fn gathered(&self, node: &Node, shape: &[Extent]) -> Option<Ramp> {
        let (data, indices) = (node.input_at(0), node.input_at(1));
        let (ramp, stack) = (
            self.ramp(data, self.sizes.shape(data)?)?,
            self.index.written_by(indices, "Concat")?,
        );
        let each = [shape, &[1.into()]].concat();
        (stack.input.len() == ramp.slopes.len()).then_some(())?;
        let slopes = vec![0; each.len()];
        let mut terms = vec![(1, Ramp { slopes, ..ramp })];
        for (part, slope) in stack.input.iter().zip(ramp.slopes) {
            (self.sizes.shape(part)? == each).then_some(())?;
            // A negative index counts from the end.
            let index = self.ramp(part, &each)?;
            (index.start >= 0 && index.slopes.iter().all(|&it| it >= 0)).then_some(())?;
            terms.push((slope, index));
        }
        Ramp::sum(shape.len(), &terms)
    }
}

fn comparison(op: &str) -> Option<fn(f64, f64) -> bool> {
    Some(match op {
        "Equal" => |a, b| a == b,
        "Less" => |a, b| a < b,
        "LessOrEqual" => |a, b| a <= b,
        "Greater" => |a, b| a > b,
        "GreaterOrEqual" => |a, b| a >= b,
        _ => return None,
    })
}
