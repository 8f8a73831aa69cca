//! Works out single elements of a tensor, as sums of other tensors' elements. Rounding is ignored.

use super::scope::Scope;
use crate::onnx::{Labels, Node, Sizes, axis_in};
use std::collections::HashMap;

/// For one element. A rotary embedding takes about thirty.
const MOST_VISITS: usize = 500;
const MOST_TERMS: usize = 64;
const WIDEST_PRODUCT: i64 = 2048;
const MOST_VALUES: u64 = 1 << 24;

/// An element that is not looked into.
pub type Unknown<'a> = (&'a str, Vec<i64>);

/// Each term is a number times an unknown, or a number alone.
pub type Sum<'a> = Vec<(Option<Unknown<'a>>, f64)>;

pub struct Elements<'a, 's> {
    scope: &'s Scope<'a>,
    /// The time axis of a tensor whose elements are unknowns.
    time_axis_of: &'s dyn Fn(&str) -> Option<usize>,
    constants: HashMap<&'a str, Option<Vec<f64>>>,
    dims: HashMap<&'a str, Option<Vec<i64>>>,
    slices: HashMap<&'a str, Option<Vec<[i64; 2]>>>,
    /// Each is needed by several terms of a product.
    known: HashMap<Unknown<'a>, Option<Sum<'a>>>,
    /// Of each constant that was read, the furthest place on each axis.
    furthest: HashMap<&'a str, Vec<i64>>,
    visits_left: usize,
}

fn number<'a>(value: f64) -> Sum<'a> {
    vec![(None, value)]
}

fn as_number(sum: &Sum) -> Option<f64> {
    let values = sum.iter().map(|term| term.0.is_none().then_some(term.1));
    values.sum()
}

fn scaled(mut sum: Sum, factor: f64) -> Sum {
    sum.iter_mut().for_each(|term| term.1 *= factor);
    sum
}

fn product<'a>(a: Sum<'a>, b: Sum<'a>) -> Option<Sum<'a>> {
    match as_number(&a) {
        Some(factor) => Some(scaled(b, factor)),
        None => Some(scaled(a, as_number(&b)?)),
    }
}

/// Of a Slice, for each axis.
fn starts_and_steps(sizes: &Sizes, slice: &Node) -> Option<Vec<[i64; 2]>> {
    let from_zero = sizes.integers(slice.input_at(1)) == Some(vec![0])
        && sizes.integers(slice.input_at(4)).is_none_or(|it| it == [1]);
    let each = sizes.spans(slice)?.into_iter().map(|span| match span {
        Some(span) => Some([span.start.fixed()?, span.step]),
        // The first rows of a table, as many as the signal needs.
        None => from_zero.then_some([0, 1]),
    });
    each.collect()
}

fn flat(index: &[i64], dims: &[i64]) -> Option<i64> {
    let next = |place: i64, (at, size): (&i64, &i64)| place.checked_mul(*size)?.checked_add(*at);
    index.iter().zip(dims).try_fold(0, next)
}

impl<'a, 's> Elements<'a, 's> {
    pub fn new(scope: &'s Scope<'a>, time_axis_of: &'s dyn Fn(&str) -> Option<usize>) -> Self {
        Self {
            scope,
            time_axis_of,
            constants: HashMap::new(),
            dims: HashMap::new(),
            slices: HashMap::new(),
            known: HashMap::new(),
            furthest: HashMap::new(),
            visits_left: 0,
        }
    }

    /// None if it is no such sum, or lies outside a stored table.
    pub fn of(&mut self, tensor: &'a str, index: &[i64]) -> Option<Sum<'a>> {
        self.visits_left = MOST_VISITS;
        self.element(tensor, index)
    }

    pub fn furthest(&self) -> &HashMap<&'a str, Vec<i64>> {
        &self.furthest
    }

    /// The values and the sizes of a constant that was read.
    pub fn table(&self, tensor: &str) -> Option<(&[f64], &[i64])> {
        let values = self.constants.get(tensor)?.as_deref();
        values.zip(self.dims.get(tensor)?.as_deref())
    }

