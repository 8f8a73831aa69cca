//! Latency, real-time factor and scratch memory, by length and profile.

use super::streams::{StreamTiming, Streams, percentile};
use crate::artifacts::index::Index;
use crate::artifacts::{Context as Memory, Kind, Member, Overrides, folder};
use crate::audio::SampleFormat;
use crate::backend::{Runtime, Tensor, Tensors};
use crate::codec::{Chunking, Models, ProfileChoice, Scheduler, Sequence, Session};
use crate::files;
use crate::onnx::Model;
use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice_mut;
use serde::Serialize;
use std::path::Path;
use std::time::{Duration, Instant};

pub struct Request<'a> {
    /// Empty for the usual lengths.
    pub latents: &'a [u32],
    pub profile: Option<usize>,
    pub runs: u32,
    pub warmup: u32,
    pub lists_kernels: bool,
    /// Times these in place of whole signals.
    pub streams: Option<Streams>,
}

#[derive(Serialize)]
pub struct Timings {
    format: u32,
    pub backend: String,
    engines_executed: bool,
    pub notes: Vec<String>,
    pub timings: Vec<Timing>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamTiming>,
}

#[derive(Serialize)]
pub struct Timing {
    pub model: String,
    pub profile: ProfileChoice,
    pub latents: u32,
    audio_seconds: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    /// The median of the same call, from input on the host to output on the host.
    pub end_to_end_ms: f64,
    /// The same in windows, as `decode` runs a signal that is longer than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_windows_ms: Option<f64>,
    /// Seconds of audio per second of work, at the median.
    pub real_time_factor: f64,
    pub scratch_bytes: Option<u64>,
    /// The costliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<Kernel>,
}

#[derive(Serialize)]
pub struct Kernel {
    pub name: String,
    pub ms: f32,
}

/// An open model with one input.
enum Timed {
    Decoder(Box<Scheduler>),
    /// With the frames of audio that make one latent.
    Audio(Session, usize),
}

impl Timed {
    fn session(&mut self) -> &mut Session {
        match self {
            Self::Decoder(decoder) => &mut decoder.session,
            Self::Audio(session, _) => session,
        }
    }

    fn input(&mut self, latents: usize) -> Result<Tensors> {
        let width = self.session().signal_width()?;
        match self {
            Self::Decoder(decoder) => decoder
                .tracks()?
                .inputs(&decoder.random_latent(width, latents, 0)?, 0..latents),
            Self::Audio(_, steps) => Ok([(
                String::new(),
                Tensor::noise(&[1, width, latents * *steps], 0)?,
            )]
            .into()),
        }
    }
}

