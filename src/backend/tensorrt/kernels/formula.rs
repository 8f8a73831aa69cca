//! A size as a function of the inputs' shapes, in the prefix notation of TensorRT's log.

use crate::backend::profile::Shapes;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Formula {
    Number(i64),
    /// The log gives six digits of it.
    Real(f32),
    /// An operator and its operands.
    Call(String, Vec<Formula>),
    Axis {
        input: String,
        axis: usize,
    },
}

/// What the names in a formula stand for.
pub type Symbols = HashMap<String, Formula>;

impl Formula {
    /// Reads such as `(MIN (* 2 E0) 64) where E0=(+ length 1)`.
    pub fn parse(text: &str, symbols: &Symbols) -> Option<Self> {
        if let Some(known) = symbols.get(text) {
            return Some(known.clone());
        }
        // A name that is not one word stands in quotes.
        let words = text
            .split('"')
            .enumerate()
            .flat_map(|(at, part)| match at % 2 {
                0 => words_of(part),
                _ => vec![part],
            });
        let words = Vec::from_iter(words.filter(|&word| word != "zeroIsPlaceholder"));
        Self::read(&mut &words[..], &words, symbols, 64)
    }

    fn read(rest: &mut &[&str], all: &[&str], symbols: &Symbols, depth: usize) -> Option<Self> {
        let depth = depth.checked_sub(1)?;
        if let ["(", "#", axis, "(", "SHAPE", input, ")", ")", after @ ..] = *rest {
            *rest = after;
            let (input, axis) = (input.to_string(), axis.parse().ok()?);
            return Some(Self::Axis { input, axis });
        }
        let list = |rest: &mut &[&str], end: &str| {
            let mut operands = Vec::new();
            while *rest.first()? != end {
                operands.push(Self::read(rest, all, symbols, depth)?);
            }
            rest.split_off_first().map(|_| operands)
        };
        if let ["(", "#", axis, "(", "RESHAPE", after @ ..] = *rest {
            *rest = after;
            let (from, to) = (list(rest, "|")?, list(rest, ")")?);
            rest.split_off_first();
            return Self::reshaped(from, to, axis.parse().ok()?);
        }
        match *rest.split_off_first()? {
            "(" => Some(Self::Call(
                rest.split_off_first()?.to_string(),
                list(rest, ")")?,
            )),
            word => {
                let abbreviated = || {
                    let defines = |other: &&str| other.strip_suffix('=') == Some(word);
                    let start = all.iter().position(defines)? + 1;
                    Self::read(&mut &all[start..], all, symbols, depth)
                };
                let number = word.parse().ok().map(Self::Number);
                number
                    .or_else(|| symbols.get(word).cloned())
                    .or_else(|| {
                        word.parse()
                            .ok()
                            .filter(|it: &f32| it.is_finite())
                            .map(Self::Real)
                    })
                    .or_else(abbreviated)
            }
        }
    }