    /// The labels' places in each operand of a product, for each term of an element of its result.
    pub fn terms(&mut self, node: &'a Node, index: &[i64]) -> Option<Vec<[Vec<i64>; 2]>> {
        let Labels { inputs, output } = self.scope.sizes.labels(node)?;
        let [left, right] = &inputs[..] else {
            return None;
        };
        let mut summed = (0..left.len()).filter(|&axis| !output.contains(&left[axis]));
        let axis = summed.next();
        let is_plain =
            |label: &u8| output.contains(label) || axis.map(|it| &left[it]) == Some(label);
        (summed.next().is_none() && right.iter().all(is_plain)).then_some(())?;
        let count = axis.map_or(Some(1), |axis| Some(self.dims(node.input_at(0))?[axis]))?;
        let place = |labels: &Vec<u8>, term: i64| {
            let own = |label| {
                output
                    .iter()
                    .position(|it| it == label)
                    .map_or(term, |it| index[it])
            };
            Vec::from_iter(labels.iter().map(own))
        };
        let terms = (0..count).map(|term| [place(left, term), place(right, term)]);
        (count <= WIDEST_PRODUCT).then(|| terms.collect())
    }

    /// Of a stored table, the rows that are read at every length.
    fn dims(&mut self, tensor: &'a str) -> Option<Vec<i64>> {
        let scope = self.scope;
        let of_shape = || {
            let size = |extent| scope.size(extent).unwrap_or(i64::from(i32::MAX));
            Some(scope.sizes.shape(tensor)?.iter().map(size).collect())
        };
        self.dims.entry(tensor).or_insert_with(of_shape).clone()
    }

    /// With broadcasting.
    fn element(&mut self, tensor: &'a str, index: &[i64]) -> Option<Sum<'a>> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        let dims = self.dims(tensor)?;
        let own = index[index.len().checked_sub(dims.len())?..]
            .iter()
            .zip(&dims);
        let inside = |(&at, &size): (&i64, &i64)| match size {
            1 => Some(0),
            _ => (0..size).contains(&at).then_some(at),
        };
        let index: Vec<i64> = own.map(inside).collect::<Option<_>>()?;
        let key = (tensor, index);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let sum = self.worked_out(tensor, key.1.clone(), &dims);
        let sum = sum.filter(|sum| sum.len() <= MOST_TERMS);
        self.known.insert(key, sum.clone());
        sum
    }

