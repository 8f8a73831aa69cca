//! Helpers for unit tests.

use crate::artifacts::{Codec, CodecSpec, Overrides};
use crate::backend::call::{Call, Feed};
use crate::backend::native::Native;
use crate::backend::profile::Profile;
use crate::backend::tensorrt::{BuildOptions, Built, Targets, TensorRt};
use crate::backend::{Backend, Cpu, Runnable, Sizing};
use crate::backend::{Loaded, Tensor, Tensors, arrays};
use crate::inspect::kernels::{Costs, Rates};
use crate::limiter::LimiterParams;
use crate::onnx::{Attribute, DataType, Dim, Model, Patch, TensorProto, ValueInfo};
use proptest::test_runner::{Config, RngSeed};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn stand_in(path: &str) -> Model {
    Model::load(&in_repository(&format!("audio-tests/fixtures/{path}.onnx"))).unwrap()
}

pub fn arrays(path: &str) -> Tensors {
    arrays::load(&in_repository(path)).unwrap()
}

pub fn params(ceiling: &str, sample_rate: u32) -> LimiterParams {
    LimiterParams::new(ceiling.parse().unwrap(), sample_rate).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A negative size is an open axis.
pub fn binding(name: &str, data_type: DataType, sizes: &[i64]) -> ValueInfo {
    let dim = |(axis, &size): (usize, &i64)| {
        u64::try_from(size).map_or(Dim::Open(format!("{name}_{axis}")), Dim::Fixed)
    };
    ValueInfo::tensor(
        name,
        data_type,
        Some(&sizes.iter().enumerate().map(dim).collect::<Vec<_>>()),
    )
}

/// A model whose one output is the tensor that `body` returns.
pub fn model(
    opset: i64,
    inputs: Vec<ValueInfo>,
    output: ValueInfo,
    body: impl FnOnce(&mut Patch) -> String,
) -> Model {
    let mut model = Model::blank("test", opset, inputs);
    let mut patch = Patch::new(&model, "t/");
    let result = body(&mut patch);
    patch.bind(&result, output.name());
    patch.outputs = vec![output];
    patch.apply(&mut model).unwrap();
    model
}

/// Seeded, and scaled so that a sum over `inputs` of them keeps its level.
pub fn layer_weights(patch: &mut Patch, dims: &[i64], inputs: i64) -> String {
    let noise = crate::audio::gaussian(
        dims.iter().product::<i64>() as usize,
        patch.nodes.len() as u64,
    );
    let values = Vec::from_iter(
        noise
            .into_iter()
            .map(|value| value / (inputs as f32).sqrt()),
    );
    patch.constant("weights", TensorProto::from_f32(dims, &values))
}

/// From and to so many channels, with that much of the past and of the future.
pub fn convolved(patch: &mut Patch, input: &str, [from, to]: [i64; 2], reach: [i64; 2]) -> String {
    let taps = reach[0] + 1 + reach[1];
    let kernel = layer_weights(patch, &[to, from, taps], from * taps);
    patch.op_with("Conv", &[input, &kernel], [Attribute::ints("pads", &reach)])
}

pub fn upsampled_by(patch: &mut Patch, input: &str, [from, to]: [i64; 2], hop: i64) -> String {
    let kernel = layer_weights(patch, &[from, to, hop], from);
    patch.op_with(
        "ConvTranspose",
        &[input, &kernel],
        [Attribute::ints("strides", &[hop])],
    )
}

/// A codec of this geometry that no recipe describes.
pub fn spec_of(codec: Codec, given: &Overrides) -> CodecSpec {
    let given = Overrides {
        channels: Some(codec.channels),
        samples_per_latent: Some(codec.samples_per_latent),
        ..given.clone()
    };
    let mut spec = CodecSpec::resolve(None, None, &given).unwrap();
    spec.codec = codec;
    spec
}

pub fn cpu() -> Cpu {
    Cpu::new(&Native::default())
}

pub fn open(model: &Model) -> Opened {
    let loaded = cpu().load(&Runnable::of_model(model.clone()), Sizing::Inputs(&[]));
    Opened(loaded.unwrap())
}

pub struct Opened(pub Arc<dyn Loaded>);

impl Opened {
    pub fn run(&self, inputs: &Tensors) -> anyhow::Result<Vec<Tensor>> {
        let given = |input: &crate::backend::Binding| inputs.get(&input.name).map(Feed::of);
        let feeds = Vec::from_iter(self.0.interface().inputs.iter().map_while(given));
        let call = Call {
            profile: 0,
            feeds: &feeds,
            rows: 1,
            downloads: usize::MAX,
            cancel: &Default::default(),
        };
        let mut runner = self.0.clone().runner()?;
        runner.launch(&call, &mut [])?;
        runner.collect_all()
    }
}

pub fn named<const N: usize>(inputs: [(&str, Tensor); N]) -> Tensors {
    inputs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

pub fn run<const N: usize>(model: &Model, inputs: [(&str, Tensor); N]) -> Tensor {
    open(model).run(&named(inputs)).unwrap().remove(0)
}

pub fn noise(shape: &[usize], seed: u64) -> Tensor {
    Tensor::noise(shape, seed).unwrap()
}

/// From `[1, channels, time]`, or the same without the batch, to interleaved samples.
pub fn interleaved(audio: &Tensor) -> Vec<f32> {
    audio
        .clone()
        .transposed()
        .converted(DataType::F32)
        .unwrap()
        .into_f32()
        .unwrap()
}

#[track_caller]
pub fn assert_refused<T>(result: anyhow::Result<T>, words: &[&str]) {
    let error = result.err().expect("it was accepted");
    let remedy = error
        .downcast_ref()
        .map(|it: &crate::remedy::Curable| it.remedy);
    let message = format!("{error:#} {remedy:?}");
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?} in: {message}"
    );
}

/// Builds a real plan, for the GPU if there is one and otherwise for SM 89.
fn build(model: &Model, profiles: &[Profile]) -> (Built, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let (graph, plan) = (folder.path().join("m.onnx"), folder.path().join("m.trt"));
    model.save(&graph).unwrap();
    let out = crate::files::AtomicFile::create(&plan).unwrap();
    let targets = Targets(vec![
        crate::backend::driver::find(None).map_or(89, |gpu| gpu.sm),
    ]);
    let (tensorrt, options) = (
        TensorRt::load(&Native::default()).unwrap(),
        BuildOptions::default(),
    );
    let built = tensorrt
        .build(&graph, profiles, &targets, &options, None, &out)
        .unwrap();
    out.commit().unwrap();
    (built, std::fs::read(plan).unwrap())
}

pub fn plan_bytes(model: &Model, profiles: &[Profile]) -> Vec<u8> {
    build(model, profiles).1
}

/// From a real build: the kernels of the first profile that takes `shapes`, such as
/// `latent:1x256x64`, and that profile's scratch.
pub fn kernels(model: &Model, profiles: &[Profile], shapes: &str) -> (Costs, u64) {
    let (built, _) = build(model, profiles);
    let lists = built.kernels(&model.graph);
    let costs = Costs::new(&lists, None, &shapes.parse().unwrap(), Rates::default()).unwrap();
    let scratch = built.scratch_bytes[costs.profile].unwrap();
    (costs, scratch)
}
