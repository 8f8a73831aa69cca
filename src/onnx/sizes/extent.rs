//! An integer as a formula in a graph's open sizes. Two that compare equal are equal at every length.

use std::collections::BTreeMap;

/// A longer formula is given up, so that a long chain of nodes stays cheap.
const MOST_FACTORS: usize = 32;

/// A sum of products, each with its coefficient, which is never zero.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent(pub(super) BTreeMap<Vec<Factor>, i64>);

/// A formula in one variable, as a line that it stays near.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    pub growth: f64,
    /// The least and the most that it is above `growth` times the variable.
    pub offsets: [f64; 2],
}

/// None is ever negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Factor {
    Open {
        number: usize,
        least: i64,
    },
    /// Rounded down.
    Quotient(Extent, i64),
}

impl From<i64> for Extent {
    fn from(value: i64) -> Self {
        Self(BTreeMap::from_iter(
            (value != 0).then_some((Vec::new(), value)),
        ))
    }
}

/// Arithmetic gives None where it overflows, or the formula grows too long.
impl Extent {
    /// A size of which only the least value is known. `number` tells it from the others.
    pub(super) fn open(number: usize, least: i64) -> Self {
        Self([(vec![Factor::Open { number, least }], 1)].into())
    }

    /// The one size that is open in the shapes for `Sizes::given`.
    pub fn variable(least: i64) -> Self {
        Self::open(0, least)
    }

    /// None if it has another open size, or grows faster than the variable.
    pub fn trend(&self) -> Option<Trend> {
        let (mut growth, mut offsets) = (0.0, [0.0; 2]);
        for (factors, &times) in &self.0 {
            let (own, [low, high]) = match &factors[..] {
                [] => (0.0, [1.0; 2]),
                [Factor::Open { number: 0, .. }] => (1.0, [0.0; 2]),
                [Factor::Quotient(dividend, divisor)] => {
                    let (inner, divisor) = (dividend.trend()?, *divisor as f64);
                    let offsets = [inner.offsets[0] - (divisor - 1.0), inner.offsets[1]];
                    (inner.growth / divisor, offsets.map(|it| it / divisor))
                }
                _ => return None,
            };
            let [low, high] = [low, high].map(|it| it * times as f64);
            growth += own * times as f64;
            offsets = [offsets[0] + low.min(high), offsets[1] + low.max(high)];
        }
        Some(Trend { growth, offsets })
    }

    /// How fast each quotient in it grows with the variable. Its rounding repeats when all of those
    /// have grown by whole numbers.
    pub fn roundings(&self) -> Vec<f64> {
        let mut found = Vec::new();
        for factor in self.0.keys().flatten() {
            if let Factor::Quotient(dividend, divisor) = factor {
                found.extend(dividend.trend().map(|it| it.growth / *divisor as f64));
                found.extend(dividend.roundings());
            }
        }
        found
    }

    fn sum_of(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Option<Self> {
        let mut sum = BTreeMap::new();
        for (mut factors, coefficient) in terms {
            factors.sort();
            let total: &mut i64 = sum.entry(factors).or_default();
            *total = total.checked_add(coefficient)?;
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Some(Self(sum)).filter(|sum| sum.factors() <= MOST_FACTORS)
    }

    fn factors(&self) -> usize {
        let within = |factor: &Factor| match factor {
            Factor::Open { .. } => 1,
            Factor::Quotient(dividend, _) => 1 + dividend.factors(),
        };
        self.0.keys().flatten().map(within).sum()
    }

    pub fn fixed(&self) -> Option<i64> {
        let is_fixed = self.0.keys().all(Vec::is_empty);
        is_fixed.then(|| self.0.values().sum())
    }

    pub fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        Self::sum_of(self.0.clone().into_iter().chain(other.0.clone()))
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.scaled(-1)?)
    }

