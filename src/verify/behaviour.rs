//! Checks on one model alone: it repeats itself, keeps no state, depends on its input, and as an
//! engine computes what its graph does.

use super::exactness::check_id;
use super::measure::Distance;
use crate::report::{Bound, Check};
use crate::runtime::codec::run_for_first;
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use anyhow::Result;

pub struct Stimuli {
    pub long: Tensors,
    /// None where the inputs' shapes cannot be varied.
    pub short: Option<Tensors>,
    /// Other values in the shapes of `long`, if there are any.
    pub other: Option<Tensors>,
}

/// Upstream's bound between two profiles of one engine.
const LEAST_GRAPH_COSINE: f64 = 0.99;

/// Twin engines share a fault of their builder, so only another runtime can show it.
pub fn against_graph(engine: &mut dyn Runner, graph: &mut dyn Runner, id: String, inputs: &Tensors) -> Result<Check> {
    let graph_inputs = fit_inputs(graph, inputs)?;
    let (wanted, found) = (run_for_first(graph, &graph_inputs)?, run_for_first(engine, inputs)?);
    let same_shape = wanted.shape() == found.shape();
    let cosine = if same_shape { Distance::between(&wanted.to_f64(), &found.to_f64()).cosine() } else { 0.0 };
    Ok(Check::new(id, cosine, Bound::AtLeast(LEAST_GRAPH_COSINE), "cosine").on_failure(|| {
        "the engine's output is not its graph's on the CPU; `engine-build compare GRAPH --tap '*'` finds where they part".into()
    }))
}

pub fn check(runner: &mut dyn Runner, group: &str, profile: Option<usize>, stimuli: &Stimuli) -> Result<Vec<Check>> {
    let id = |check| check_id(group, check, profile);
    let first = run_for_first(runner, &stimuli.long)?;
    let mut differing =
        |inputs: &Tensors| run_for_first(runner, inputs).map(|output| differing_values(&first, &output) as f64);
    let same = |check, count| Check::new(id(check), count, Bound::AtMost(0.0), "values differ");

    let repeatable = same("repeatable", differing(&stimuli.long)?).on_failure(|| {
        "two runs on one input differ; for SAME-S, graft with --deterministic to remove the dither".into()
    });
    let dependent = match &stimuli.other {
        Some(other) => Check::new(id("input-dependent"), differing(other)?, Bound::AtLeast(1.0), "values differ")
            .on_failure(|| "two different inputs give the same output".into()),
        None => Check::skipped(id("input-dependent"), "no second input can be made by reversing one"),
    };
    let stateless = match &stimuli.short {
        Some(short) => same("long-short-long", differing(short).and_then(|_| differing(&stimuli.long))?)
            .on_failure(|| "the same input gives another output after a shorter one has run".into()),
        None => Check::skipped(id("long-short-long"), "the input has only one shape"),
    };
    let mut checks = vec![repeatable, stateless, dependent];
    if group == "encoder" {
        let non_finite = first.to_f64().iter().filter(|value| !value.is_finite()).count();
        checks.push(Check::new(id("finite"), non_finite as f64, Bound::AtMost(0.0), "NaN or infinite"));
    }
    Ok(checks)
}

/// By bit pattern, so that a NaN equals itself.
fn differing_values(a: &Tensor, b: &Tensor) -> usize {
    let count = a.shape().iter().product::<usize>().max(1);
    if a.shape() != b.shape() {
        return count;
    }
    let width = (a.bytes().len() / count).max(1);
    a.bytes().chunks(width).zip(b.bytes().chunks(width)).filter(|(a, b)| a != b).count()
}
