//! The options that several jobs take.

use super::define::options;
use super::rules::within;
use crate::artifacts::recipe::check_error_bound;
use crate::audio::SampleFormat;
use crate::audio::quantise::Rounding;
use crate::backend::BackendChoice;
use crate::backend::profile::{Profile, Shapes};
use crate::codec::Chunking;
use crate::limiter::Ceiling;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use crate::pipeline::Codecs;
use crate::verify::Level;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use std::num::NonZeroUsize;
use std::path::PathBuf;

options! { it:
OWN {
    /// The audio's rate, which sets the limiter's reach [default: the recipe's or the folder's, or
    /// 44100].
    "--sample-rate HZ" (number()) for [Pipeline, Graft, Verify, Open]
    fn sample_rate(rate: u32) { it.overrides.sample_rate = Some(rate) }

    /// The frames that one latent stands for [default: the folder's, or 4096].
    "--samples-per-latent N" (number()) for [Verify, Open]
    fn samples_per_latent(frames: usize) { it.overrides.samples_per_latent = Some(frames) }

    /// The audio's channels, where the graph leaves them open or they look like a spectrum's bins.
    "--channels N" (number()) for [Pipeline, Graft, Verify]
    fn channels(channels: usize) { it.overrides.channels = Some(channels) }

    /// The audio output, where there are several.
    "--output NAME" (text()) for [Pipeline.overrides, Graft.overrides, Inspect, Weights]
    fn output(name: impl Into<String>) { it.output = Some(name.into()) }

    /// Write the raw audio as float32, with no limiter and no clip.
    "--noclip" (switch()) for [Decode, Open]
    fn noclip(on: bool) { it.noclip = on }

    /// Decode as a stream that gets N latents at a time.
    "--chunk N" (number()) for [Decode.pipeline.selection; Open]
    fn chunk(latents: NonZeroUsize) { it.chunking = Chunking::Chunks(latents.get()) }

    /// The seed for a model that draws noise, which makes its output repeatable [default: a new one
    /// for each signal].
    "--seed N" (number()) for [Decode.pipeline, Encode.pipeline, Open]
    fn seed(seed: u64) { it.overrides.seed = Some(seed) }

    /// Run a codec that failed its verification, never had one, or is from an older source.
    "--unverified" (switch()) for [Decode.pipeline, Encode.pipeline, Open; Pipeline]
    fn unverified(on: bool) { it.unverified = on }
}

MODELS {
    /// demo, same-s, same-l, mimi or mimi-codes; in the pipeline also all, for both SAME codecs
    /// [default in the pipeline and listen: demo].
    "--variant NAME" (text()) for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn for_variant(name: impl Into<String>) { it.codecs = Codecs::Variant(name.into()) }

    /// A recipe of your own, in place of a variant.
    "--recipe FILE.toml" (path()) for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn for_recipe(file: impl Into<PathBuf>) { it.codecs = Codecs::Recipe(file.into()) }

    /// The precision of the graphs and engines [default: the recipe's: fp16 for same-l, bf16 for
    /// same-s].
    "--precision PRECISION" (precisions())
    for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn precision(precision: Precision) { it.overrides.precision = Some(precision) }

    /// How far the graphs are rewritten for speed [default: fast, and layout for fp32 and auto].
    "--tuning TUNING" (tunings()) for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn tuning(tuning: Tuning) { it.overrides.tuning = Some(tuning) }

    /// A folder in the published layout, in place of a download from Hugging Face.
    "--model-dir DIR" (path()) for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn model_dir(folder: impl Into<PathBuf>) { it.origin.model_dir = Some(folder.into()) }

    /// The branch, tag or commit to download [default: main].
    "--revision REVISION" (text()) for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn revision(name: impl Into<String>) { it.origin.revision = Some(name.into()) }

    /// Refuse a source with another hash; WHICH is dec (the default), enc, or the end of its path.
    "--sha256 [WHICH=]HEX" (text().several())
    for [Pipeline, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn sha256(pin: impl AsRef<str>) { it.origin.pins.push(pin.as_ref().parse()?) }
}

LIMITER {
    /// The ceiling: linear, in decibels such as -1dB, on true peaks such as -1dBTP, or off
    /// [default: the codec's own, or 0.977].
    "--ceiling X" (text().signed())
    for [Pipeline, Graft, Verify, Limit, Decode.pipeline, Listen.pipeline]
    fn written_ceiling(text: impl AsRef<str>) {
        let ceiling: Ceiling = text.as_ref().parse()?;
        it.overrides.ceiling = Some(ceiling.linear());
        it.overrides.true_peak = Some(ceiling.is_true_peak());
    }

    /// The largest magnitude that passes, with full scale at 1. The usual one is 0.977.
    "--ceiling" () for [; Pipeline, Graft, Verify, Limit, Decode.pipeline, Listen.pipeline]
    fn ceiling(ceiling: f32) { it.overrides.ceiling = Some(ceiling) }

    /// Whether the ceiling bounds the waveform between the samples too.
    "--ceiling" () for [; Pipeline, Graft, Verify, Limit, Decode.pipeline, Listen.pipeline]
    fn true_peak(on: bool) { it.overrides.true_peak = Some(on) }

    /// Take the ceiling at run time, from the input `limiter_ceiling`.
    "--ceiling-input" (switch()) for [Pipeline, Graft, Decode.pipeline, Listen.pipeline]
    fn ceiling_input(on: bool) { it.overrides.ceiling_input = on }

    /// The decoder keeps the truncating cast, and does not round [env: GRAFT_NO_ROUND].
    "--no-round" (switch().with(|it| it.variable = Some("GRAFT_NO_ROUND")))
    for [Pipeline, Graft, Decode.pipeline, Listen.pipeline]
    fn no_round(on: bool) { it.overrides.rounding = on.then_some(Rounding::Truncate) }

    /// Graft this graph (`lim_in` to `lim_out`) in place of the reference limiter.
    "--limiter FILE" (path()) for [Pipeline, Graft, Decode.pipeline, Listen.pipeline]
    fn limiter(file: impl Into<PathBuf>) { it.overrides.limiter = Some(file.into()) }

    /// What is emitted: 16-bit or 24-bit PCM, which a graph holds in int32, or float32 [default:
    /// the codec's own, or s16].
    "--format FORMAT" (formats()) for [Pipeline, Graft, Verify, Limit, Decode.pipeline]
    fn format(format: SampleFormat) { it.overrides.format = Some(format) }

    /// The limiter carries its state between calls [default where the decoder has state].
    "--streaming" (switch()) for [Pipeline, Graft, Verify, Decode.pipeline]
    fn streaming(on: bool) { it.overrides.streaming = Some(on) }

    /// Give the limiter no state, though the decoder has some.
    "--no-streaming" (switch()) for [Pipeline, Graft, Decode.pipeline]
    fn no_streaming(on: bool) { if on { it.overrides.streaming = Some(false) } }
}

BUILDER {
    /// The compute capabilities to build for, such as 89 or 86,89 [default: the GPU's, or all that
    /// TensorRT-RTX serves].
    "--sm CC" (read_by(compute_capability).together()) for [Pipeline, Build]
    fn targets(targets: impl IntoIterator<Item = u32>) { it.builder.sm = Vec::from_iter(targets) }

    /// A profile's smallest shapes, such as latent:1x256x1; repeat all three options for more
    /// profiles.
    "--min-shapes SHAPES" (text().several().or(&["minShapes", "trt-min-shapes"]))
    for [Pipeline.overrides, Build]
    fn min_shapes(shapes: impl AsRef<str>) { add_bound(&mut it.profiles, |it| &mut it.min, shapes)? }

    /// A profile's usual shapes.
    "--opt-shapes SHAPES" (text().several().or(&["optShapes", "trt-opt-shapes"]))
    for [Pipeline.overrides, Build]
    fn opt_shapes(shapes: impl AsRef<str>) { add_bound(&mut it.profiles, |it| &mut it.opt, shapes)? }

    /// A profile's largest shapes.
    "--max-shapes SHAPES" (text().several().or(&["maxShapes", "trt-max-shapes"]))
    for [Pipeline.overrides, Build]
    fn max_shapes(shapes: impl AsRef<str>) { add_bound(&mut it.profiles, |it| &mut it.max, shapes)? }

    /// The builder's workspace limit, such as 512M or 16G; a bare number is MiB.
    "--workspace SIZE" (text()) for [Pipeline.builder.options, Build.builder.options]
    fn workspace(size: impl AsRef<str>) { it.workspace_bytes = Some(byte_size(size.as_ref())?) }

    /// From 0 (quickest build) to 5 (quickest engine).
    "--optimization-level N"
    (number().or(&["builder-optimization-level", "builderOptimizationLevel"]))
    for [Pipeline.builder, Build.builder]
    fn optimization_level(level: u8) { it.options.optimization_level = Some(within(level, 0..=5)?) }

    /// The timing cache to read and update [default: timing.cache beside the plan].
    "--timing-cache FILE" (path().or(&["timingCacheFile"])) for [Pipeline, Build]
    fn timing_cache(file: impl Into<PathBuf>) { it.builder.timing_cache = Some(file.into()) }

    /// Streams for running branches side by side, which costs scratch memory [default: 0].
    "--max-aux-streams N" (number().or(&["maxAuxStreams"])) for [Pipeline, Build]
    fn max_aux_streams(streams: u8) { it.builder.options.max_aux_streams = streams }

    /// Let float32 MatMul and Conv run in TF32, which is the default.
    "--tf32" (switch()) for [Pipeline, Build]
    fn tf32(on: bool) { it.builder.options.tf32 = on }

    /// Keep float32 MatMul and Conv in full float32; TensorRT-RTX ignores this.
    "--no-tf32" (switch().or(&["noTF32"])) for [Pipeline, Build]
    fn no_tf32(on: bool) { it.builder.options.tf32 = !on }
}

EXECUTION {
    /// What runs the models [default: auto].
    "--backend BACKEND" (backends())
    for [Pipeline, Verify, Open, Bench, Decode.pipeline, Encode.pipeline, Listen.pipeline; Runtime]
    fn backend(choice: BackendChoice) { it.runtime.choice = choice }

    /// The GPU, by its number among those that CUDA shows. The CPU then never takes its place
    /// unasked.
    "--device N" (number()) for [Open; Runtime]
    fn device(number: usize) { it.runtime.native.device = Some(number) }

    /// Enqueue every call, without capturing a CUDA graph.
    "--no-cuda-graph" (switch())
    for [Pipeline, Verify, Open, Bench, Decode.pipeline, Encode.pipeline, Listen.pipeline]
    fn no_cuda_graph(on: bool) { it.runtime.no_cuda_graph = on }

    /// Run each signal in one call, in the wide profile, and not in windows.
    "--no-chunking" (switch())
    for [
        Pipeline.selection, Verify.selection, Open,
        Decode.pipeline.selection, Encode.pipeline.selection, Listen.pipeline.selection
    ]
    fn one_call(on: bool) { it.chunking = Chunking::of(on) }

    /// Chooses what builds and runs the models, in place of any earlier choice.
    "--backend" ()
    for [;
        Pipeline, Build, Verify, Open, Export.open, Bench, Compare, Doctor, Weights,
        Decode.pipeline, Encode.pipeline, Listen.pipeline
    ]
    fn runtime(runtime: crate::Runtime) { it.runtime = runtime.runtime }
}

SIGNALS {
    /// An audio file to run through the codec, as well as the built-in signals.
    "--wav FILE" (path().several()) for [Pipeline, Verify]
    fn audio(file: impl Into<PathBuf>) { it.selection.wavs.push(file.into()) }

    /// A latent of shape [1, channels, length] to decode: .npy, .npz or .safetensors.
    "--latent FILE.npy" (path().several()) for [Pipeline, Verify]
    fn latents(file: impl Into<PathBuf>) { it.selection.latents.push(file.into()) }

    /// Values for all of a decoder's inputs.
    "--inputs FILE.npz" (path().several()) for [Pipeline, Verify]
    fn inputs(file: impl Into<PathBuf>) { it.selection.inputs.push(file.into()) }

    /// How much of the suite to run: the nightly one has the long signals too [default: quick].
    "--suite SUITE" (one_of(&[("quick", false, ""), ("nightly", true, "")])) for [Pipeline, Verify]
    fn nightly(on: bool) { it.selection.level = if on { Level::Nightly } else { Level::Quick } }

    /// A suite of your own, run as well as the built-in one.
    "--suite-file FILE.toml" (path().several()) for [Pipeline, Verify]
    fn suite_file(file: impl Into<PathBuf>) { it.selection.suite_files.push(file.into()) }

    /// Run only this case.
    "--case NAME" (text().several()) for [Pipeline, Verify]
    fn case(name: impl Into<String>) { it.selection.only.push(name.into()) }

    /// On a GPU, check only this optimization profile, where another's scratch does not fit.
    "--profile N" (number()) for [Pipeline, Verify]
    fn only_profile(number: usize) { it.selection.profile = Some(number) }

    /// The most error that reduced precision or approximate windows may add to the audio, such as
    /// -40dB [default: the recipe's, or -30dB].
    "--max-error X" (decibels()) for [Pipeline, Verify]
    fn max_error_db(bound: f64) { it.overrides.max_error_db = Some(check_error_bound(bound)?) }
}

AUDIO {
    /// A gain on the audio files, which can provoke overshoot [default: 0].
    "--gain-db X" (decibels())
    for [
        Pipeline.selection.conversion, Verify.selection.conversion, Limit.options,
        Encode.conversion, Listen.conversion, Weights.conversion
    ]
    fn gain_db(gain: f64) { it.gain_db = within(gain, -120.0..=120.0)? }

    /// Average the channels of a file that has more than the codec.
    "--downmix" (switch()) for [Pipeline.selection, Verify.selection, Encode, Listen, Weights]
    fn downmix(on: bool) { it.conversion.downmix = on }
}

REPORT {
    /// Write the report as JSON; with no FILE, or `-`, to standard output in place of the table.
    "--json FILE" (path().with(|it| it.if_bare = Some("-"))) for [Pipeline, Verify]
    fn json(file: impl Into<PathBuf>) { it.reports.json = Some(file.into()) }

    /// Write the report as JUnit XML.
    "--junit FILE" (path()) for [Pipeline, Verify]
    fn junit(file: impl Into<PathBuf>) { it.reports.junit = Some(file.into()) }

    /// Write the report as one HTML file.
    "--html FILE" (path()) for [Pipeline, Verify]
    fn html(file: impl Into<PathBuf>) { it.reports.html = Some(file.into()) }

    /// Fail on any regression against the earlier report in this file.
    "--baseline OLD.json" (path()) for [Pipeline, Verify]
    fn baseline_file(file: impl Into<PathBuf>) { it.reports.baseline = Some(file.into()) }

    /// Fail on any regression against an earlier report.
    "--baseline" () for [; Pipeline, Verify]
    fn baseline(report: crate::Report) { (it.baseline, it.reports.baseline) = (Some(report.0), None) }
}

OUTPUT {
    /// Replace an existing file of another kind.
    "--force" (switch())
    for [
        Graft, Transform.graft, Verify, Open, Export.open, Limit, Compare, Weights,
        Decode.pipeline, Encode.pipeline, Listen.pipeline; Pipeline
    ]
    fn replace(on: bool) { it.outputs.force = on }
}

GENERAL {
    /// Never download anything.
    "--offline" (switch())
    for [
        Pipeline, Build, Verify, Open, Export.open, Bench, Compare, Doctor, Weights,
        Decode.pipeline, Encode.pipeline, Listen.pipeline; Runtime
    ]
    fn offline(on: bool) { it.runtime.native.offline = on }

    /// A TensorRT installation or virtual environment, or rtx-1.6 for a GPU that TensorRT-RTX 1.7
    /// does not serve.
    "--tensorrt DIR|rtx-1.6" (path())
    for [
        Pipeline, Build, Verify, Open, Export.open, Bench, Compare, Doctor,
        Decode.pipeline, Encode.pipeline, Listen.pipeline; Runtime
    ]
    fn tensorrt(folder: impl Into<PathBuf>) { it.runtime.native.tensorrt = Some(folder.into()) }

    /// A TensorRT plugin library to load.
    "--plugin LIBRARY" (path().several().or(&["plugins", "staticPlugins"]))
    for [
        Pipeline, Build, Verify, Open, Export.open, Bench, Compare, Doctor,
        Decode.pipeline, Encode.pipeline, Listen.pipeline; Runtime
    ]
    fn plugin(library: impl Into<PathBuf>) { it.runtime.native.plugins.push(library.into()) }
}
}

/// Gives the shapes to the first profile that lacks this bound, which may be a new one.
fn add_bound(
    profiles: &mut Vec<Profile>,
    bound: fn(&mut Profile) -> &mut Shapes,
    shapes: impl AsRef<str>,
) -> Result<()> {
    let lacking = profiles.iter_mut().position(|it| bound(it).0.is_empty());
    let place = lacking.unwrap_or(profiles.len());
    profiles.resize_with(profiles.len().max(place + 1), Profile::default);
    *bound(&mut profiles[place]) = shapes.as_ref().parse()?;
    Ok(())
}

/// As in trtexec, every unit is binary and a bare number is MiB.
fn byte_size(text: &str) -> Result<u64> {
    let text = text.trim().to_uppercase();
    let with_prefix = text.trim_end_matches(['I', 'B']);
    let binary = match (
        with_prefix.ends_with(char::is_alphabetic),
        text.ends_with('B'),
    ) {
        (true, _) => format!("{with_prefix}iB"),
        (false, true) => text,
        (false, false) => format!("{text}MiB"),
    };
    Ok(binary
        .parse::<ByteSize>()
        .ok()
        .context("expected a size such as 512M or 16G")?
        .as_u64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for text in [
            "512",
            "512M",
            "512 mb",
            "512MiB",
            "0.5G",
            "524288k",
            "536870912B",
        ] {
            assert_eq!(byte_size(text).unwrap(), 1 << 29, "{text}");
        }
        assert!(
            ["", "-1G", "large", "5X"]
                .into_iter()
                .all(|text| byte_size(text).is_err())
        );
    }
}
