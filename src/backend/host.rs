//! The runner of a model that computes on the host, where nothing is left to wait for.

use super::Tensor;
use super::call::{Call, Feed, Shape, Source, State, View};
use super::runner::{Binding, Device, Interface, Loaded, Runner};
use crate::cancel::Cancel;
use crate::onnx::DataType;
use anyhow::{Context, Result, bail};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

pub trait Compute: Send + Sync + 'static {
    fn interface(&self) -> &Interface;

    /// Returns every output, and how long the computing took.
    fn compute(
        &self,
        profile: usize,
        inputs: &[Cow<Tensor>],
        cancel: &Cancel,
    ) -> Result<(Vec<Tensor>, Duration)>;
}

impl<C: Compute> Loaded for C {
    fn interface(&self) -> &Interface {
        Compute::interface(self)
    }

    fn runner(self: Arc<Self>) -> Result<Box<dyn Runner>> {
        Ok(Box::new(HostRunner {
            model: self,
            queue: VecDeque::new(),
            collected: None,
            last_duration: Duration::ZERO,
        }))
    }
}

/// A state's memory, by input.
type Kept = Vec<Option<Tensor>>;

struct HostRunner {
    model: Arc<dyn Compute>,
    queue: VecDeque<Vec<Tensor>>,
    collected: Option<Tensor>,
    last_duration: Duration,
}

fn kept(state: &State, input: usize) -> Option<&Tensor> {
    state.shape(input)?;
    state.memory::<Kept>()?.get(input)?.as_ref()
}

fn starting_with(first: &[i32], data_type: DataType, shape: &Shape) -> Result<Tensor> {
    let mut bytes = bytemuck::cast_slice(first).to_vec();
    bytes.resize(shape.bytes(data_type), 0);
    Tensor::from_bytes(data_type, shape, &bytes)
}

impl HostRunner {
    fn compute(&mut self, call: &Call, states: &[&mut State]) -> Result<Vec<Tensor>> {
        let interface = self.model.interface();
        interface.check(call)?;
        let mut inputs = Vec::new();
        let feeds = interface.inputs.iter().zip(call.feeds).enumerate();
        for (at, (&Binding { data_type, .. }, Feed { shape, source })) in feeds {
            inputs.push(match *source {
                Source::Tensor(tensor) => Cow::Borrowed(tensor),
                Source::Kept(_) if call.rows == 1 => {
                    let own = states.first().and_then(|state| kept(state, at));
                    Cow::Borrowed(own.context("no such state is kept")?)
                }
                Source::Kept(first) => {
                    let fresh = starting_with(&[first], data_type, &shape.of_a_row(call.rows))?;
                    let row = |row: usize| states.get(row).and_then(|state| kept(state, at));
                    let rows = (0..call.rows).map(|at| row(at).unwrap_or(&fresh));
                    Cow::Owned(Tensor::joined(&Vec::from_iter(rows), 0)?)
                }
                Source::Every(value) => Cow::Owned(Tensor::filled(data_type, shape, value)?),
                Source::Written(write) => Cow::Owned(Tensor::written(data_type, shape, write)?),
                Source::Integers(first) => Cow::Owned(starting_with(first, data_type, shape)?),
                Source::Device(..) => bail!("a graph on the CPU cannot read device memory"),
            });
        }
        let (outputs, duration) = self.model.compute(call.profile, &inputs, call.cancel)?;
        self.last_duration = duration;
        Ok(outputs)
    }
}

impl Runner for HostRunner {
    fn launch(&mut self, call: &Call, states: &mut [&mut State]) -> Result<Shape> {
        self.collected = None;
        let outputs = self.compute(call, states);
        let mut outputs = outputs.inspect_err(|_| self.abandon())?;
        for (row, state) in states.iter_mut().enumerate() {
            let own = |output: &Tensor| match call.rows {
                1 => output.clone(),
                _ => output.part(0, row..row + 1),
            };
            let carried = self.model.interface().carried.iter();
            let kept: Kept = carried.map(|&at| Some(own(&outputs[at?]))).collect();
            state.changes += 1;
            let shape = |value: &Option<Tensor>| Some(Shape::new(value.as_ref()?.shape()));
            state.shapes = kept.iter().map(shape).collect();
            state.memory = Some(Box::new(kept));
        }
        let shape = Shape::new(outputs[0].shape());
        outputs.truncate(call.downloads);
        self.queue.extend((call.downloads > 0).then_some(outputs));
        Ok(shape)
    }

    fn collect(&mut self) -> Result<View<'_>> {
        let first = self.collect_all()?.swap_remove(0);
        Ok(View::of(self.collected.insert(first)))
    }

    fn collect_all(&mut self) -> Result<Vec<Tensor>> {
        self.queue.pop_front().context("no call is queued")
    }

    fn abandon(&mut self) {
        self.queue.clear();
    }

    fn output_shape(&mut self, call: &Call) -> Result<Shape> {
        Ok(Shape::new(self.compute(call, &[])?[0].shape()))
    }

    fn fetch(&mut self, state: &State, input: usize) -> Result<Tensor> {
        kept(state, input).cloned().context("no such state is kept")
    }

    fn last_duration(&mut self) -> Result<Duration> {
        Ok(self.last_duration)
    }

    fn device(&mut self) -> Option<&mut dyn Device> {
        None
    }
}
