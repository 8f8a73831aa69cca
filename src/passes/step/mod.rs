//! Turns a model with no state into a step graph, which keeps each layer's last places and so
//! computes nothing twice.
//!
//! A step takes whole periods of latents. Each tensor that runs along time has a `Lane`, and a rule
//! that makes any `Window` of it from windows of its inputs. What lies outside the signal is replaced
//! wherever the source pads, so both ends are those of one call.

mod attention;
mod ends;
mod local;
mod options;
mod parts;
mod places;
mod resize;
mod running;
mod sliding;
mod state;
mod steady;
mod stepper;
mod steps;

pub use options::{END_INPUT, LENGTH, OPEN_END, Options, POSITION_INPUT};
pub use steps::Steps;

use super::limiter::{self, CEILING_INPUT};
use super::record::{Mode, Record};
use super::{graft, noise, plain};
use crate::onnx::{DataType, Dim, Model, Node, ValueInfo};
use crate::time::{self, Along, Scope, Size, Walk, positions::Positions};
use anyhow::{Context, Result, ensure};
use stepper::{Stepper, Window};

/// Steps the first output of a model with no state.
/// With `tail`, that is a noclip decoder's audio, and is limited.
/// The error names the node that cannot be stepped.
pub fn apply(model: &mut Model, options: &Options, tail: Option<&graft::Options>) -> Result<Steps> {
    ensure!(
        tail.is_none_or(|tail| tail.user_limiter.is_none()),
        "how far another limiter looks ahead is unknown"
    );
    let inputs = &options.inputs;
    let is_open = |name: &&String| inputs.shapes[*name].contains(&Size::Any);
    if let Some(name) = inputs.shapes.keys().find(is_open) {
        anyhow::bail!("the input {name:?} has an open axis that is neither time nor the batch");
    }
    noise::refuse_enclosed(model)?;
    let mut source = time::decided(&plain::form(model), inputs, Along::Time).into_owned();
    source.graph.output.truncate(1);
    source.graph.prune(|_| false);

    let audio = source.graph.output.first().map_or("", |it| it.name());
    let mut made = match options.signals > 1 {
        true => time::batch_mixed_by(&source, inputs, &[audio]),
        false => None,
    }
    .map_or_else(
        || stepped(&source, options, tail),
        |why| Err(anyhow::anyhow!(why)),
    );
    if options.signals > 1
        && let Err(error) = &made
    {
        log::debug!("a step holds one signal, since {error:#}");
        let alone = Options {
            signals: 1,
            ..options.clone()
        };
        made = stepped(&source, &alone, tail);
    }
    let (graph, steps) = made?;
    *model = graph;
    Ok(steps)
}

fn stepped(
    source: &Model,
    options: &Options,
    tail: Option<&graft::Options>,
) -> Result<(Model, Steps)> {
    let (graph, inputs) = (&source.graph, &options.inputs);
    let output = graph.output.first().context("it has no output")?.name();
    let time = Scope::new(graph, inputs, Along::Time);
    ensure!(!time.is_fixed(), "it takes only one length");
    let batch = (options.signals > 1).then(|| Scope::new(graph, inputs, Along::Batch));
    let positions = Positions::behind(&time.index, &time.sizes, &[output]);
    let walk = Walk::stepwise((&time, &positions), inputs, &[output]);
    let mut stepper = Stepper::new(
        source,
        options,
        (&time, batch.as_ref()),
        (&positions, &walk),
    )?;
    graph.node.iter().for_each(|node| stepper.visit(node));

    let lane = stepper.lane(output)?;
    let (ready, mut data_type) = (lane.ready.min(0), stepper.type_of(output)?);
    let (made, delay) = match tail {
        None => (stepper.window(output, Window::at(ready))?, -ready),
        Some(tail) => {
            let (audio, emitted) = limited(&mut stepper, output, ready, tail)?;
            data_type = emitted;
            (audio, tail.params.context() as i64 - ready)
        }
    };
    let steps = Steps::of(&stepper, output, delay)?;
    let declared = stepper.declaration(output, data_type, "step_frames")?;
    stepper.patch.op("Identity", &[&made]);
    let last = stepper.patch.nodes.last_mut().context("it has no node")?;
    last.output = vec![output.into()];
    steps.write_to(last)?;
    stepper.patch.outputs = vec![declared];
    stepper.pack_state(&made)?;

    let mut model = source.clone();
    model.graph.value_info.clear();
    for input in &mut model.graph.input {
        if let Some(data_type) = input.element_type()
            && inputs.shapes.contains_key(input.name())
        {
            *input = stepper.declaration(input.name(), data_type, LENGTH)?;
        }
    }
    stepper.patch.apply(&mut model)?;
    Ok((model, steps))
}

/// `audio` is `[batch, frames, channels]`. Returns what is emitted, and its type.
fn limited<'a>(
    stepper: &mut Stepper<'a>,
    audio: &'a str,
    ready: i64,
    tail: &graft::Options,
) -> Result<(String, DataType)> {
    let window = Window {
        from: ready - 2 * tail.params.context() as i64,
        to: ready,
    };
    let raw = stepper.filled(audio, window, 0.0)?;
    let mut rows = [stepper.start(audio, window)?, stepper.length(audio)?];
    let patch = &mut stepper.patch;
    patch.set_prefix("lim/");
    for row in &mut rows {
        *row = patch.op_ints("Reshape", row, &[&[-1, 1]]);
    }
    if tail.ceiling_input {
        patch.claim(CEILING_INPUT)?;
        let scalar: &[Dim] = &[];
        let ceiling = ValueInfo::tensor(CEILING_INPUT, DataType::F32, Some(scalar));
        patch.new_inputs.push(ceiling);
    }
    let splice = patch.op("Identity", &[&raw]);
    let limiter = tail.params.with_streaming(false);
    let stretch = (&rows, -window.from);
    let limited = limiter::step::emit(patch, &splice, stretch, &limiter, tail.ceiling_input);
    let (emitted, data_type) = graft::quantised(patch, &limited, tail.output_form());
    let record = Record {
        format: 1,
        mode: Mode::Limiter,
        splice,
        limiter: Some(limiter),
        exact_start: false,
        ceiling_input: tail.ceiling_input,
        rounding: (data_type == DataType::I32).then_some(tail.rounding),
        sample_format: tail.format,
    };
    let last: &mut Node = patch.nodes.last_mut().context("the limiter has no node")?;
    record.write_to(last)?;
    Ok((emitted, data_type))
}
