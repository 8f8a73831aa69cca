//! The order of the work that runs an engine, and the waits between its parts.

use super::contexts::Contexts;
use super::cuda::{self, CudaStream, Event};
use super::engine::LoadedPlan;
use super::kept;
use super::loan::Loan;
use super::staging::Staging;
use crate::backend::call::{Call, Rows, Shape, Source, State, View};
use crate::backend::runner::{Device, ForeignStream, Interface, Loaded, Runner};
use crate::backend::{Tensor, lost};
use crate::onnx::DataType;
use crate::refusal::Refusal;
use anyhow::{Context as _, Result, bail, ensure};
use std::sync::{Arc, Once};
use std::time::Duration;

/// How often a warm-up tries a capture that other threads spoil. Later calls go on trying.
const WARM_UP_CAPTURES: usize = 4;

const UNCAPTURABLE: &str = "this engine cannot be captured in a CUDA graph, because it allocates memory or reads data on the host while it runs";

/// Fields are dropped in order, each before what it points to.
struct GpuRunner {
    contexts: Contexts,
    loan: Loan,
    compute: CudaStream,
    /// The caller's stream, from `follow` to `lead`, while that is being captured.
    recording: Option<CudaStream>,
    stagings: [Staging; 2],
    /// Counts of the calls that have taken a staging, and that have left one.
    launched: usize,
    collected: usize,
    /// Makes `compute` follow a caller's stream.
    handover: Event,
    engine: Arc<LoadedPlan>,
}

impl Loaded for LoadedPlan {
    fn interface(&self) -> &Interface {
        &self.interface
    }

    fn runner(self: Arc<Self>) -> Result<Box<dyn Runner>> {
        lost::check()?;
        let runner = GpuRunner::new(&self).map_err(|error| self.gpu.diagnosed(error))?;
        Ok(Box::new(runner))
    }
}

impl GpuRunner {
    fn new(engine: &Arc<LoadedPlan>) -> Result<Self> {
        let _current = engine.gpu.enter()?;
        Ok(Self {
            loan: Loan::new(engine.gpu)?,
            contexts: Contexts::new(engine)?,
            compute: CudaStream::new(engine.gpu)?,
            recording: None,
            stagings: [Staging::new(engine)?, Staging::new(engine)?],
            launched: 0,
            collected: 0,
            handover: Event::new(engine.gpu)?,
            engine: engine.clone(),
        })
    }