    /// One axis after a Reshape, in which 0 keeps an axis and -1 takes what is left.
    fn reshaped(from: Vec<Self>, mut to: Vec<Self>, axis: usize) -> Option<Self> {
        for (size, old) in to.iter_mut().zip(&from) {
            if size.fixed() == Some(0) {
                *size = old.clone();
            }
        }
        let size = (axis < to.len()).then(|| to.remove(axis))?;
        Some(match size.fixed() {
            Some(-1) => Self::Call("CEIL_DIV".into(), [from, to].map(Self::product).into()),
            _ => size,
        })
    }

    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        Self::folded("*", 1, i64::checked_mul, factors)
    }

    pub fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::folded("+", 0, i64::checked_add, terms)
    }

    pub fn least(self, other: Self) -> Self {
        Self::Call("MIN".into(), vec![self, other])
    }

    /// With the plain numbers among `operands` made into one.
    fn folded(
        operator: &str,
        neutral: i64,
        combine: fn(i64, i64) -> Option<i64>,
        operands: impl IntoIterator<Item = Self>,
    ) -> Self {
        let (mut number, mut others) = (neutral, Vec::new());
        for operand in operands {
            match operand.fixed().and_then(|value| combine(number, value)) {
                Some(combined) => number = combined,
                None => others.push(operand),
            }
        }
        others.extend((number != neutral || others.is_empty()).then_some(Self::Number(number)));
        match others.len() {
            1 => others.remove(0),
            _ => Self::Call(operator.into(), others),
        }
    }

    pub fn fixed(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// None for an operator that is not known here, and for a result that is no size.
    pub fn at(&self, shapes: &Shapes) -> Option<u64> {
        self.value(shapes)?.try_into().ok()
    }

    fn value(&self, shapes: &Shapes) -> Option<i64> {
        let (operator, operands) = match self {
            Self::Number(number) => return Some(*number),
            Self::Real(_) => return None,
            Self::Call(operator, operands) if operator == "CAST_F32_TO_I" => {
                let real = operands.first()?.real(shapes);
                return real.filter(|it| it.is_finite()).map(|it| it as i64);
            }
            Self::Axis { input, axis } => {
                return (*shapes.0.get(input)?.get(*axis)?).try_into().ok();
            }
            Self::Call(operator, operands) => (operator.as_str(), operands),
        };
        let values = operands.iter().map(|operand| operand.value(shapes));
        match (operator, &values.collect::<Option<Vec<_>>>()?[..]) {
            ("+", all) => all.iter().copied().try_fold(0, i64::checked_add),
            ("*", all) => all.iter().copied().try_fold(1, i64::checked_mul),
            ("MIN", all) => all.iter().copied().min(),
            ("MAX", all) => all.iter().copied().max(),
            ("-", &[a, b]) => a.checked_sub(b),
            ("MUL_ADD", &[a, b, c]) => a.checked_mul(b)?.checked_add(c),
            ("FLOOR_DIV", &[a, b @ 1..=i64::MAX]) => Some(a.div_euclid(b)),
            ("CEIL_DIV", &[a, b @ 1..=i64::MAX]) => Some(a.checked_add(b - 1)?.div_euclid(b)),
            ("TRUNC_DIV", &[a, b]) => a.checked_div(b),
            ("BROADCAST_SIZE", &[a, b]) => Some(if a == 1 { b } else { a }),
            ("ABS", &[a]) => a.checked_abs(),
            ("EQUAL", &[a, b]) => Some((a == b).into()),
            ("LESS", &[a, b]) => Some((a < b).into()),
            ("SELECT", &[condition, a, b]) => Some(if condition == 0 { b } else { a }),
            _ => None,
        }
    }

    /// A size may pass through float32, as a Resize's does.
    fn real(&self, shapes: &Shapes) -> Option<f32> {
        let (operator, operands) = match self {
            Self::Real(real) => return Some(*real),
            Self::Call(operator, operands) => (operator.as_str(), operands),
            _ => return Some(self.value(shapes)? as f32),
        };
        if operator == "CAST_I_TO_F32" {
            return Some(operands.first()?.value(shapes)? as f32);
        }
        let values = operands.iter().map(|operand| operand.real(shapes));
        match (operator, &values.collect::<Option<Vec<_>>>()?[..]) {
            ("MUL_ADD_F", &[a, b, c]) => Some(a.mul_add(b, c)),
            ("DIV_F", &[a, b]) => Some(a / b),
            ("MIN_F", &[a, b]) => Some(a.min(b)),
            ("MAX_F", &[a, b]) => Some(a.max(b)),
            ("FLOOR", &[a]) => Some(a.floor()),
            ("CEIL", &[a]) => Some(a.ceil()),
            ("ROUND", &[a]) => Some(a.round_ties_even()),
            _ => None,
        }
    }
}

/// Each bracket is a word too.
fn words_of(text: &str) -> Vec<&str> {
    let pieces = text.split_inclusive(['(', ')']).flat_map(|piece| {
        let (before, bracket) = piece.split_at(piece.find(['(', ')']).unwrap_or(piece.len()));
        before.split_whitespace().chain([bracket])
    });
    pieces.filter(|word| !word.is_empty()).collect()
}
