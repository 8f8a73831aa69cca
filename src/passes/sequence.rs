//! The order of the passes, for every command and for the library.

use super::adapt::istft::Istft;
use super::precision::shares::Shares;
use super::precision::{self, Precision};
use super::record::Mode;
use super::tuning::{self, Tuning};
use super::{batchnorm, cut, dither, extract, graft, noise, opset, step, taps};
use crate::onnx::{Changes, DataType, Dim, Graph, Model, ValueInfo};
use crate::time::Inputs;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Graphs that differ only in later stages can share the work of the earlier ones.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Source,
    Layers,
    Tuning,
    Tail,
}

/// The types that the layers compute in.
#[derive(Clone, Default)]
pub enum Layers {
    #[default]
    AsTheyAre,
    In(Precision),
    /// But for the nodes with these outputs.
    Float16Except(Vec<String>),
    /// Whatever is not quantised becomes bfloat16.
    AroundFp8,
    /// The stored weights in float32, with no quantised activations.
    Unquantised,
}

#[derive(Clone, Default)]
pub struct Passes {
    /// The tensors that become the inputs, if any.
    pub from: Vec<String>,
    /// The tensors that become the outputs, if any.
    pub to: Vec<String>,
    /// With the output that is the spectrum, unless all are.
    pub istft: Option<(Istft, Option<String>)>,
    pub deterministic: bool,
    pub folds_batchnorm: bool,
    pub starts_from_float32: bool,
    pub layers: Layers,
    /// With the longest call that it must serve. None lowers nothing.
    pub tuning: Option<(Tuning, u64)>,
    /// What `noise::place` needs. None leaves random operators as they are.
    pub noise: Option<(Inputs, u64)>,
    pub tail: Option<graft::Options>,
    /// Makes a step graph, with `tail` inside it.
    pub steps: Option<step::Options>,
    /// Whether the raw audio is an output too.
    pub probe: bool,
    /// Otherwise the audio comes first, where runners look for it.
    pub keeps_output_order: bool,
    pub taps: Vec<String>,
}

impl Passes {
    /// Returns the new model, and what was done in a line each.
    pub fn apply(
        &self,
        model: &Model,
        stages: impl RangeBounds<Stage>,
    ) -> Result<(Model, Vec<String>)> {
        let (mut model, mut lines) = (model.clone(), Vec::new());
        for stage in [Stage::Source, Stage::Layers, Stage::Tuning, Stage::Tail] {
            let run = match stage {
                _ if !stages.contains(&stage) => continue,
                Stage::Source => Self::prepare,
                Stage::Layers => Self::convert,
                Stage::Tuning => Self::tune,
                Stage::Tail => Self::finish,
            };
            run(self, &mut model, &mut lines)?;
        }
        Ok((model, lines))
    }

    fn prepare(&self, model: &mut Model, lines: &mut Vec<String>) -> Result<()> {
        let raised = opset::make_supported(model)?;
        lines.extend(raised.map(|from| format!("opset: raised from {from} to {}", model.opset())));
        if !self.to.is_empty() {
            extract::to(model, &self.to)?;
        }
        if !self.from.is_empty() {
            extract::from(model, &self.from)?;
        }
        if !(self.from.is_empty() && self.to.is_empty()) {
            lines.extend(describe_cut(&model.graph));
        }
        if let Some((istft, output)) = &self.istft {
            let form = istft.append(model, output.as_deref())?;
            lines.push(format!("istft: added for a spectrum of the form {form:?}"));
        }
        if self.deterministic {
            lines.extend(describe("deterministic", &dither::remove(model)?));
        }
        if self.folds_batchnorm {
            lines.extend(describe("fold-batchnorm", &batchnorm::fold(model)?));
        }
        if self.starts_from_float32 {
            precision::apply(model, Precision::Fp32)?;
        }
        Ok(())
    }

    fn convert(&self, model: &mut Model, lines: &mut Vec<String>) -> Result<()> {
        match &self.layers {
            Layers::AsTheyAre => {}
            &Layers::In(wanted) => {
                precision::apply(model, wanted)?;
                let shares = Shares::of(&model.graph);
                lines.push(format!("precision: {wanted} (weights: {shares})"));
            }
            Layers::Float16Except(wide) => {
                precision::narrow_layers(model, DataType::F16, &|_| true, wide)?;
            }
            Layers::AroundFp8 => {
                precision::narrow_layers(model, DataType::BF16, &|_| true, &[])?;
            }
            Layers::Unquantised => {
                if let Some(wide) = precision::float32_form(model)? {
                    *model = wide;
                }
            }
        }
        Ok(())
    }

    fn tune(&self, model: &mut Model, lines: &mut Vec<String>) -> Result<()> {
        if let Some((wanted, most_latents)) = self.tuning {
            let tuning = self.steps.as_ref().map_or(wanted, |_| Tuning::Exact);
            lines.extend(describe(
                "lower",
                &tuning::apply(model, tuning, most_latents)?,
            ));
            if tuning != wanted {
                tuning::for_steps(model)?;
            }
            lines.push(format!("tuning: {tuning}"));
        }
        Ok(())
    }

