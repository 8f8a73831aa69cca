//! A stream through the GPU runner, on a double whose buffers are bytes and whose engine is a graph.

use super::runner::{Description, Device, GpuRunner};
use crate::artifacts::{Codec, Kind};
use crate::backend::tensorrt::Targets;
use crate::backend::{Backend, Runnable, Runner, Sizing, Tensor, Tensors};
use crate::codec::{Chunking, Decoder, Setting};
use crate::files::Spool;
use crate::passes::graft;
use crate::pipeline::demo;
use crate::testing::*;
use anyhow::Result;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

type Log = Arc<Mutex<Vec<String>>>;

struct Emulator {
    graph: Box<dyn Runner>,
    engine: Description,
    /// By slot.
    shapes: BTreeMap<usize, Vec<usize>>,
    buffers: BTreeMap<usize, Vec<u8>>,
    kept: BTreeMap<usize, Vec<u8>>,
    log: Log,
}

impl Emulator {
    fn note(&self, call: &str, slot: usize) {
        let binding = self
            .engine
            .inputs
            .iter()
            .chain(&self.engine.outputs)
            .nth(slot);
        self.log
            .lock()
            .unwrap()
            .push(format!("{call} {}", binding.unwrap().name));
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let value = |(slot, input): (usize, &crate::backend::Binding)| {
            let mut bytes = self.buffers.get(&slot).cloned().unwrap_or_default();
            bytes.resize(4 * self.shapes[&slot].iter().product::<usize>(), 0);
            let value = Tensor::from_bytes(input.data_type, &self.shapes[&slot], &bytes);
            (input.name.clone(), value.unwrap())
        };
        let inputs: Tensors = self.engine.inputs.iter().enumerate().map(value).collect();
        self.graph.run(&inputs)
    }

    fn put(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        self.buffers.get_mut(&slot).unwrap()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Device for Emulator {
    fn enter(&self) -> Result<()> {
        Ok(())
    }

    fn describe(&self) -> Result<Description> {
        Ok(self.engine.clone())
    }

    fn select_profile(&mut self, _: usize) -> Result<()> {
        self.buffers.clear();
        Ok(())
    }

    fn allocate_scratch(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn set_shape(&mut self, slot: usize, shape: &[usize]) -> Result<()> {
        self.shapes.insert(slot, shape.into());
        Ok(())
    }

    fn shape(&mut self, slot: usize) -> Result<Vec<usize>> {
        Ok(self.outputs()?[slot - self.engine.inputs.len()]
            .shape()
            .into())
    }

    fn allocate(&mut self, slot: usize, bytes: usize) -> Result<()> {
        self.buffers.insert(slot, vec![0; bytes]);
        Ok(())
    }

    fn upload(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        self.note("upload", slot);
        self.put(slot, bytes)
    }

    fn clear(&mut self, slot: usize, bytes: usize) -> Result<()> {
        self.put(slot, &vec![0; bytes])
    }

    fn keep(&mut self, slot: usize, bytes: usize) -> Result<()> {
        self.kept.insert(slot, self.buffers[&slot][..bytes].into());
        Ok(())
    }

    fn restore(&mut self, kept: usize, slot: usize, bytes: usize) -> Result<()> {
        self.put(slot, &self.kept[&kept].clone()[..bytes])
    }

    fn download_kept(&mut self, kept: usize, bytes: usize) -> Result<Vec<u8>> {
        self.note("download", kept);
        Ok(self.kept[&kept][..bytes].into())
    }

    fn capture(&mut self) -> Result<()> {
        Ok(())
    }

    fn launch(&mut self, captured: bool) -> Result<()> {
        self.log
            .lock()
            .unwrap()
            .extend(captured.then(|| "replay".into()));
        let mut outputs = (self.engine.inputs.len()..).zip(self.outputs()?);
        outputs.try_for_each(|(slot, output)| self.put(slot, output.bytes()))
    }

    fn download(&mut self, slot: usize, bytes: usize) -> Result<&[u8]> {
        self.note("download", slot);
        Ok(&self.buffers[&slot][..bytes])
    }

    fn last_duration(&self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
        Ok(Vec::new())
    }
}

struct Emulated(Log);

impl Backend for Emulated {
    fn name(&self) -> String {
        "a test double".into()
    }

    fn versions(&self) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    fn check_runs(&self, _: &Targets) -> Result<()> {
        Ok(())
    }

    fn open(&self, model: &Runnable, sizing: Sizing) -> Result<Box<dyn Runner>> {
        let model = model.graph.as_ref().unwrap().load()?;
        let graph = open(&model);
        let engine = Description {
            inputs: graph.inputs().into(),
            outputs: graph.outputs().into(),
            profiles: sizing.profiles(&model.graph)?,
            scratch_bytes: vec![0; 2],
        };
        let (shapes, buffers, kept) = Default::default();
        let log = self.0.clone();
        let device = Emulator {
            graph,
            engine,
            shapes,
            buffers,
            kept,
            log,
        };
        Ok(Box::new(GpuRunner::new(device, true)?))
    }

    fn graph_backend(&self) -> Option<&dyn Backend> {
        None
    }

    fn take_notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The PCM of these chunks. One of more than 4 latents takes the second profile.
fn streamed(backend: &dyn Backend, chunks: &[usize]) -> Vec<f32> {
    let codec = Codec {
        samples_per_latent: 256,
        window: 4,
        ..Codec::default()
    };
    let params = params("-1dBTP", 44_100).with_streaming(true);
    let mut model = demo::model(Kind::Dec, &codec).unwrap();
    graft::apply(
        &mut model,
        &graft::Options {
            params,
            ..Default::default()
        },
    )
    .unwrap();
    let setting = Setting {
        codec,
        chunking: Chunking::Windows,
        params,
        output: Default::default(),
    };
    let mut decoder = Decoder::open(backend, &Runnable::of_model(model), setting).unwrap();
    let mut pieces = Vec::new();
    for (seed, &length) in (0..).zip(chunks) {
        let latent: Spool = decoder.random_latent(512, length, seed).unwrap();
        pieces.push(
            decoder
                .push(Decoder::input(&latent, &(0..length)).unwrap(), None)
                .unwrap(),
        );
    }
    pieces.extend(decoder.flush().unwrap());
    let samples = pieces
        .into_iter()
        .flat_map(|piece| piece.into_kept(Default::default()).unwrap().1);
    samples.collect()
}

#[test]
fn state_stays_on_the_device_and_calls_are_replayed() {
    let backend = Emulated(Log::default());
    assert_eq!(streamed(&backend, &[2; 3]), streamed(&cpu(), &[2; 3]));
    let calls = [
        "upload latent, upload limiter_state, download pcm",
        "upload latent, replay, download pcm",
        "upload latent, replay, download pcm",
        "download next_limiter_state",
    ];
    assert_eq!(backend.0.lock().unwrap().join(", "), calls.join(", "));
}

#[test]
fn state_outlasts_new_buffers_and_a_change_of_profile() {
    let chunks = [1, 3, 9, 2, 2, 20, 1];
    let pcm = streamed(&Emulated(Log::default()), &chunks);
    assert_eq!(pcm.len(), 38 * 512);
    assert_eq!(pcm, streamed(&cpu(), &chunks));
}