    /// Works with the GPU current. After a failure nothing is queued.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        lost::check()?;
        let entered = self.engine.gpu.enter().map_err(anyhow::Error::from);
        let result = entered.and_then(|_current| work(self));
        result.map_err(|error| {
            self.abandon();
            match self.recording {
                // A question to the driver would spoil the capture.
                Some(_) => lost::instead_of(error),
                None => self.engine.gpu.diagnosed(error),
            }
        })
    }

    /// Makes the call's context the latest. A capture allows no allocation and no first enqueue.
    fn choose_context(&mut self, call: &Call) -> Result<()> {
        self.engine.interface.check(call)?;
        let Some(stream) = &self.recording else {
            return self.contexts.set_up_for(call, &self.compute).map(drop);
        };
        let context = self.contexts.find(call).filter(|it| it.launches > 0);
        let context = context.ok_or(Refusal(
            "the stream is being captured, and this length has not run yet; warm up for it before the capture".into(),
        ))?;
        ensure!(context.can_capture(stream), Refusal(UNCAPTURABLE.into()));
        context.is_pinned = true;
        Ok(())
    }

    fn queue(&mut self, call: &Call, states: &mut [&mut State]) -> Result<Shape> {
        ensure!(
            self.launched - self.collected < self.stagings.len(),
            "too many calls are queued"
        );
        let is_recorded = self.recording.is_some();
        ensure!(
            !is_recorded || states.is_empty(),
            Refusal("the stream is being captured, and a model that carries state from call to call cannot be".into())
        );
        if !is_recorded && self.loan.is_out() {
            self.compute.wait_for(self.loan.idle())?;
        }
        let (context, inputs) = (self.contexts.latest()?, self.engine.interface.inputs.len());
        let compute = self.recording.as_ref().unwrap_or(&self.compute);
        let mut staging = (call.downloads > 0).then_some(&mut self.stagings[self.launched % 2]);

        for slot in 0..self.engine.indices.len() {
            let (address, bytes) = context.memory(slot);
            let data_type = self.engine.binding(slot).data_type;
            let mut upload = |write: &dyn Fn(&mut [u8]) -> Result<()>| {
                let staging = staging.as_mut().context("host input needs host output")?;
                staging.upload(write, (context, slot), compute)
            };
            match call.feeds.get(slot).map(|feed| feed.source) {
                _ if bytes == 0 => Ok(()),
                // Whatever goes wrong unreported, an output's earlier audio is gone.
                None | Some(Source::Every(0.0)) => compute.clear(address, bytes),
                Some(Source::Every(value)) if data_type == DataType::F32 => {
                    compute.fill(address, bytes / data_type.size(), value.to_bits())
                }
                Some(Source::Every(_)) => bail!("expected a float32 input, found {data_type}"),
                Some(Source::Integers(first)) => {
                    compute.clear(address, bytes)?;
                    let mut each = (address..address + bytes as u64).step_by(4).zip(first);
                    each.try_for_each(|(address, &value)| compute.fill(address, 1, value as u32))
                }
                Some(Source::Tensor(tensor)) => upload(&|host| {
                    host.copy_from_slice(tensor.bytes());
                    Ok(())
                }),
                Some(Source::Written(write)) => upload(write),
                Some(Source::Kept(first)) => kept::restore(
                    (states, call.rows),
                    (slot, first),
                    (address, bytes),
                    compute,
                ),
                Some(Source::Device(from)) if from.width == 0 => compute.clear(address, bytes),
                Some(Source::Device(from)) => {
                    let pitch = bytes / from.count;
                    if from.width < pitch {
                        compute.clear(address, bytes)?;
                    }
                    compute.copy_rows(
                        from,
                        Rows {
                            address,
                            pitch,
                            ..from
                        },
                    )
                }
            }?;
        }
        let shape = context.shapes[inputs].clone();
        if is_recorded {
            return context.enqueue(compute).map(|()| shape);
        }
        context.launch(compute)?;
        for (row, state) in states.iter_mut().enumerate() {
            kept::keep((state, row, call.rows), &self.engine, context, compute)?;
        }
        match staging {
            Some(staging) => {
                let downloads = call.downloads.min(self.engine.interface.outputs.len());
                staging.download(context, inputs..inputs + downloads, compute)?;
                self.launched += 1;
            }
            None => compute.record(&context.released)?,
        }
        // A shape is captured when it comes again, and after a failure ever less often.
        if context.launches > 1 && context.launches.is_power_of_two() {
            self.capture_latest(1)?;
        }
        Ok(shape)
    }

    fn capture_latest(&mut self, attempts: usize) -> Result<()> {
        static WARNING: Once = Once::new();
        let context = self.contexts.latest()?;
        if !self.engine.cuda_graphs || context.has_graph() {
            return Ok(());
        }
        if !context.can_capture(&self.compute) {
            WARNING.call_once(|| log::warn!("{UNCAPTURABLE}, so it runs without one"));
            return Ok(());
        }
        for _ in 0..attempts {
            context.try_to_capture(&self.compute);
            if context.has_graph() {
                break;
            }
        }
        Ok(())
    }

    /// Waits for the oldest call, and returns the place of its staging.
    fn finish_oldest(&mut self) -> Result<usize> {
        self.attempt(|runner| {
            ensure!(runner.collected < runner.launched, "no call is queued");
            let at = runner.collected % 2;
            runner.stagings[at].stream.wait()?;
            runner.collected += 1;
            Ok(at)
        })
    }
}

impl Runner for GpuRunner {
    fn launch(&mut self, call: &Call, states: &mut [&mut State]) -> Result<Shape> {
        self.attempt(|runner| {
            runner.choose_context(call)?;
            runner.queue(call, states)
        })
    }