    fn finish(&self, model: &mut Model, lines: &mut Vec<String>) -> Result<()> {
        if let Some(options) = &self.steps {
            return self.step(model, options, lines);
        }
        if let Some((inputs, signals)) = &self.noise {
            noise::place(model, inputs, *signals)?;
        }
        if let Some(options) = &self.tail {
            let grafted = match self.probe {
                true => cut::graft_with_probe(model, options),
                false => graft::apply(model, options),
            }?;
            if grafted.output.element_type() == Some(DataType::I32) {
                options.params.ceiling.check_fits(options.format)?;
            }
            if !self.keeps_output_order {
                let outputs = &mut model.graph.output;
                outputs.sort_by_key(|output| output.name != grafted.output.name);
            }
            lines.extend(describe_graft(&grafted, options));
        }
        if !self.taps.is_empty() {
            let added = taps::add(model, &self.taps)?.into_iter();
            lines.extend(added.map(|name| format!("tap: added the output {name:?}")));
        }
        Ok(())
    }

    fn step(
        &self,
        model: &mut Model,
        options: &step::Options,
        lines: &mut Vec<String>,
    ) -> Result<()> {
        ensure!(!model.graph.has_state(), "it has state of its own");
        if let Some(tail) = &self.tail {
            let noclip = graft::Options {
                noclip: true,
                ..tail.clone()
            };
            let audio = graft::apply(model, &noclip)?.output.name;
            model.graph.output.retain(|output| output.name == audio);
            tail.params.ceiling.check_fits(tail.format)?;
        }
        let steps = step::apply(model, options, self.tail.as_ref())?;
        lines.extend(describe_steps(&steps, &model.graph));
        Ok(())
    }
}

fn describe_steps(steps: &step::Steps, graph: &Graph) -> Vec<String> {
    let step::Steps {
        period,
        first,
        frames,
        delay,
        ..
    } = steps;
    let mut lines = vec![
        format!("steps: multiples of {period} latents, and at least {first} in the first"),
        format!("steps: {frames} frames for every {period}, which come {delay} frames late"),
    ];
    lines.extend(steps.longest_signal.map(|most| {
        format!("steps: a signal may have up to {most} latents, which its cache holds")
    }));
    lines.extend(describe_bindings("steps", graph));
    lines
}

fn describe_cut(graph: &Graph) -> Vec<String> {
    let kept = format!("cut: kept {} nodes", graph.node.len());
    [vec![kept], describe_bindings("cut", graph)].concat()
}

fn describe_bindings(pass: &str, graph: &Graph) -> Vec<String> {
    let line = |role: &str, binding: &ValueInfo| {
        let shape = binding
            .dims()
            .map_or("of any shape".into(), |dims| Dim::list(&dims));
        format!("{pass}: {role} {:?} {shape}", binding.name())
    };
    let inputs = graph.fed_inputs().into_iter().map(|it| line("input", it));
    let outputs = graph.output.iter().map(|it| line("output", it));
    inputs.chain(outputs).collect()
}

fn describe_graft(grafted: &graft::Grafted, options: &graft::Options) -> Vec<String> {
    let (params, output) = (options.params, &grafted.output);
    let ceiling = match (options.ceiling_input, params.ceiling.is_true_peak()) {
        (false, _) => format!("ceiling {}", params.ceiling),
        (true, false) => "ceiling from `limiter_ceiling`".into(),
        (true, true) => "true-peak ceiling from `limiter_ceiling`".into(),
    };
    let limiter = match grafted.record.mode {
        Mode::Noclip => "none".into(),
        Mode::Custom => "your graph".into(),
        Mode::Limiter => format!("reference, {ceiling}, {} Hz", params.sample_rate()),
    };
    let mut lines = vec![
        format!("raw audio: {:?}", grafted.record.splice),
        format!("replaced: {}", grafted.replaced),
        format!("limiter: {limiter}"),
    ];
    if grafted.record.is_streaming() {
        lines.push(format!("streaming: a latency of {}", params.delay()));
    }
    lines.extend(describe("graft", &grafted.changes));
    let shape = output.dims().map_or(String::new(), |dims| Dim::list(&dims));
    let data_type = output.element_type().unwrap_or(DataType::F32);
    lines.push(format!("output: {:?} {data_type} {shape}", output.name()));
    lines
}

/// A few nodes by name, and many by operator.
fn describe(pass: &str, changes: &Changes) -> [String; 2] {
    let list = |labels: &[String]| {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for operator in labels.iter().filter_map(|label| label.split(' ').next()) {
            *counts.entry(operator).or_default() += 1;
        }
        let counts = counts
            .iter()
            .map(|(operator, count)| format!("{count} {operator}"));
        match labels.len() {
            0 => "nothing".into(),
            1..=4 => labels.join(", "),
            count => format!("{count} nodes ({})", Vec::from_iter(counts).join(", ")),
        }
    };
    [
        format!("{pass}: removed {}", list(&changes.removed)),
        format!("{pass}: added {}", list(&changes.added)),
    ]
}
