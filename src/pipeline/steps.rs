//! The shapes of a codec's step graph and of its engine.

use crate::artifacts::{CodecSpec, Kind, MOST_LATENTS};
use crate::backend::profile::{Profile, Shapes, dynamic_inputs};
use crate::onnx::{Dim, Graph, ValueInfo};
use crate::passes::step::{self, Steps};
use crate::time::{Inputs, Size};

/// The latents that an engine's steps are tuned for.
const USUAL_STEP: usize = 8;

/// `profiles` are those of the engine that takes whole signals.
pub fn options(
    spec: &CodecSpec,
    kind: Kind,
    source: &Graph,
    profiles: &[Profile],
) -> step::Options {
    let inputs = spec.time_inputs(kind, source);
    let latents = |profile: &Profile| {
        let (name, axis, rate) = inputs.timed().next()?;
        Some(
            profile
                .sizes(name, axis)?
                .map(|size| size.div_ceil(rate as usize)),
        )
    };
    let bounds = profiles.iter().filter_map(latents);
    let lengths = bounds.reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]);
    step::Options {
        lengths: lengths.map_or([1, MOST_LATENTS], |[least, most]| [least.max(1), most]),
        signals: spec.most_batch(kind),
        window: spec.codec.window,
        inputs,
    }
}

/// None for any other graph.
pub fn profile(graph: &Graph, inputs: &Inputs) -> Option<Profile> {
    let steps = Steps::find(graph)?;
    let shapes = |latents: usize, signals: u64| {
        let shape = |input: &ValueInfo| {
            let sizes = inputs.shapes.get(input.name());
            let size = |(axis, dim): (usize, &Dim)| match sizes.and_then(|it| it.get(axis)) {
                Some(&Size::PerLatent(rate)) => rate * latents as u64,
                _ => dim.fixed().unwrap_or(signals),
            };
            let dims = input.dims().unwrap_or_default();
            (
                input.name().into(),
                dims.iter().enumerate().map(size).collect(),
            )
        };
        Shapes(dynamic_inputs(graph).into_iter().map(shape).collect())
    };
    let usual = USUAL_STEP.next_multiple_of(steps.period).min(steps.longest);
    Some(Profile {
        min: shapes(steps.period, 1),
        opt: shapes(usual, steps.signals),
        max: shapes(steps.longest, steps.signals),
    })
}