    fn collect(&mut self) -> Result<View<'_>> {
        let staging = &mut self.stagings[self.finish_oldest()?];
        Ok(staging.view(&self.engine, staging.downloads.start))
    }

    fn collect_all(&mut self) -> Result<Vec<Tensor>> {
        let staging = &mut self.stagings[self.finish_oldest()?];
        let slots = staging.downloads.clone();
        slots
            .map(|slot| staging.view(&self.engine, slot).to_tensor())
            .collect()
    }

    fn abandon(&mut self) {
        self.collected = self.launched;
        if self.recording.is_some() || lost::check().is_err() {
            return;
        }
        let _current = self.engine.gpu.enter();
        let copies = self.stagings.iter().map(|staging| &staging.stream);
        for stream in copies.chain([&self.compute]) {
            // A failed stream has no work left to wait for.
            let _ = stream.wait();
        }
    }

    fn output_shape(&mut self, call: &Call) -> Result<Shape> {
        self.attempt(|runner| {
            runner.choose_context(call)?;
            Ok(runner.contexts.latest()?.shapes[runner.engine.interface.inputs.len()].clone())
        })
    }

    fn fetch(&mut self, state: &State, input: usize) -> Result<Tensor> {
        let interface = &self.engine.interface;
        let kept = state.shape(input).zip(interface.carried[input]);
        let (shape, output) = kept.context("no such state is kept")?;
        let data_type = interface.outputs[output].data_type;
        let mut bytes = vec![0; shape.bytes(data_type)];
        self.attempt(|runner| {
            let address = kept::address(state, input)?;
            runner.compute.download(address, &mut bytes)?;
            runner.compute.wait()
        })?;
        Tensor::from_bytes(data_type, shape, &bytes)
    }

    fn last_duration(&mut self) -> Result<Duration> {
        self.attempt(|runner| runner.contexts.latest()?.last_duration())
    }

    fn device(&mut self) -> Option<&mut dyn Device> {
        Some(self)
    }
}

/// The work stays on the runner's own stream, because the default one cannot be captured, and
/// because calls from two streams would otherwise race for the scratch. Only a stream that is being
/// captured takes the work itself.
impl Device for GpuRunner {
    fn follow(&mut self, stream: ForeignStream, addresses: [u64; 2]) -> Result<()> {
        let (gpu, foreign, stream) = (self.engine.gpu, stream, CudaStream::foreign(stream));
        let followed = self.attempt(|runner| {
            let capture = stream.capture_under_way()?;
            runner.recording = capture.as_ref().map(|_| CudaStream::foreign(foreign));
            for address in addresses {
                ensure!(
                    cuda::gpu_holding(address) == Some(gpu.ordinal),
                    Refusal(format!(
                        "the address {address:#x} is not memory of GPU {}, where the engine is",
                        gpu.ordinal
                    ))
                );
            }
            if let Some(capture) = capture {
                return runner.loan.begin(&stream, &capture);
            }
            stream.record(&runner.handover)?;
            runner.compute.wait_for(&runner.handover)
        });
        followed.inspect_err(|_| self.recording = None)
    }

    fn lead(&mut self, stream: ForeignStream) -> Result<()> {
        let led = self.attempt(|runner| match &runner.recording {
            Some(stream) => runner.loan.end(stream),
            None => {
                runner.compute.record(runner.loan.idle())?;
                CudaStream::foreign(stream).wait_for(runner.loan.idle())
            }
        });
        self.recording = None;
        led
    }

    fn copy_out(&mut self, from: Rows, to: Rows) -> Result<()> {
        self.attempt(|runner| {
            let context = runner.contexts.latest()?;
            let address = context.memory(runner.engine.interface.inputs.len()).0 + from.address;
            let from = Rows { address, ..from };
            if let Some(stream) = &runner.recording {
                return stream.copy_rows(from, to);
            }
            runner.compute.copy_rows(from, to)?;
            runner.compute.record(&context.released)
        })
    }

    fn put(&mut self, bytes: &[u8], to: u64) -> Result<()> {
        self.attempt(|runner| {
            runner.compute.upload(bytes, to)?;
            runner.compute.wait()
        })
    }

    fn clear(&mut self, address: u64, bytes: usize) -> Result<()> {
        self.attempt(|runner| {
            let stream = runner.recording.as_ref().unwrap_or(&runner.compute);
            stream.clear(address, bytes)
        })
    }

    fn pin_last_shape(&mut self) -> Result<()> {
        self.attempt(|runner| {
            ensure!(runner.collected == runner.launched, "a call is queued");
            let (context, carried) = (runner.contexts.latest()?, &runner.engine.interface.carried);
            context.is_pinned = true;
            // State stays on the device, and of the outputs only the first comes to the host.
            let moved =
                (0..=carried.len()).filter(|&slot| carried.get(slot).is_none_or(Option::is_none));
            for staging in &mut runner.stagings {
                staging.reserve(context, moved.clone())?;
            }
            runner.capture_latest(WARM_UP_CAPTURES)
        })
    }

    fn scratch_bytes(&self) -> Option<u64> {
        Some(self.contexts.all.last()?.scratch_bytes as u64)
    }

    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
        let times = self.attempt(|runner| runner.contexts.latest()?.kernel_times(&runner.compute));
        self.abandon();
        self.contexts.all.pop();
        times
    }
}

impl Drop for GpuRunner {
    fn drop(&mut self) {
        self.abandon();
        self.loan.hand_over(std::mem::take(&mut self.contexts.all));
    }
}