impl Request<'_> {
    /// Takes a graph, a plan, or an output folder, of which it times the limited decoders and the
    /// encoders.
    pub fn run(&self, path: &Path, runtime: &Runtime) -> Result<Timings> {
        let (mut found, as_built) = (Vec::new(), &Overrides::default());
        if path.is_dir() {
            let _lock = folder::lock_to_read(path);
            for built in Index::to_update(path)?.finished_forms()? {
                for member in [Member::Limited, Member::Encoder]
                    .into_iter()
                    .filter(|&member| built.has(member))
                {
                    found.push((
                        Models::of_folder(&built, member, as_built, None, runtime)?,
                        member,
                    ));
                }
            }
        } else {
            let runnable = folder::named_runnable(path, &*runtime.backend_for(Some(path))?)?;
            let graph = runnable.graph.map(|graph| graph.load()).transpose()?;
            let takes_audio = |model: Model| {
                let inputs = model.graph.fed_inputs();
                inputs.first().is_some_and(|input| input.name() == "audio")
            };
            let member = if graph.is_some_and(takes_audio) {
                Member::Encoder
            } else {
                Member::Limited
            };
            found.push((Models::of_file(path, member, as_built, runtime)?, member));
        }
        found.retain(|(_, member)| self.streams.is_none() || *member == Member::Limited);
        let backend = &found.first().context("there is nothing to time")?.0.backend;
        let mut all = Timings {
            format: 1,
            backend: backend.name(),
            engines_executed: backend.runs_engines(),
            notes: Vec::new(),
            timings: Vec::new(),
            streams: Vec::new(),
        };
        for (models, member) in &found {
            let path = models
                .runnable(*member)?
                .path_on(&*models.backend)
                .unwrap_or(path);
            ensure!(
                models.backend.name() == all.backend,
                "only some of the plans in {} run on this GPU",
                path.display()
            );
            let timed = match self.streams {
                Some(streams) => {
                    (streams.time(models, [self.warmup, self.runs])).map(|it| all.streams.push(it))
                }
                None => self
                    .time(models, *member, path)
                    .map(|it| all.timings.extend(it)),
            };
            timed.with_context(|| format!("cannot time {}", path.display()))?;
            all.notes.extend(models.backend.take_notes());
        }
        all.notes.sort();
        all.notes.dedup();
        Ok(all)
    }

    fn time(&self, models: &Models, member: Member, path: &Path) -> Result<Vec<Timing>> {
        let hop = models.spec.codec.samples_per_latent;
        let mut timed = match member {
            Member::Encoder => Timed::Audio(
                models
                    .scheduler(Member::Encoder, Chunking::Windows)?
                    .session,
                hop,
            ),
            _ => Timed::Decoder(models.scheduler(member, Chunking::Windows)?.into()),
        };
        // A plan with no manifest shows what it takes only once it is open.
        if timed.session().signal()?.name == "audio"
            && let Timed::Decoder(decoder) = timed
        {
            timed = Timed::Audio(decoder.session, hop);
        }
        let lengths: &[u32] = match self.latents {
            [] if models.backend.runs_engines() => &[1, 32, 256, 1292, 4096],
            [] => &[1, 32, 256],
            given => given,
        };
        let model = Path::new(&files::name_of(files::folder_of(path)))
            .join(files::name_of(path))
            .display()
            .to_string();
        let profile_choices =
            timed
                .session()
                .profile_choices()
                .into_iter()
                .filter(|profile_choice| {
                    self.profile
                        .is_none_or(|only| only == profile_choice.unwrap_or(0))
                });
        let mut timings = Vec::new();
        for profile_choice in profile_choices {
            for &latents in lengths {
                let inputs = timed.input(latents as usize)?;
                let session = timed.session();
                let inputs = session.fit(inputs)?;
                if session.check_admits(&inputs, profile_choice).is_err() {
                    continue;
                }
                log::info!("timing {} at a length of {latents}", files::name_of(path));
                let [engine, end_to_end] =
                    self.times(&mut timed, &inputs, profile_choice, Chunking::OneCall)?;
                let [p50_ms, p90_ms, p99_ms] =
                    [50, 90, 99].map(|percent| percentile(&engine, percent));
                let device = timed.session().runner.device();
                let scratch_bytes = device.and_then(|device| device.scratch_bytes());
                let is_windowed = models.spec.codec.context(Kind::Dec) != Some(Memory::Unbounded)
                    && latents as usize > models.spec.codec.window
                    && matches!(timed, Timed::Decoder(_));
                let in_windows =
                    is_windowed.then(|| self.times(&mut timed, &inputs, None, Chunking::Windows));
                let in_windows_ms = in_windows
                    .transpose()?
                    .map(|[_, times]| percentile(&times, 50));
                let audio_seconds =
                    f64::from(latents) * hop as f64 / f64::from(models.spec.params().sample_rate());
                timings.push(Timing {
                    model: model.clone(),
                    profile: profile_choice,
                    latents,
                    audio_seconds,
                    p50_ms,
                    p90_ms,
                    p99_ms,
                    end_to_end_ms: percentile(&end_to_end, 50),
                    in_windows_ms,
                    real_time_factor: 1000.0 * audio_seconds / p50_ms,
                    scratch_bytes,
                    kernels: Vec::new(),
                });
            }
        }
        ensure!(
            !timings.is_empty(),
            "it has no such profile, or none that takes these lengths"
        );
        for timing in timings.iter_mut().filter(|_| self.lists_kernels) {
            let inputs = timed.input(timing.latents as usize)?;
            timed.session().run(inputs, timing.profile)?;
            let device = timed.session().runner.device();
            let times = device.map(|device| device.kernel_times()).transpose()?;
            let times = times.into_iter().flatten();
            timing.kernels = times.map(|(name, ms)| Kernel { name, ms }).collect();
            timing.kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        }
        Ok(timings)
    }

    /// The milliseconds of each run, in rising order: in the engine's last call, and end to end.
    fn times(
        &self,
        timed: &mut Timed,
        inputs: &Tensors,
        profile_choice: ProfileChoice,
        chunking: Chunking,
    ) -> Result<[Vec<f64>; 2]> {
        let signal = timed.session().tracks()?.latent(inputs.clone())?;
        let (mut times, mut out) = ([Vec::new(), Vec::new()], Vec::new());
        for run in 0..self.warmup + self.runs {
            let end_to_end = match timed {
                Timed::Decoder(decoder) => {
                    decoder.chunking = chunking;
                    decode(decoder, &signal, profile_choice, &mut out)?
                }
                Timed::Audio(session, _) => {
                    let (inputs, started) = (inputs.clone(), Instant::now());
                    session.run_for_first(inputs, profile_choice)?;
                    started.elapsed()
                }
            };
            let engine = timed.session().runner.last_duration()?;
            for (times, time) in times.iter_mut().zip([engine, end_to_end]) {
                times.extend((run >= self.warmup).then_some(1000.0 * time.as_secs_f64()));
            }
        }
        times
            .iter_mut()
            .for_each(|times| times.sort_by(f64::total_cmp));
        Ok(times)
    }
}

/// Times `decode_into`, with room for any format in `out`.
fn decode(
    decoder: &mut Scheduler,
    latent: &dyn Sequence,
    profile_choice: ProfileChoice,
    out: &mut Vec<i32>,
) -> Result<Duration> {
    let [frames, channels] = decoder.audio_shape(latent.width(), latent.length())?;
    out.resize(frames * channels, 0);
    let started = Instant::now();
    match decoder.format() {
        SampleFormat::S16 => {
            decoder.decode_into::<i16>(latent, profile_choice, cast_slice_mut(out))
        }
        SampleFormat::S24 => decoder.decode_into::<i32>(latent, profile_choice, out),
        SampleFormat::F32 => {
            decoder.decode_into::<f32>(latent, profile_choice, cast_slice_mut(out))
        }
    }?;
    Ok(started.elapsed())
}
