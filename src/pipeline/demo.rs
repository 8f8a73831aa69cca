//! The demo codec. It folds each stretch of audio into one wide latent and scales it by powers of
//! two, so the round trip is exact, and it ends in the published decoders' tail.

use crate::artifacts::{Codec, Kind};
use crate::audio::quantise::FULL_SCALE;
use crate::onnx::{DataType, Dim, Model, Patch, TensorProto, ValueInfo};
use anyhow::Result;

const OPSET: i64 = 17;

pub fn model(kind: Kind, codec: &Codec) -> Result<Model> {
    let (channels, step) = (codec.channels as i64, codec.samples_per_latent as i64);
    let width = channels * step;
    let binding = |name: &str, data_type, sizes: [Option<i64>; 2]| {
        let [middle, last] = sizes.map(|size| {
            size.map_or(Dim::Open(format!("{name}_length")), |size| {
                Dim::Fixed(size as u64)
            })
        });
        ValueInfo::tensor(name, data_type, Some(&[Dim::Fixed(1), middle, last]))
    };
    let latent = binding("latent", DataType::F32, [Some(width), None]);
    let (input, output) = match kind {
        Kind::Enc => (
            binding("audio", DataType::F32, [Some(channels), None]),
            latent,
        ),
        Kind::Dec => (
            latent,
            binding("pcm", DataType::I32, [None, Some(channels)]),
        ),
    };
    let mut model = Model::blank("demo", OPSET, vec![input]);
    let mut patch = Patch::new(&model, "/");
    let scale = |at: i64| {
        [1.0f32, -2.0, 4.0, -1.0, 2.0][at as usize % 5].powi(if kind == Kind::Enc { 1 } else { -1 })
    };
    let scales = patch.constant(
        "scales",
        TensorProto::from_f32(&[width, 1], &(0..width).map(scale).collect::<Vec<_>>()),
    );
    let refold = |patch: &mut Patch, tensor: &str, split: [i64; 4], merged: i64| {
        let split = patch.op_ints("Reshape", tensor, &[&split]);
        let swapped = patch.transpose(&split, &[0, 1, 3, 2]);
        patch.op_ints("Reshape", &swapped, &[&[0, merged, -1]])
    };
    let result = if kind == Kind::Enc {
        let folded = refold(&mut patch, "audio", [0, channels, -1, step], width);
        patch.op("Mul", &[&folded, &scales])
    } else {
        let scaled = patch.op("Mul", &["latent", &scales]);
        let audio = refold(&mut patch, &scaled, [0, channels, step, -1], channels);
        clipping_tail(&mut patch, &audio)
    };
    patch.bind(&result, output.name());
    patch.outputs = vec![output];
    patch.apply(&mut model)?;
    Ok(model)
}

fn clipping_tail(patch: &mut Patch, audio: &str) -> String {
    let [low, high, pcm_low, pcm_high] =
        [-1.0, 1.0, -FULL_SCALE, FULL_SCALE].map(|value| patch.scalar("bound", value));
    let float = patch.cast(audio, DataType::F32);
    let clipped = patch.op("Clip", &[&float, &low, &high]);
    let steps = patch.op("Mul", &[&clipped, &pcm_high]);
    let bounded = patch.op("Clip", &[&steps, &pcm_low, &pcm_high]);
    let pcm = patch.cast(&bounded, DataType::I32);
    patch.transpose(&pcm, &[0, 2, 1])
}
