//! `engine-build verify`.

use super::Outcome;
use super::options::{Running, Signals, rounding};
use super::reporting::Reporting;
use crate::audio::Format;
use crate::executor::Executor;
use crate::files;
use crate::limiter::{Ceiling, DEFAULT_RATE, LimiterParams};
use crate::pipeline::subjects::{self, Found};
use crate::pipeline::{self, FAILURES};
use crate::report::{Report, Run};
use crate::runtime::codec::Codec;
use crate::runtime::native::Native;
use crate::verify::{self, Material, Subject};
use anyhow::{Context, Result};
use clap::Args;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Args)]
#[group(id = "verify")]
pub struct Arguments {
    /// A pipeline's output folder [default: engines/out]
    #[arg(value_name = "DIR", conflicts_with_all = ["limited", "noclip", "encoder", "out"])]
    folder: Option<PathBuf>,
    /// The same, as the pipeline spells it
    #[arg(long, value_name = "DIR", hide = true, conflicts_with = "limited")]
    out: Option<PathBuf>,
    /// The limited decoder: an ONNX graph or a plan
    #[arg(long, value_name = "A", requires = "noclip")]
    limited: Option<PathBuf>,
    /// Its noclip twin
    #[arg(long, value_name = "B", requires = "limited")]
    noclip: Option<PathBuf>,
    /// The encoder; without one or a latent, seeded random latents are decoded
    #[arg(long, value_name = "E", requires = "limited")]
    encoder: Option<PathBuf>,
    /// The ceiling to hold the decoder to [default: the folder's, or 0.977]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    ceiling: Option<Ceiling>,
    /// Expect truncation, not rounding
    #[arg(long)]
    no_round: bool,
    /// The decoder's rate [default: the folder's, or 44100]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// The frames that one latent stands for [default: the folder's, or 4096]
    #[arg(long, value_name = "N")]
    samples_per_latent: Option<usize>,
    /// The channels that the encoder takes [default: the folder's, or 2]
    #[arg(long, value_name = "N")]
    channels: Option<usize>,
    /// Where WAV excerpts of failures go [default: `failures` in the folder, or beside the report]
    #[arg(long, value_name = "DIR")]
    excerpts: Option<PathBuf>,
    #[command(flatten)]
    signals: Signals,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<Outcome> {
    let (started, baseline) = (Instant::now(), arguments.reporting.baseline()?);
    let mut executor = arguments.running.executor(native)?;
    let folder = arguments.folder.as_deref().or(arguments.out.as_deref()).unwrap_or(Path::new("engines/out"));
    // A folder that cannot be locked is read-only or absent, and so has no writer either.
    let _lock = (arguments.limited.is_none() && folder.join(pipeline::REPORT).exists())
        .then(|| pipeline::lock_folder(folder).ok());
    let (mut found, home) = match arguments.limited.as_deref().zip(arguments.noclip.as_deref()) {
        Some((limited, noclip)) => {
            let subject = Subject {
                name: files::name_of(limited),
                decoders: Some(subjects::pair(limited, noclip)?),
                encoder: arguments.encoder.clone(),
                encoder_graph: arguments.encoder.as_deref().map(subjects::graph_of).transpose()?.flatten(),
                params: LimiterParams::new(Ceiling::DEFAULT, DEFAULT_RATE)?,
                rounding: rounding(false),
                codec: Codec::default(),
            };
            (
                vec![subjects::loose(subject)?],
                arguments.reporting.files().next().map_or(Path::new("."), files::folder_of),
            )
        }
        None => (subjects::in_folder(folder, &mut executor, arguments.running.backend)?, folder),
    };
    found.iter_mut().try_for_each(|found| arguments.adjust(&mut found.subject))?;

    let Found { subject: first, recipe_inputs, .. } =
        found.first().context("the folder's report lists nothing to verify")?;
    let selection = arguments.signals.selection().or_inputs(recipe_inputs.clone());
    let base = if arguments.limited.is_some() { Path::new("") } else { folder };
    let models = found.iter().flat_map(|found| &found.files).map(|file| base.join(&file.path));
    arguments.reporting.check(&models.chain(selection.files().cloned()).collect::<Vec<_>>())?;
    let material =
        Material::load(&selection, Format { rate: first.params.sample_rate(), channels: first.codec.channels })?;
    let excerpts = arguments.excerpts.clone().unwrap_or(home.join(FAILURES));
    let check = |found| verify_one(found, &material, &executor, arguments, &excerpts);
    let mut report = Report::new(found.into_iter().map(check).collect::<Result<_>>()?, pipeline::versions(&executor)?);
    report.seconds.insert("total".into(), started.elapsed().as_millis() as f64 / 1000.0);
    baseline.iter().for_each(|baseline| report.compare_with(baseline));
    arguments.reporting.publish(&report)
}

fn verify_one(
    Found { subject, files, checks, recipe_inputs }: Found,
    material: &Material,
    executor: &Executor,
    arguments: &Arguments,
    excerpts: &Path,
) -> Result<Run> {
    log::info!("verifying {} with {}", subject.name, executor.name());
    let mut run = Run {
        files,
        recipe_inputs,
        ..verify::run(&subject, material, executor, arguments.signals.encoding.chunking(), excerpts)?
    };
    // Intact files alone prove nothing.
    let proved_something = run.passed();
    run.checks.extend(checks.into_iter().filter(|check| proved_something || check.failed()));
    Ok(run)
}

impl Arguments {
    fn adjust(&self, subject: &mut Subject) -> Result<()> {
        let (params, codec) = (subject.params, &mut subject.codec);
        subject.params = LimiterParams::new(
            self.ceiling.unwrap_or(params.ceiling),
            self.sample_rate.unwrap_or(params.sample_rate()),
        )?;
        subject.rounding = if self.no_round { rounding(true) } else { subject.rounding };
        codec.samples_per_latent = self.samples_per_latent.unwrap_or(codec.samples_per_latent);
        codec.channels = self.channels.unwrap_or(codec.channels);
        codec.check()
    }
}
