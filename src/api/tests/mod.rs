//! Small decoders of the kinds that people export, from one file to delivered audio.

mod architectures;
mod exports;
mod recipes;
mod steps;
mod streams;

use crate::artifacts::Context;
use crate::artifacts::recipe::Recipe;
use crate::audio::distance::Distance;
use crate::audio::quantise::OutputForm;
use crate::backend::{Tensor, Tensors, arrays};
use crate::limiter::reference;
use crate::onnx::{DataType, Model, Patch, ValueInfo};
use crate::testing::*;
use crate::time::Reach;
use crate::{Audio, BackendChoice, Decoder, Latent, Open, Pipeline, Report, Runtime};
use std::path::PathBuf;

const RATE: u32 = 24_000;

/// A folder with a decoder in `m.onnx`, whose pipeline writes to `out`.
struct Work(tempfile::TempDir);

fn on_the_cpu() -> Runtime {
    Runtime::default().backend(BackendChoice::Cpu)
}

fn floats(name: &str, sizes: &[i64]) -> ValueInfo {
    binding(name, DataType::F32, sizes)
}

/// From `[1, 4, L]` to mono.
fn mono(body: impl FnOnce(&mut Patch) -> String) -> Model {
    model(
        17,
        vec![floats("latent", &[1, 4, -1])],
        floats("audio", &[1, 1, -1]),
        body,
    )
}

fn convolutional(reach: [i64; 2], hop: i64) -> Model {
    mono(|patch| {
        let mixed = convolved(patch, "latent", [4, 4], reach);
        upsampled_by(patch, &mixed, [4, 1], hop)
    })
}

fn bounded(past: usize, future: usize, period: usize) -> Option<Context> {
    Some(Context::Bounded(Reach {
        past,
        future,
        period,
    }))
}

impl Work {
    fn with(model: &Model) -> Self {
        let work = Self(tempfile::tempdir().unwrap());
        model.save(&work.path("m.onnx")).unwrap();
        work
    }

    /// Built from the model alone.
    fn passed(model: &Model) -> Self {
        let work = Self::with(model);
        assert_passed(work.pipeline().run());
        work
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn quick(&self, pipeline: Pipeline) -> Pipeline {
        pipeline
            .runtime(on_the_cpu())
            .targets([89])
            .optimization_level(0)
            .out(self.path("out"))
    }

    fn pipeline(&self) -> Pipeline {
        self.quick(Pipeline::model(self.path("m.onnx")).sample_rate(RATE))
    }

    /// For a recipe with these further keys.
    fn by_recipe(&self, keys: &str) -> Pipeline {
        let text = format!(
            "format = 1\nname = 'm'\nsample_rate = {RATE}\ndecoder.files.fp32 = ['m.onnx']\n{keys}"
        );
        std::fs::write(self.path("r.toml"), text).unwrap();
        self.quick(Pipeline::recipe(self.path("r.toml")))
    }

    fn found(&self) -> Recipe {
        Recipe::load(&self.path("out/m.toml")).unwrap()
    }

    fn open(&self) -> Open {
        Open::new().runtime(on_the_cpu())
    }

    fn decoder(&self) -> Decoder {
        self.open().decoder(self.path("out")).unwrap()
    }

    /// From a file, in windows and in chunks, and pushed. `raw` is one call's interleaved audio.
    #[track_caller]
    fn assert_delivers(&self, inputs: &Tensors, raw: &[f32], channels: usize) {
        let limited = reference::limit(&params("0.977", RATE), raw, channels);
        let wanted = Vec::from_iter(limited.iter().map(|&it| OutputForm::default().emit_f64(it)));
        arrays::save(&self.path("in.npz"), inputs).unwrap();
        let latent = &self.decoder().load(self.path("in.npz")).unwrap()[0];
        let chunked = |latents: usize| self.open().chunk(latents.try_into().unwrap());
        let mut ways = Vec::from([self.open(), chunked(1), chunked(5)].map(|open| {
            let mut decoder = open.decoder(self.path("out")).unwrap();
            decoder.decode(latent).unwrap().to_pcm()
        }));
        ways.push(pushed(&mut self.decoder(), latent, &[1, 40, 2, 300, 3]));
        for (way, pcm) in ways.iter().enumerate() {
            let largest = Distance::between(&wanted, pcm).largest;
            assert!(
                pcm.len() == wanted.len() && largest <= 2.0,
                "way {way}: {largest} LSB"
            );
        }
    }
}

#[track_caller]
fn assert_passed(report: Result<Report, crate::Error>) -> Report {
    let report = report.unwrap();
    assert!(report.passed(), "{:#?}", report.failures());
    report
}

fn one_call(model: &Model, inputs: &Tensors) -> Tensor {
    open(model).run(inputs).unwrap().remove(0)
}

/// In chunks of these lengths, over and over.
fn chunks_of(latent: &Latent, lengths: &[usize]) -> Vec<Latent> {
    let ends = lengths.iter().cycle().scan(0, |end, length| {
        let start = std::mem::replace(end, latent.length().min(*end + length));
        latent.steps(start..*end).filter(|_| start < *end)
    });
    ends.collect()
}

fn pushed(decoder: &mut Decoder, latent: &Latent, lengths: &[usize]) -> Vec<i16> {
    let chunks = chunks_of(latent, lengths);
    let mut pieces = Vec::from_iter(chunks.iter().map(|chunk| decoder.push(chunk).unwrap()));
    pieces.extend(decoder.flush().unwrap());
    pieces.iter().flat_map(Audio::to_pcm).collect()
}
