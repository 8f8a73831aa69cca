mod against_graph;
mod claims;
mod coverage;
mod layers;
mod modes;
mod mutants;
mod mutation;
mod parts;
mod precision;
mod profiles;
mod steps;
mod trunks;

use super::{Material, Selection, Subject, Verifier};
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{Codec, CodecSpec, Member, Overrides};
use crate::audio::SampleFormat;
use crate::backend::Runnable;
use crate::backend::native::Native;
use crate::onnx::{Attribute, DataType, Model, Patch, TensorProto, ValueInfo};
use crate::passes::graft;
use crate::report::{Run, Status};
use crate::testing::*;
use anyhow::Result;

const HOP: usize = 128;

fn weights(patch: &mut Patch, dims: &[i64], deviation: f32) -> String {
    let noise = crate::audio::gaussian(dims.iter().product::<i64>() as usize, dims.len() as u64);
    let values: Vec<f32> = noise.into_iter().map(|value| value * deviation).collect();
    patch.constant("weights", TensorProto::from_f32(dims, &values))
}

/// Four channels of latent to two of audio.
fn upsampled(patch: &mut Patch, latent: &str, hop: usize) -> String {
    let kernel = weights(patch, &[4, 2, hop as i64], 0.4);
    patch.op_with(
        "ConvTranspose",
        &[latent, &kernel],
        [Attribute::ints("strides", &[hop as i64])],
    )
}

fn latent() -> ValueInfo {
    binding("latent", DataType::F32, &[1, 4, -1])
}

/// A decoder with a float output.
fn decoder(inputs: Vec<ValueInfo>, body: impl FnOnce(&mut Patch) -> String) -> Model {
    model(
        17,
        inputs,
        binding("audio", DataType::F32, &[-1, 2, -1]),
        body,
    )
}

fn plain_decoder() -> Model {
    decoder(vec![latent()], |patch| upsampled(patch, "latent", HOP))
}

/// The limited decoder and its twin.
fn twins(decoder: &Model, options: graft::Options) -> [Model; 2] {
    [false, true].map(|noclip| {
        let mut model = decoder.clone();
        graft::apply(
            &mut model,
            &graft::Options {
                noclip,
                pcm: true,
                ..options.clone()
            },
        )
        .unwrap();
        model
    })
}

fn ordinary(decoder: &Model) -> [Model; 2] {
    twins(decoder, graft::Options::default())
}

fn noisy_decoder() -> Model {
    decoder(vec![latent()], |patch| {
        let noise = patch.op("RandomNormalLike", &["latent"]);
        let sum = patch.op("Add", &["latent", &noise]);
        upsampled(patch, &sum, HOP)
    })
}

/// Two channels of audio to four of latent, which `after` may change.
fn encoder_with(after: impl FnOnce(&mut Patch, String) -> String) -> Model {
    let audio = binding("audio", DataType::F32, &[1, 2, -1]);
    model(17, vec![audio], latent(), |patch| {
        let kernel = weights(patch, &[4, 2, HOP as i64], 0.1);
        let made = patch.op_with(
            "Conv",
            &["audio", &kernel],
            [Attribute::ints("strides", &[HOP as i64])],
        );
        after(patch, made)
    })
}

fn in_float16(mut model: Model) -> Model {
    crate::passes::precision::apply(&mut model, crate::Precision::Fp16).unwrap();
    model
}

fn subject_of(twins: [Model; 2]) -> Subject {
    let models = Member::BUILT.into_iter().zip(twins.map(Runnable::of_model));
    let codec = Codec {
        samples_per_latent: HOP,
        ..Codec::default()
    };
    Subject::new(
        "test".into(),
        &spec_of(codec, &Overrides::default()),
        models.collect(),
    )
}

fn with_codec(mut subject: Subject, change: impl FnOnce(&mut Codec)) -> Subject {
    let (mut codec, mut recipe) = (subject.spec.codec, Recipe::blank().unwrap());
    change(&mut codec);
    recipe.codec = codec.into();
    subject.spec = CodecSpec::resolve(Some(recipe), None, &Overrides::default()).unwrap();
    subject
}

/// A limiter as the command line would spell it.
fn mode(ceiling: &str, streaming: bool, format: SampleFormat) -> graft::Options {
    graft::Options {
        params: params(ceiling, 44_100).with_streaming(streaming),
        format,
        ..graft::Options::default()
    }
}

fn verified_as(twins: [Model; 2], options: &graft::Options) -> Result<Run> {
    let (mut subject, params) = (subject_of(twins), options.params);
    let held = Overrides {
        ceiling: Some(params.ceiling.linear()),
        true_peak: Some(params.ceiling.is_true_peak()),
        sample_rate: Some(params.sample_rate()),
        streaming: Some(params.streaming),
        format: Some(options.format),
        rounding: Some(options.rounding),
        ..Overrides::default()
    };
    subject.spec = spec_of(subject.spec.codec, &held);
    verified_with(&subject, &Selection::default())
}

fn verified_with(subject: &Subject, selection: &Selection) -> Result<Run> {
    let material = Material::load(selection, &subject.spec)?;
    let excerpts = tempfile::tempdir()?;
    Verifier {
        backend: &cpu(),
        native: &Native::default(),
        excerpts: excerpts.path(),
    }
    .run(subject, &material)
}

fn verified(twins: [Model; 2]) -> Run {
    verified_with(&subject_of(twins), &Selection::default()).unwrap()
}

fn with_status(run: &Run, status: Status) -> Vec<&str> {
    let checks = run.checks.iter().filter(|check| check.status == status);
    checks.map(|check| &*check.id).collect()
}

#[track_caller]
fn assert_passes(run: &Run) {
    let failed: Vec<_> = run.checks.iter().filter(|check| check.failed()).collect();
    assert!(run.passed(), "{failed:#?}");
}

/// Returns the check's explanation.
#[track_caller]
fn assert_has(run: &Run, status: Status, id: &str) -> String {
    assert!(
        with_status(run, status).contains(&id),
        "no {status} for {id} in {:#?}",
        run.checks
    );
    run.check(id).unwrap().explanation().join("\n")
}
