//! The values of the small tensors in which a graph computes its sizes.
//!
//! Exporters do some of that in float32, which is taken as exact. It is so below 2^24, and above
//! that a graph would round its own lengths.

use super::extent::Extent;
use super::shapes::{Rules, Span};
use super::table::{Inferred, Kind, LONGEST, Values};
use crate::onnx::{axis_in, constant_value};

/// Every index into a small tensor, in row-major order.
fn indices(dims: &[i64]) -> Option<Vec<Vec<i64>>> {
    let count = dims.iter().try_fold(1i64, |all, &it| all.checked_mul(it))?;
    let index = |mut place: i64| {
        let mut index = vec![0; dims.len()];
        for (at, dim) in index.iter_mut().zip(dims).rev() {
            (*at, place) = (place % dim, place / dim);
        }
        index
    };
    (count <= LONGEST as i64).then(|| (0..count).map(index).collect())
}

fn is_less(a: &Extent, b: &Extent) -> Option<bool> {
    match b.is_at_most(a) {
        true => Some(false),
        false => a.offset(1)?.is_at_most(b).then_some(true),
    }
}

fn is_equal(a: &Extent, b: &Extent) -> Option<bool> {
    let differs = [is_less(a, b), is_less(b, a)].contains(&Some(true));
    (a == b || differs).then_some(!differs)
}

