//! Checks on one model alone: it repeats itself, keeps no state, depends on its input, and as an
//! engine computes what its graph does.

use super::calls::{Call, Input};
use super::exactness::check_id;
use super::measure::Distance;
use super::suite::Level;
use super::{Verifier, signals, with_ceiling};
use crate::executor::{Executor, Sizing};
use crate::report::{Bound, Check};
use crate::runtime::codec::{run_for_first, signal_input};
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use anyhow::Result;
use std::path::Path;

/// A model whose behaviour is checked.
pub struct Tested<'a> {
    pub runner: &'a mut dyn Runner,
    /// The first part of its checks' names.
    pub group: &'a str,
    /// The graph to hold it to, if it runs as an engine.
    pub graph: Option<&'a Path>,
}

struct Stimuli {
    long: Tensors,
    /// None where the inputs' shapes cannot be varied.
    short: Option<Tensors>,
    /// Other values in the shapes of `long`, if there are any.
    other: Option<Tensors>,
}

/// Upstream's bound between two profiles of one engine.
const LEAST_GRAPH_COSINE: f64 = 0.99;

impl Verifier<'_> {
    pub(super) fn decoder_behaviour(&self, mut decoder: Tested, example: &Call) -> Result<Vec<Check>> {
        if let Input::Latent(latent) = &example.case.input {
            return self.behaviour(decoder, latent.width(), 1);
        }
        let long = example.inputs(decoder.runner, self.subject.params.ceiling)?;
        // The largest input may be an empty cache, which is the same backwards.
        let reversed = long.iter().map(|(name, value)| (name.clone(), value.clone().reversed()));
        let changed =
            reversed.filter(|(name, value)| *value != long[name]).max_by_key(|(_, value)| value.bytes().len());
        let other = changed.map(|changed| long.clone().into_iter().chain([changed]).collect());
        self.check_each(&mut decoder, vec![(example.profile, Stimuli { long, short: None, other })])
    }

    /// On seeded noise of shape `[1, channels, latents × steps]`, in each profile.
    pub(super) fn behaviour(&self, mut tested: Tested, channels: usize, steps: usize) -> Result<Vec<Check>> {
        let (runner, name) = (&*tested.runner, signal_input(tested.runner)?);
        let usual = steps * if self.material.selection.level == Level::Nightly { self.subject.codec.window } else { 6 };
        let declared =
            runner.inputs().iter().find(|input| input.name == name).and_then(|input| input.dims.last()?.fixed());
        let stimuli = |profile: Option<usize>| {
            let bounds = profile.map(|profile| &runner.profiles()[profile]).map(|profile| [&profile.min, &profile.max]);
            let bound = |end: usize| Some(declared.or_else(|| bounds?[end].0.get(&name)?.last().copied())? as usize);
            let short = bound(0).unwrap_or(steps);
            let long = usual.max(short + steps).min(bound(1).unwrap_or(usize::MAX));
            let noise = |length: usize, seed: u64| {
                let values = Tensor::from_f32(&[1, channels, length], signals::gaussian(channels * length, seed))?;
                fit_inputs(runner, &with_ceiling(Tensors::from([(name.clone(), values)]), self.subject.params.ceiling))
            };
            let short = (short < long).then(|| noise(short, 2)).transpose()?;
            Ok((profile, Stimuli { long: noise(long, 1)?, short, other: Some(noise(long, 3)?) }))
        };
        let stimuli = self.profiles(runner)?.into_iter().map(stimuli).collect::<Result<_>>()?;
        self.check_each(&mut tested, stimuli)
    }

    fn check_each(&self, tested: &mut Tested, by_profile: Vec<(Option<usize>, Stimuli)>) -> Result<Vec<Check>> {
        let on_cpu = |graph| Executor::cpu(&self.executor.native).open(graph, Sizing::Inputs(&[]));
        let graph = tested.graph.filter(|_| self.executor.gpu.is_some());
        let (mut graph, mut checks) = (graph.map(on_cpu), Vec::new());
        for (profile, stimuli) in by_profile {
            tested.runner.select_profile(profile.unwrap_or(0))?;
            checks.extend(check(tested.runner, tested.group, profile, &stimuli)?);
            let id = check_id(tested.group, "matches-graph", profile);
            match &mut graph {
                Some(Ok(graph)) => checks.push(against_graph(tested.runner, &mut **graph, id, &stimuli.long)?),
                // A graph that needs a plugin, for one, runs only as an engine.
                Some(Err(reason)) => checks.push(Check::skipped(id, format!("on the CPU: {reason:#}"))),
                None => {}
            }
        }
        Ok(checks)
    }
}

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

fn check(runner: &mut dyn Runner, group: &str, profile: Option<usize>, stimuli: &Stimuli) -> Result<Vec<Check>> {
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