    pub fn offset(&self, by: i64) -> Option<Self> {
        self.plus(&by.into())
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut terms = Vec::new();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                terms.push(([&left[..], right].concat(), a.checked_mul(*b)?));
            }
        }
        Self::sum_of(terms)
    }

    pub fn scaled(&self, by: i64) -> Option<Self> {
        self.times(&by.into())
    }

    pub fn product<'e>(factors: impl IntoIterator<Item = &'e Self>) -> Option<Self> {
        let mut factors = factors.into_iter();
        factors.try_fold(Self::from(1), |product, factor| product.times(factor))
    }

    pub fn floor_div(&self, divisor: i64) -> Option<Self> {
        (divisor > 0).then_some(())?;
        let part = |of: fn(i64, i64) -> i64| {
            let terms = self.0.iter();
            Self::sum_of(terms.map(|(factors, &it)| (factors.clone(), of(it, divisor))))
        };
        let (whole, rest) = (part(i64::div_euclid)?, part(i64::rem_euclid)?);
        if rest.fixed().is_some() {
            return Some(whole);
        }
        // One spelling for each quotient lets them cancel, so a falling one is that of its negative.
        let mut uneven = self
            .0
            .iter()
            .filter(|term| !term.0.is_empty() && term.1 % divisor != 0);
        if uneven.all(|(_, &coefficient)| coefficient < 0) {
            return self.scaled(-1)?.ceil_div(divisor)?.scaled(-1);
        }
        whole.plus(&Self([(vec![Factor::Quotient(rest, divisor)], 1)].into()))
    }

    pub fn ceil_div(&self, divisor: i64) -> Option<Self> {
        self.offset(divisor.checked_sub(1)?)?.floor_div(divisor)
    }

    /// Rounds towards zero, as ONNX does for integers.
    pub fn truncating_div(&self, divisor: i64) -> Option<Self> {
        let (down, up) = (self.floor_div(divisor)?, self.ceil_div(divisor)?);
        match self.is_at_least(0) || down == up {
            true => Some(down),
            false => self.is_at_most(&0.into()).then_some(up),
        }
    }

    /// The quotient of a division that is known to leave no remainder.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (shared, &coefficient) = divisor.0.first_key_value()?;
        (divisor.0.len() == 1).then_some(())?;
        let mut terms = Vec::from_iter(self.0.clone());
        for (factors, _) in &mut terms {
            for factor in shared {
                factors.remove(factors.iter().position(|own| own == factor)?);
            }
        }
        Self::sum_of(terms)?.floor_div(coefficient)
    }

    /// A bound that holds at every length, if one is found.
    fn least(&self) -> Option<i64> {
        self.least_by_terms().or_else(|| self.least_unrounded())
    }

    /// None if a term falls as a size grows.
    fn least_by_terms(&self) -> Option<i64> {
        self.0.iter().try_fold(0i64, |sum, (factors, &times)| {
            (times > 0 || factors.is_empty()).then_some(())?;
            let term = factors.iter().try_fold(times, |product, factor| {
                product.checked_mul(match factor {
                    Factor::Open { least, .. } => *least,
                    Factor::Quotient(dividend, divisor) => dividend.least_by_terms()? / divisor,
                })
            });
            sum.checked_add(term?)
        })
    }

    /// Puts its dividend in the place of the outermost quotient, with the worst remainder.
    fn least_unrounded(&self) -> Option<i64> {
        let quotients = self
            .0
            .iter()
            .filter_map(|(factors, &times)| match &factors[..] {
                [Factor::Quotient(dividend, divisor)] => Some((factors, times, dividend, *divisor)),
                _ => None,
            });
        let (factors, times, dividend, divisor) = quotients.max_by_key(|it| it.2.factors())?;
        let mut others = self.clone();
        others.0.remove(factors);
        let worst = dividend.offset(if times > 0 { 1 - divisor } else { 0 })?;
        let multiple = others.scaled(divisor)?.plus(&worst.scaled(times)?)?;
        Self::from(multiple.least()?).ceil_div(divisor)?.fixed()
    }

    /// With every open size at `length`.
    pub fn at(&self, length: i64) -> Option<i64> {
        self.0.iter().try_fold(0i64, |sum, (factors, &times)| {
            let term = factors.iter().try_fold(times, |product, factor| {
                product.checked_mul(match factor {
                    Factor::Open { .. } => length,
                    Factor::Quotient(dividend, divisor) => dividend.at(length)? / divisor,
                })
            });
            sum.checked_add(term?)
        })
    }

    /// False where the formula does not show it.
    pub fn is_at_least(&self, bound: i64) -> bool {
        self.least().is_some_and(|least| least >= bound)
    }

    /// False where the formulas do not show it.
    pub fn is_at_most(&self, other: &Self) -> bool {
        other.minus(self).is_some_and(|gap| gap.is_at_least(0))
    }

    /// The two in rising order, if that is the same at every length.
    pub fn ordered(&self, other: &Self) -> Option<[Self; 2]> {
        let orders = [[self, other], [other, self]].into_iter();
        let mut rising = orders.filter(|[low, high]| low.is_at_most(high));
        rising.next().map(|pair| pair.map(Self::clone))
    }
}
