//! Latency, real-time factor and scratch memory, by length and profile.

use crate::artifacts::{Member, folder};
use crate::backend::{Runtime, Tensor, Tensors};
use crate::codec::{Chunking, Decoder, Lane, Session};
use crate::files;
use crate::onnx::Model;
use crate::pipeline::{Models, Origin};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::Path;

pub struct Request<'a> {
    /// Empty for the usual lengths.
    pub latents: &'a [u32],
    pub profile: Option<usize>,
    pub runs: u32,
    pub warmup: u32,
    pub lists_kernels: bool,
}

#[derive(Serialize)]
pub struct Timings {
    format: u32,
    pub backend: String,
    engines_executed: bool,
    pub notes: Vec<String>,
    pub timings: Vec<Timing>,
}

#[derive(Serialize)]
pub struct Timing {
    pub model: String,
    pub profile: Lane,
    pub latents: u32,
    audio_seconds: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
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
    Decoder(Decoder),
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
            Self::Decoder(decoder) => {
                Decoder::input(&decoder.random_latent(width, latents, 0)?, &(0..latents))
            }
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
        let mut found = Vec::new();
        if path.is_dir() {
            for built in folder::scan(path, [])?.built {
                for member in [Member::Limited, Member::Encoder]
                    .into_iter()
                    .filter(|&member| built.has(member))
                {
                    found.push((Models::of_folder(&built, &[member], runtime)?, member));
                }
            }
        } else {
            let runnable = folder::named_runnable(path, &*runtime.backend()?)?;
            let graph = runnable.graph.map(|graph| graph.load()).transpose()?;
            let takes_audio = |model: &Model| {
                model
                    .graph
                    .fed_inputs()
                    .first()
                    .is_some_and(|input| input.name() == "audio")
            };
            let member = if graph.as_ref().is_some_and(takes_audio) {
                Member::Encoder
            } else {
                Member::Limited
            };
            found.push((
                Models::find(&Origin::File(path.into()), &[member], runtime)?,
                member,
            ));
        }
        let backend = &found.first().context("there is nothing to time")?.0.backend;
        let mut all = Timings {
            format: 1,
            backend: backend.name(),
            engines_executed: backend.runs_engines(),
            notes: Vec::new(),
            timings: Vec::new(),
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
            all.timings.extend(
                self.time(models, *member, path)
                    .with_context(|| format!("cannot time {}", path.display()))?,
            );
            all.notes.extend(models.backend.take_notes());
        }
        all.notes.dedup();
        Ok(all)
    }

    fn time(&self, models: &Models, member: Member, path: &Path) -> Result<Vec<Timing>> {
        let hop = models.codec.samples_per_latent;
        let mut timed = match member {
            Member::Encoder => Timed::Audio(models.encoder(Chunking::Windows)?.session, hop),
            _ => Timed::Decoder(models.decoder(member, Chunking::Windows)?),
        };
        // A plan with no manifest shows what it takes only once it is open.
        if timed.session().signal()?.name == "audio"
            && let Timed::Decoder(decoder) = timed
        {
            timed = Timed::Audio(decoder.session, hop);
        }
        let usual: &[u32] = if models.backend.runs_engines() {
            &[1, 32, 256, 1292, 4096]
        } else {
            &[1, 32, 256]
        };
        let model = Path::new(&files::name_of(files::folder_of(path)))
            .join(files::name_of(path))
            .display()
            .to_string();
        let lanes = timed
            .session()
            .lanes()
            .into_iter()
            .filter(|lane| self.profile.is_none_or(|only| only == lane.unwrap_or(0)));
        let mut timings = Vec::new();
        for lane in lanes {
            for &latents in if self.latents.is_empty() {
                usual
            } else {
                self.latents
            } {
                let inputs = timed.input(latents as usize)?;
                let session = timed.session();
                let inputs = session.fit(inputs)?;
                if session.check_admits(&inputs, lane).is_err() {
                    continue;
                }
                log::info!("timing {} at {latents} latents", files::name_of(path));
                let [p50_ms, p90_ms, p99_ms] = self.percentiles(session, &inputs, lane)?;
                let audio_seconds =
                    f64::from(latents) * hop as f64 / f64::from(models.params.sample_rate());
                let (real_time_factor, scratch_bytes) = (
                    1000.0 * audio_seconds / p50_ms,
                    session.runner().scratch_bytes(),
                );
                let timing = Timing {
                    model: model.clone(),
                    profile: lane,
                    latents,
                    audio_seconds,
                    p50_ms,
                    p90_ms,
                    p99_ms,
                    real_time_factor,
                    scratch_bytes,
                    kernels: Vec::new(),
                };
                timings.push(timing);
            }
        }
        ensure!(
            !timings.is_empty(),
            "it has no such profile, or none that takes these lengths"
        );
        // Last, because the profiler slows every call after it.
        for timing in timings.iter_mut().filter(|_| self.lists_kernels) {
            let inputs = timed.input(timing.latents as usize)?;
            timed.session().run(inputs, timing.profile)?;
            timing.kernels = timed
                .session()
                .runner()
                .kernel_times()?
                .into_iter()
                .map(|(name, ms)| Kernel { name, ms })
                .collect();
            timing.kernels.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        }
        Ok(timings)
    }

    /// The 50th, 90th and 99th, by nearest rank.
    fn percentiles(&self, session: &mut Session, inputs: &Tensors, lane: Lane) -> Result<[f64; 3]> {
        let mut milliseconds = |_| {
            session.run(inputs.clone(), lane)?;
            Ok(1000.0 * session.runner().last_duration()?.as_secs_f64())
        };
        (0..self.warmup).try_for_each(|number| milliseconds(number).map(drop))?;
        let mut times: Vec<f64> = (0..self.runs).map(milliseconds).collect::<Result<_>>()?;
        times.sort_by(f64::total_cmp);
        Ok([50, 90, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]))
    }
}
