//! `engine-build bench`.

use super::console::{self, mebibytes, table};
use super::options::Running;
use crate::executor::{Executor, Sizing};
use crate::files;
use crate::limiter::{Ceiling, DEFAULT_RATE};
use crate::pipeline::subjects;
use crate::runtime::codec::{Codec, MOST_LATENTS, signal_input};
use crate::runtime::native::Native;
use crate::runtime::{Runner, Tensor, Tensors, fit_inputs};
use crate::verify::{profiles_of, signals, with_ceiling};
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(Args)]
#[group(id = "bench")]
pub struct Arguments {
    /// An encoder or decoder, as a graph or a plan, or a pipeline's output folder
    #[arg(value_name = "MODEL", default_value = "engines/out")]
    model: PathBuf,
    /// The lengths to time [default: 1,32,256 on the CPU; 1,32,256,1292,4096 on a GPU]
    #[arg(long, value_name = "L", value_delimiter = ',', alias = "lengths", value_parser = value_parser!(u32).range(1..=MOST_LATENTS as i64))]
    latents: Vec<u32>,
    /// Time only this optimization profile
    #[arg(long, value_name = "N")]
    profile: Option<usize>,
    /// Timed calls per length
    #[arg(long, value_name = "N", default_value_t = 20, alias = "iterations", value_parser = value_parser!(u32).range(1..=1_000_000))]
    runs: u32,
    /// Untimed calls before them; a GPU needs two to capture its CUDA graph
    #[arg(long, value_name = "N", default_value_t = 3)]
    warmup: u32,
    /// On a GPU, list the ten costliest kernels of each timing too
    #[arg(long)]
    kernels: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: Running,
}

#[derive(Serialize)]
struct Timing {
    model: String,
    profile: Option<usize>,
    latents: u32,
    audio_seconds: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    /// Seconds of audio per second of work, at the median.
    real_time_factor: f64,
    scratch_bytes: Option<u64>,
    kernels: Vec<(String, f32)>,
}

/// A model to time, with its geometry and rate.
struct Target(PathBuf, Codec, u32);

pub fn run(arguments: &Arguments, native: &Native) -> Result<()> {
    let mut executor = arguments.running.executor(native)?;
    let mut targets = Vec::new();
    if arguments.model.is_dir() {
        for subject in subjects::in_folder(&arguments.model, &mut executor, arguments.running.backend)?
            .into_iter()
            .map(|found| found.subject)
        {
            let paths = subject.decoders.map(|pair| pair.limited).into_iter().chain(subject.encoder);
            targets.extend(paths.map(|path| Target(path, subject.codec, subject.params.sample_rate())));
        }
    } else {
        targets.push(Target(arguments.model.clone(), Codec::default(), DEFAULT_RATE));
    }
    let mut timings = Vec::new();
    for target in &targets {
        timings.extend(
            time_model(target, &executor, arguments).with_context(|| format!("cannot time {}", target.0.display()))?,
        );
    }
    let notes = executor.take_notes();
    if arguments.json {
        let engines_executed = executor.gpu.is_some();
        return console::print_json(
            &serde_json::json!({ "format": 1, "backend": executor.name(), "engines_executed": engines_executed, "notes": notes, "timings": timings }),
        );
    }
    let head =
        ["model", "profile", "latents", "p50 ms", "p90 ms", "p99 ms", "x real time", "scratch"].map(String::from);
    let rows = timings.into_iter().map(|timing| {
        let [p50, p90, p99, factor] =
            [timing.p50_ms, timing.p90_ms, timing.p99_ms, timing.real_time_factor].map(|value| format!("{value:.2}"));
        let profile = timing.profile.map_or("-".into(), |profile| profile.to_string());
        [timing.model, profile, timing.latents.to_string(), p50, p90, p99, factor, mebibytes(timing.scratch_bytes)]
    });
    let mut lines = vec![format!("Timed with {}, {} calls each.", executor.name(), arguments.runs)];
    lines.extend(notes.into_iter().map(|note| format!("Note: {note}")).chain(table([head].into_iter().chain(rows))));
    console::print_lines(&lines)
}

fn time_model(Target(path, codec, rate): &Target, executor: &Executor, arguments: &Arguments) -> Result<Vec<Timing>> {
    let steps_of = |input: &str| if input == "audio" { codec.samples_per_latent } else { 1 };
    let graph_input =
        crate::onnx::Model::load(path).ok().and_then(|model| Some(model.graph.fed_inputs().first()?.name().to_owned()));
    let mut runner = executor
        .open(path, Sizing::Latents { steps: steps_of(&graph_input.unwrap_or_default()), window: codec.window })?;
    let name = signal_input(&*runner)?;
    let dims =
        runner.inputs().iter().find(|input| input.name == name).map(|input| input.dims.clone()).unwrap_or_default();
    let channels = dims.get(1).and_then(|dim| dim.fixed()).filter(|&channels| dims.len() == 3 && channels <= 1 << 16);
    let channels =
        channels.with_context(|| format!("input {name:?}: expected the shape [1, channels, length]"))? as usize;
    let usual: &[u32] = if executor.gpu.is_some() { &[1, 32, 256, 1292, 4096] } else { &[1, 32, 256] };

    let mut timings = Vec::new();
    for profile in profiles_of(&*runner)
        .into_iter()
        .filter(|&profile| arguments.profile.is_none_or(|only| only == profile.unwrap_or(0)))
    {
        runner.select_profile(profile.unwrap_or(0))?;
        for &latents in if arguments.latents.is_empty() { usual } else { &arguments.latents } {
            let shape = [1, channels, latents as usize * steps_of(&name)];
            if profile.is_some_and(|profile| !runner.profiles()[profile].admits(&name, &shape)) {
                continue;
            }
            log::info!("timing {} at {latents} latents", files::name_of(path));
            let noise = Tensors::from([(
                name.clone(),
                Tensor::from_f32(&shape, signals::gaussian(shape.iter().product(), 0))?,
            )]);
            let inputs = fit_inputs(&*runner, &with_ceiling(noise, Ceiling::DEFAULT))?;
            let [p50_ms, p90_ms, p99_ms] = percentiles(&mut *runner, &inputs, arguments)?;
            let audio_seconds = f64::from(latents) * codec.samples_per_latent as f64 / f64::from(*rate);
            let model =
                Path::new(&files::name_of(files::folder_of(path))).join(files::name_of(path)).display().to_string();
            let real_time_factor = 1000.0 * audio_seconds / p50_ms;
            timings.push(Timing {
                model,
                profile,
                latents,
                audio_seconds,
                p50_ms,
                p90_ms,
                p99_ms,
                real_time_factor,
                scratch_bytes: runner.scratch_bytes(),
                kernels: if arguments.kernels { runner.kernel_times()? } else { Vec::new() },
            });
        }
    }
    ensure!(!timings.is_empty(), "it has no such profile, or none that takes these lengths");
    Ok(timings)
}

/// The 50th, 90th and 99th, by nearest rank.
fn percentiles(runner: &mut dyn Runner, inputs: &Tensors, arguments: &Arguments) -> Result<[f64; 3]> {
    let mut call = |_| runner.run(inputs).and_then(|_| Ok(1000.0 * runner.last_duration()?.as_secs_f64()));
    (0..arguments.warmup).try_for_each(|number| call(number).map(drop))?;
    let mut times: Vec<f64> = (0..arguments.runs).map(call).collect::<Result<_>>()?;
    times.sort_by(f64::total_cmp);
    Ok([50, 90, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]))
}
