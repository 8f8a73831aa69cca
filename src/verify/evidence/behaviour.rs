//! One model by itself: on the same input again, on others in between, and as a graph on the CPU.

use super::loader::Loader;
use crate::artifacts::Kind;
use crate::backend::{GraphSource, Runnable, Tensor, Tensors};
use crate::codec::Session;
use crate::onnx::Model;
use crate::passes::limiter::STATE_OUTPUT;
use crate::passes::{precision, tf32};
use crate::verify::cases::stimuli::Stimuli;
use anyhow::Result;

/// In one profile. Each count is of the values that differ from `output`.
pub struct Behaviour {
    pub profile: Option<usize>,
    pub output: Tensor,
    pub repeated: usize,
    pub on_other_input: Option<usize>,
    pub after_short_call: Option<usize>,
    /// For an engine that has a graph, or why that graph does not run on the CPU.
    pub on_cpu: Option<Result<OnCpu, String>>,
}

/// What an engine's graph made of the same input.
pub struct OnCpu {
    pub output: Tensor,
    /// From a narrow graph's float32 form, or from a float32 graph with TF32's rounding.
    pub otherwise_rounded: Tensor,
    pub is_narrow: bool,
}

/// Where engines run, the graph of `model` runs beside `session`.
pub(super) fn gather(
    loader: &Loader,
    session: &mut Session,
    model: Option<(&Runnable, Kind)>,
    stimuli: &[Stimuli],
) -> Result<Vec<Behaviour>> {
    let model = model.filter(|_| loader.runs_engines());
    let mut graph = model
        .and_then(|(model, kind)| Some(Graph::open((loader, kind), model, model.graph.as_ref()?)));
    let in_profile = |Stimuli {
                          profile,
                          long,
                          short,
                          other,
                      }: &Stimuli| {
        let output = observed(session, long, *profile)?;
        let mut differing = |inputs: &Tensors| {
            observed(session, inputs, *profile).map(|other| differing_values(&output, &other))
        };
        Ok(Behaviour {
            profile: *profile,
            repeated: differing(long)?,
            on_other_input: other.as_ref().map(&mut differing).transpose()?,
            after_short_call: short
                .as_ref()
                .map(|short| differing(short).and_then(|_| differing(long)))
                .transpose()?,
            on_cpu: match &mut graph {
                Some(Ok(graph)) => Some(Ok(graph.run(long)?)),
                Some(Err(reason)) => Some(Err(format!("{reason:#}"))),
                None => None,
            },
            output,
        })
    };
    stimuli.iter().map(in_profile).collect()
}

/// An engine's graph on the CPU, and another form of it that shows what rounding costs.
struct Graph {
    own: Session,
    other: Option<Session>,
    is_narrow: bool,
}

impl Graph {
    fn open(
        (loader, kind): (&Loader, Kind),
        model: &Runnable,
        source: &GraphSource,
    ) -> Result<Self> {
        let (other, is_narrow) = otherwise_rounded(source.load()?)?;
        let open = |other| loader.on_cpu(&Runnable::of_model(other), kind);
        Ok(Self {
            own: loader.on_cpu(model, kind)?,
            other: other.map(open).transpose()?,
            is_narrow,
        })
    }

    fn run(&mut self, inputs: &Tensors) -> Result<OnCpu> {
        let run = |session: &mut Session| session.run_for_first(inputs.clone(), None);
        let output = run(&mut self.own)?;
        let other = self.other.as_mut().map(run).transpose()?;
        Ok(OnCpu {
            otherwise_rounded: other.unwrap_or_else(|| output.clone()),
            output,
            is_narrow: self.is_narrow,
        })
    }
}

/// With whether `model` is narrow.
pub fn otherwise_rounded(mut model: Model) -> Result<(Option<Model>, bool)> {
    if let Some(float32) = precision::float32_form(&model)? {
        return Ok((Some(float32), true));
    }
    Ok((tf32::simulate(&mut model)?.then_some(model), false))
}

/// A call's first output. A streaming limiter may still hold all of its audio, so its state counts.
fn observed(session: &mut Session, inputs: &Tensors, profile: Option<usize>) -> Result<Tensor> {
    if !session.is_streaming() {
        return session.run_for_first(inputs.clone(), profile);
    }
    let state = session.place_of_output(STATE_OUTPUT);
    let outputs = session
        .run(inputs.clone(), profile)?
        .into_iter()
        .enumerate();
    let wanted = outputs.filter(|&(at, _)| at == 0 || Some(at) == state);
    let values = Vec::from_iter(wanted.flat_map(|(_, output)| output.into_values()));
    Tensor::from_f32(&[values.len()], values)
}

/// By bit pattern, so that a NaN equals itself.
fn differing_values(a: &Tensor, b: &Tensor) -> usize {
    let count = a.shape().iter().product::<usize>().max(1);
    if a.shape() != b.shape() {
        return count;
    }
    let width = (a.bytes().len() / count).max(1);
    a.bytes()
        .chunks(width)
        .zip(b.bytes().chunks(width))
        .filter(|(a, b)| a != b)
        .count()
}

/// The distance between two codes means nothing, so they are counted.
pub fn agreement<T: PartialEq>(wanted: &[T], found: &[T]) -> f64 {
    let agreeing = wanted.iter().zip(found).filter(|(a, b)| a == b).count();
    if wanted.len() == found.len() {
        agreeing as f64 / wanted.len().max(1) as f64
    } else {
        0.0
    }
}
