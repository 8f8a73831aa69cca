//! Finds the fewest weights to keep in float32, in a number of runs that grows with the logarithm
//! of the layer count.
//!
//! The errors of different layers are nearly independent, so their powers add up. Halving the most
//! harmful group again and again ranks the layers, and bisection along that ranking finds how many
//! must be wide. Only the ranking is a guess: the result has been measured.

use anyhow::Result;
use std::ops::Range;

/// The ranking's runs, for each doubling of the layer count.
const RUNS_PER_DOUBLING: usize = 4;
/// Stands for an error that is not finite.
const RUINOUS_POWER: f64 = 1e12;
/// Where one half has more of its group's error than this, the difference says little of the other.
const DOMINANT_SHARE: f64 = 0.8;

/// How much of the audio a run takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Excerpt,
    Whole,
}

/// The error in dB with just these layers narrow.
pub type Measure<'m> = dyn FnMut(&[usize], Extent) -> Result<f64> + 'm;

pub struct Outcome {
    /// The layers that stay wide, each with an estimate in dB of the error that it would add.
    pub wide: Vec<(usize, f64)>,
    pub error_db: f64,
}

/// `weights` has each layer's size, in graph order.
pub fn narrowest(weights: &[u64], bound_db: f64, measure: &mut Measure) -> Result<Outcome> {
    let all: Vec<usize> = (0..weights.len()).collect();
    let error_db = measure(&all, Extent::Whole)?;
    if error_db <= bound_db || all.is_empty() {
        return Ok(Outcome {
            wide: Vec::new(),
            error_db,
        });
    }
    let harms = harms(weights.len(), measure)?;
    let harm_per_weight = |layer: usize| harms[layer] / weights[layer].max(1) as f64;
    let mut order = all.clone();
    order.sort_by(|&a, &b| harm_per_weight(b).total_cmp(&harm_per_weight(a)));

    let (count, error_db) =
        fewest_wide(&order, bound_db, 1, measure(&[], Extent::Whole)?, measure)?;
    // One large and harmful layer comes late in the ranking, and may be enough without the others.
    let last = order.remove(count - 1);
    let (before, after) = order.split_at(count - 1);
    let mut with_the_rest_narrow =
        |narrow: &[usize], extent| measure(&[narrow, after].concat(), extent);
    let (count, error_db) = fewest_wide(before, bound_db, 0, error_db, &mut with_the_rest_narrow)?;
    let mut wide = [&before[..count], &[last]].concat();
    wide.sort_unstable();
    let wide = wide
        .into_iter()
        .map(|layer| (layer, 10.0 * harms[layer].log10()));
    Ok(Outcome {
        wide: wide.collect(),
        error_db,
    })
}

/// How many from the start of `order`, at least `least`, must be wide, and the error then.
fn fewest_wide(
    order: &[usize],
    bound_db: f64,
    mut least: usize,
    all_wide_db: f64,
    measure: &mut Measure,
) -> Result<(usize, f64)> {
    let (mut enough, mut error_db) = (order.len(), all_wide_db);
    while least < enough {
        let count = least.midpoint(enough);
        match measure(&order[count..], Extent::Whole)? {
            error if error <= bound_db => (enough, error_db) = (count, error),
            _ => least = count + 1,
        }
    }
    Ok((enough, error_db))
}

/// Each layer's error power. The layers of a group that was not split share its power evenly.
fn harms(count: usize, measure: &mut Measure) -> Result<Vec<f64>> {
    let mut power_of = |layers: &Range<usize>| {
        let power =
            10f64.powf(measure(&layers.clone().collect::<Vec<_>>(), Extent::Excerpt)? / 10.0);
        // `min` passes over a NaN.
        anyhow::Ok(power.min(RUINOUS_POWER))
    };
    let mut groups = vec![(0..count, power_of(&(0..count))?)];
    let mut runs_left = RUNS_PER_DOUBLING * count.next_power_of_two().ilog2() as usize;
    while runs_left > 0 {
        let divisible = (0..groups.len()).filter(|&at| groups[at].0.len() > 1);
        let Some(worst) = divisible.max_by(|&a, &b| groups[a].1.total_cmp(&groups[b].1)) else {
            break;
        };
        let (layers, power) = groups.swap_remove(worst);
        let middle = layers.start.midpoint(layers.end);
        let (first, second) = (layers.start..middle, middle..layers.end);
        let first_power = power_of(&first)?;
        let is_dominant = first_power > DOMINANT_SHARE * power;
        let second_power = if is_dominant {
            power_of(&second)?
        } else {
            power - first_power
        };
        runs_left = runs_left.saturating_sub(1 + usize::from(is_dominant));
        groups.extend([(first, first_power), (second, second_power)]);
    }
    let mut harms = vec![0.0; count];
    for (layers, power) in groups {
        harms[layers.clone()].fill(power / layers.len() as f64);
    }
    Ok(harms)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wide layers and the number of runs, where each layer adds its own error power.
    fn searched(powers: &[f64], weights: &[u64], bound_db: f64) -> (Vec<usize>, usize) {
        let mut runs = 0;
        let outcome = narrowest(weights, bound_db, &mut |narrow, _| {
            runs += 1;
            Ok(10.0
                * narrow
                    .iter()
                    .map(|&layer| powers[layer])
                    .sum::<f64>()
                    .log10())
        });
        let outcome = outcome.unwrap();
        assert!(outcome.error_db <= bound_db);
        (
            outcome.wide.into_iter().map(|(layer, _)| layer).collect(),
            runs,
        )
    }

    #[test]
    fn three_harmful_layers_among_a_thousand_take_under_seventy_runs() {
        let mut powers = [1e-10; 1000];
        (powers[3], powers[500], powers[777]) = (1e-3, 1e-4, f64::NAN);
        let (wide, runs) = searched(&powers, &[100; 1000], -50.0);
        assert!(
            wide == [3, 500, 777] && runs < 70,
            "{wide:?} in {runs} runs"
        );
    }

    #[test]
    fn a_graph_within_the_bound_takes_one_run() {
        assert_eq!(searched(&[1e-9; 8], &[1; 8], -50.0), (vec![], 1));
    }

    #[test]
    fn of_two_equally_harmful_layers_the_smaller_is_widened() {
        assert_eq!(searched(&[6e-6, 6e-6], &[1000, 10], -50.0).0, [1]);
    }

    #[test]
    fn small_layers_stay_narrow_where_widening_a_large_one_is_enough() {
        assert_eq!(
            searched(&[1e-6, 1e-6, 1e-3, 1e-6], &[1, 1, 1_000_000, 1], -50.0).0,
            [2]
        );
    }
}