impl Rules<'_> {
    fn kind(&self, position: usize) -> Option<Kind> {
        Some(self.sizes.values.get(self.node.input_at(position))?.kind)
    }

    fn dims(&self, position: usize) -> Option<Vec<i64>> {
        self.sizes.dims(self.node.input_at(position))
    }

    /// An input's item, with broadcasting.
    fn item(&self, position: usize, index: &[i64]) -> Inferred {
        let (values, dims) = (
            self.sizes.values.get(self.node.input_at(position))?,
            self.dims(position)?,
        );
        let own = &index[index.len().checked_sub(dims.len())?..];
        let place = dims.iter().zip(own).try_fold(0, |place, (&dim, &at)| {
            let at = if dim == 1 { 0 } else { at };
            (0..dim).contains(&at).then(|| place * dim + at)
        });
        values.items.get(place? as usize)?.clone()
    }

    /// Of the node's first output, whose shape must be settled.
    pub(super) fn values(&self) -> Option<Values> {
        let node = self.node;
        let all = indices(&self.sizes.dims(node.output_at(0))?)?;
        let each = |kind: Kind, item: &dyn Fn(&[i64]) -> Inferred| {
            let items = all.iter().map(|index| item(index)).collect();
            Some(Values { items, kind })
        };
        let values = match node.standard_op() {
            "Constant" => Values::stored(&*constant_value(node)?),
            "ConstantOfShape" => {
                let value = Values::stored(node.attribute("value")?.t.as_ref()?)?;
                each(value.kind, &|_| value.items.first()?.clone())
            }
            "Shape" => Some(Values {
                items: self.shape_part()?,
                kind: Kind::Integer,
            }),
            "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten" => {
                self.sizes.values.get(node.input_at(0)).cloned()
            }
            "Expand" => each(self.kind(0)?, &|index| self.item(0, index)),
            "Concat" => {
                let mut kinds = (0..node.input.len()).filter_map(|at| self.kind(at));
                let kind = kinds.next()?;
                kinds.all(|other| other == kind).then_some(())?;
                each(kind, &|index| self.joined(index))
            }
            "Gather" | "Slice" | "Transpose" => {
                each(self.kind(0)?, &|index| self.item(0, &self.source(index)?))
            }
            "Cast" => match (self.kind(0)?, Kind::of(node.cast_target()?)?) {
                (from, Kind::Integer) => each(Kind::Integer, &|index| {
                    self.item(0, index)?.truncating_div(from.divisor())
                }),
                (from, _) => each(Kind::Float(from.divisor()), &|index| self.item(0, index)),
            },
            op @ ("Ceil" | "Floor") => {
                let divisor = self.kind(0)?.divisor();
                each(Kind::Float(1), &|index| match op {
                    "Ceil" => self.item(0, index)?.ceil_div(divisor),
                    _ => self.item(0, index)?.floor_div(divisor),
                })
            }
            "Neg" => each(self.kind(0)?, &|index| self.item(0, index)?.scaled(-1)),
            "Where" if self.kind(1) == self.kind(2) => each(self.kind(1)?, &|index| {
                self.item(
                    if self.item(0, index)?.fixed()? == 0 {
                        2
                    } else {
                        1
                    },
                    index,
                )
            }),
            "Div" if self.kind(0)? == Kind::Float(1) => match self.integers(1)?[..] {
                [divisor @ 1..=i64::MAX] => each(Kind::Float(divisor), &|at| self.item(0, at)),
                _ => None,
            },
            op @ ("Add" | "Sub") => {
                let kinds = [self.kind(0)?, self.kind(1)?];
                let [left, right] = kinds.map(Kind::divisor);
                // The sum of two rounded fractions may miss a whole number.
                (left == 1 || right == 1).then_some(())?;
                each(kinds[usize::from(left == 1)], &|index| {
                    let sign = if op == "Add" { 1 } else { -1 };
                    let term = self.item(1, index)?.scaled(sign * left)?;
                    self.item(0, index)?.scaled(right)?.plus(&term)
                })
            }
            op if node.input.len() == 2 && self.kind(0)?.divisor() == 1 => {
                let kind = self.kind(0).filter(|&kind| self.kind(1) == Some(kind))?;
                each(kind, &|index| {
                    self.binary(op, &self.item(0, index)?, &self.item(1, index)?)
                })
            }
            _ => None,
        };
        values.filter(|values| values.items.len() == all.len())
    }

    fn binary(&self, op: &str, a: &Extent, b: &Extent) -> Inferred {
        let truth = |holds: Option<bool>| Some(i64::from(holds?).into());
        match op {
            "Mul" => a.times(b),
            "Div" => a.truncating_div(b.fixed()?),
            "Mod" if self.node.int("fmod") != Some(1) || a.is_at_least(0) => {
                a.minus(&a.floor_div(b.fixed()?)?.times(b)?)
            }
            "Min" => a.ordered(b).map(|[low, _]| low),
            "Max" => a.ordered(b).map(|[_, high]| high),
            "Equal" => truth(is_equal(a, b)),
            "Less" => truth(is_less(a, b)),
            "Greater" => truth(is_less(b, a)),
            _ => None,
        }
    }

    fn joined(&self, index: &[i64]) -> Inferred {
        let (axis, mut index) = (self.axis(index.len())?, index.to_vec());
        for position in 0..self.node.input.len() {
            let length = *self.dims(position)?.get(axis)?;
            if index[axis] < length {
                return self.item(position, &index);
            }
            index[axis] -= length;
        }
        None
    }

    /// The index into the first input from which a Gather, Slice or Transpose takes an item.
    fn source(&self, index: &[i64]) -> Option<Vec<i64>> {
        let dims = self.dims(0)?;
        match self.node.standard_op() {
            "Gather" => {
                let (before, rest) = index.split_at_checked(self.axis(dims.len())?)?;
                let (chosen, after) = rest.split_at_checked(self.dims(1)?.len())?;
                let at = axis_in(dims[before.len()] as usize, self.item(1, chosen)?.fixed()?)?;
                Some([before, &[at as i64], after].concat())
            }
            "Slice" => {
                let place = |(span, at): (Option<Span>, &i64)| {
                    let span = span?;
                    span.start.fixed()?.checked_add(at.checked_mul(span.step)?)
                };
                self.spans()?.into_iter().zip(index).map(place).collect()
            }
            _ => {
                let place = |axis: i64| match self.node.ints("perm") {
                    Some(order) => index.get(order.iter().position(|&it| it == axis)?),
                    None => index.iter().nth_back(axis as usize),
                };
                (0..dims.len() as i64)
                    .map(|it| place(it).copied())
                    .collect()
            }
        }
    }
}