    fn worked_out(&mut self, tensor: &'a str, index: Vec<i64>, dims: &[i64]) -> Option<Sum<'a>> {
        let scope = self.scope;
        if (self.time_axis_of)(tensor).is_some() {
            return self
                .passed_on(tensor, &index)
                .or(Some(vec![(Some((tensor, index)), 1.0)]));
        }
        let values = self.constants.entry(tensor).or_insert_with(|| {
            let constant = scope.index.constant(tensor);
            let small =
                constant.filter(|it| it.element_count().is_some_and(|it| it <= MOST_VALUES));
            let sizes = || {
                Some(
                    scope
                        .sizes
                        .integers(tensor)?
                        .iter()
                        .map(|&it| it as f64)
                        .collect(),
                )
            };
            small.and_then(|it| it.values().ok()).or_else(sizes)
        });
        if let Some(values) = values {
            let furthest = self.furthest.entry(tensor).or_insert(index.clone());
            furthest
                .iter_mut()
                .zip(&index)
                .for_each(|(most, &at)| *most = at.max(*most));
            return values
                .get(flat(&index, dims)? as usize)
                .copied()
                .map(number);
        }
        let node = scope.index.producer(tensor)?;
        match self.source(node, tensor, &index) {
            Some((input, index)) => self.element(input, &index),
            None => self.computed(node, &index),
        }
    }

    /// An unknown that is only another one of the same time, perhaps with another sign or scale.
    fn passed_on(&mut self, tensor: &'a str, index: &[i64]) -> Option<Sum<'a>> {
        let node = self.scope.index.producer(tensor)?;
        let scales = node.is("Mul")
            && node
                .inputs()
                .any(|it| self.scope.index.scalar(it).is_some());
        match self.source(node, tensor, index) {
            Some((input, index)) => {
                let mut length = |name| self.dims(name)?.get((self.time_axis_of)(name)?).copied();
                (length(input)? == length(tensor)?).then(|| self.element(input, &index))?
            }
            None => (scales || node.is("Neg")).then(|| self.computed(node, index))?,
        }
    }

    fn computed(&mut self, node: &'a Node, index: &[i64]) -> Option<Sum<'a>> {
        let op = node.standard_op();
        if ["MatMul", "Einsum"].contains(&op) {
            let mut sum = Sum::new();
            for [left, right] in self.terms(node, index)? {
                let left = self.element(node.input_at(0), &left)?;
                sum.extend(product(left, self.element(node.input_at(1), &right)?)?);
            }
            return Some(sum);
        }
        let is_float = self
            .scope
            .types
            .of(node.output_at(0))
            .is_some_and(|it| it.is_float());
        let mut input = |position| self.element(node.input_at(position), index);
        let of_number =
            |sum: Sum, function: fn(f64) -> f64| Some(number(function(as_number(&sum)?)));
        match op {
            "Add" => Some([input(0)?, input(1)?].concat()),
            "Sub" => Some([input(0)?, scaled(input(1)?, -1.0)].concat()),
            "Neg" => Some(scaled(input(0)?, -1.0)),
            "Mul" => product(input(0)?, input(1)?),
            "Div" if is_float => Some(scaled(input(0)?, as_number(&input(1)?)?.recip())),
            "Pow" => Some(number(as_number(&input(0)?)?.powf(as_number(&input(1)?)?))),
            "Range" => Some([input(0)?, scaled(input(2)?, *index.first()? as f64)].concat()),
            "Sin" => of_number(input(0)?, f64::sin),
            "Cos" => of_number(input(0)?, f64::cos),
            "Exp" => of_number(input(0)?, f64::exp),
            "Log" => of_number(input(0)?, f64::ln),
            "Sqrt" => of_number(input(0)?, f64::sqrt),
            "Reciprocal" => of_number(input(0)?, f64::recip),
            "Cast" => of_number(input(0)?, f64::trunc),
            "ConstantOfShape" => Some(number(match node.attribute("value") {
                Some(value) => *value.t.as_ref()?.values().ok()?.first()?,
                None => 0.0,
            })),
            _ => None,
        }
    }

    /// The element that an operator only passes on.
    fn source(
        &mut self,
        node: &'a Node,
        tensor: &'a str,
        index: &[i64],
    ) -> Option<(&'a str, Vec<i64>)> {
        let (first, sizes, mut index) = (node.input_at(0), &self.scope.sizes, index.to_vec());
        let axis = axis_in(index.len(), node.int("axis").unwrap_or(0));
        match node.standard_op() {
            _ if node.is_retyping() => {}
            "Expand" | "CastLike" | "QuantizeLinear" | "DequantizeLinear" => {}
            "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten" => {
                let mut place = flat(&index, &self.dims(node.output_at(0))?)?;
                index = self.dims(first)?;
                for at in index.iter_mut().rev() {
                    (*at, place) = (place.checked_rem(*at)?, place / *at);
                }
            }
            "Transpose" => {
                let order = node.ints("perm")?;
                let own = |axis| index.get(order.iter().position(|&it| it == axis)?).copied();
                index = (0..index.len() as i64).map(own).collect::<Option<_>>()?;
            }
            "Slice" => {
                let slices = self
                    .slices
                    .entry(tensor)
                    .or_insert_with(|| starts_and_steps(sizes, node));
                for (at, [start, step]) in index.iter_mut().zip(slices.as_ref()?) {
                    *at = start.checked_add(at.checked_mul(*step)?)?;
                }
            }
            "Split" => {
                for earlier in node.output.iter().take_while(|name| *name != tensor) {
                    index[axis?] += self.dims(earlier)?.get(axis?)?;
                }
            }
            "Concat" => {
                for part in &node.input {
                    match *self.dims(part)?.get(axis?)? {
                        size if index[axis?] < size => return Some((part, index)),
                        size => index[axis?] -= size,
                    }
                }
                return None;
            }
            "Pad" if matches!(node.text("mode"), None | Some(b"constant")) => {
                for (at, [before, _]) in index.iter_mut().zip(sizes.padding(node)?) {
                    *at -= before?.fixed()?;
                }
            }
            "Gather" => {
                let (dims, added) = (self.dims(first)?, self.dims(node.input_at(1))?.len());
                let axis = axis_in(dims.len(), node.int("axis").unwrap_or(0))?;
                let chosen = self.element(node.input_at(1), index.get(axis..axis + added)?)?;
                let chosen = axis_in(dims[axis] as usize, as_number(&chosen)? as i64)?;
                index.splice(axis..axis + added, [chosen as i64]);
            }
            // The greatest of several copies, with which a tuning ends a kernel.
            "ReduceMax" if node.int("keepdims") == Some(0) => {
                let copied = self.scope.index.written_by(first, "Expand")?.input_at(0);
                let are_copies = self.dims(copied)?.last() == Some(&1);
                (are_copies && sizes.reduced_axes(node)? == [-1]).then_some(())?;
                index.push(0);
            }
            _ => return None,
        }
        Some((first, index))
    }
}
