//! Groups of options that several commands share.

use crate::audio::Conversion;
use crate::audio::quantise::Rounding;
use crate::executor::{Backend, Executor};
use crate::limiter::{Ceiling, LimiterParams};
use crate::onnx::Model;
use crate::passes::graft;
use crate::pipeline::engines::Builder;
use crate::pipeline::sources::{Pin, Sources};
use crate::runtime::codec::Chunking;
use crate::runtime::native::Native;
use crate::runtime::profile::Shapes;
use crate::runtime::tensorrt::BuildOptions;
use crate::verify::{Level, Selection};
use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use std::path::PathBuf;

#[derive(Args)]
#[command(next_help_heading = "Limiter")]
pub struct Limiter {
    /// The ceiling: linear, such as 0.977, or in decibels, such as -1dB
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = Ceiling::DEFAULT)]
    ceiling: Ceiling,
    /// Take the ceiling at run time, from the input `limiter_ceiling`
    #[arg(long)]
    ceiling_input: bool,
    /// Keep the truncating cast
    #[arg(long, env = "GRAFT_NO_ROUND", value_parser = FalseyValueParser::new())]
    no_round: bool,
    /// Graft this graph (`lim_in` to `lim_out`) in place of the reference limiter
    #[arg(long, value_name = "FILE")]
    limiter: Option<PathBuf>,
}

pub fn rounding(no_round: bool) -> Rounding {
    if no_round { Rounding::Truncate } else { Rounding::Nearest }
}

impl Limiter {
    pub fn options(&self, sample_rate: u32) -> Result<graft::Options> {
        Ok(graft::Options {
            params: LimiterParams::new(self.ceiling, sample_rate)?,
            rounding: rounding(self.no_round),
            ceiling_input: self.ceiling_input,
            user_limiter: self.limiter.as_deref().map(Model::load).transpose()?,
            ..graft::Options::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Models")]
pub struct Models {
    /// A folder in the published layout, in place of a download from Hugging Face
    #[arg(long, value_name = "DIR")]
    pub model_dir: Option<PathBuf>,
    /// The branch, tag or commit to download [default: main]
    #[arg(long, conflicts_with = "model_dir")]
    revision: Option<String>,
    /// Refuse a source with another hash; WHICH is dec (the default), enc, or the end of its path
    #[arg(long, value_name = "[WHICH=]HEX")]
    sha256: Vec<Pin>,
}

impl Models {
    pub fn sources(&self, native: &Native) -> Sources {
        Sources {
            model_dir: self.model_dir.clone(),
            revision: self.revision.clone(),
            offline: native.offline,
            pins: self.sha256.clone(),
            ..Sources::default()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Builder")]
pub struct Building {
    /// The compute capabilities to build for, such as 89 or 86,89 [default: the GPU's, or all that TensorRT-RTX serves]
    #[arg(long, value_name = "CC", value_delimiter = ',', value_parser = compute_capability)]
    sm: Vec<u32>,
    /// A profile's smallest shapes, such as latent:1x256x1; repeat all three options for more profiles
    #[arg(long, value_name = "SHAPES", aliases = ["minShapes", "trt-min-shapes"])]
    min_shapes: Vec<Shapes>,
    /// A profile's usual shapes
    #[arg(long, value_name = "SHAPES", aliases = ["optShapes", "trt-opt-shapes"])]
    opt_shapes: Vec<Shapes>,
    /// A profile's largest shapes
    #[arg(long, value_name = "SHAPES", aliases = ["maxShapes", "trt-max-shapes"])]
    max_shapes: Vec<Shapes>,
    /// The builder's workspace limit, such as 512M or 16G; a bare number is MiB
    #[arg(long, value_name = "SIZE", value_parser = byte_size)]
    workspace: Option<u64>,
    /// From 0 (quickest build) to 5 (quickest engine)
    #[arg(long, value_name = "N", aliases = ["builder-optimization-level", "builderOptimizationLevel"], value_parser = clap::value_parser!(u8).range(0..=5))]
    optimization_level: Option<u8>,
    /// The timing cache to read and update [default: timing.cache beside the plan]
    #[arg(long, value_name = "FILE", alias = "timingCacheFile")]
    timing_cache: Option<PathBuf>,
    /// Streams for running branches side by side, which costs scratch memory
    #[arg(long, value_name = "N", alias = "maxAuxStreams", default_value_t = 0)]
    max_aux_streams: u8,
    /// Let float32 MatMul and Conv run in TF32, which is the default
    #[arg(long, overrides_with = "no_tf32")]
    tf32: bool,
    /// Keep them in full float32; TensorRT-RTX ignores this
    #[arg(long, alias = "noTF32")]
    no_tf32: bool,
    /// Rebuild even what is up to date
    #[arg(long)]
    force: bool,
}

fn compute_capability(text: &str) -> Result<u32> {
    text.trim()
        .to_lowercase()
        .trim_start_matches(['s', 'm', '_'])
        .replace('.', "")
        .parse()
        .ok()
        .context("expected a number such as 89")
}

fn byte_size(text: &str) -> Result<u64> {
    let text = text.trim().to_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = [("B", 0), ("K", 10), ("", 20), ("M", 20), ("G", 30)].into_iter().find(|(name, _)| {
        unit == *name || name.len() == 1 && [format!("{name}B"), format!("{name}IB")].contains(&unit.to_owned())
    });
    let bytes = number.trim().parse::<f64>().ok().zip(shift).map(|(number, (_, shift))| number * f64::from(1 << shift));
    Ok(bytes.filter(|bytes| (0.0..1e15).contains(bytes)).context("expected a size such as 512M or 16G")? as u64)
}

impl Building {
    pub fn builder(&self, native: Native) -> Builder {
        let options = BuildOptions {
            tf32: self.tf32 || !self.no_tf32,
            workspace_bytes: self.workspace,
            optimization_level: self.optimization_level,
            max_aux_streams: self.max_aux_streams,
        };
        Builder { native, sm: self.sm.clone(), options, timing_cache: self.timing_cache.clone(), force: self.force }
    }

    /// Each profile's minimum, optimum and maximum. As in trtexec, an optimum alone fixes the shapes.
    pub fn shapes(&self) -> Result<Vec<[Shapes; 3]>> {
        let (min, opt, max) = (&self.min_shapes, &self.opt_shapes, &self.max_shapes);
        let (min, max) = if min.is_empty() && max.is_empty() { (opt, opt) } else { (min, max) };
        ensure!(
            min.len() == opt.len() && opt.len() == max.len(),
            "give --min-shapes, --opt-shapes and --max-shapes once each for every profile"
        );
        Ok((0..opt.len()).map(|at| [&min[at], &opt[at], &max[at]].map(Shapes::clone)).collect())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Execution")]
pub struct Running {
    /// What runs the models
    #[arg(long, value_enum, default_value_t)]
    pub backend: Backend,
    /// Enqueue every call, without capturing a CUDA graph
    #[arg(long)]
    pub no_cuda_graph: bool,
}

impl Running {
    pub fn executor(&self, native: &Native) -> Result<Executor> {
        let mut executor = Executor::new(native, self.backend)?;
        executor.cuda_graphs = !self.no_cuda_graph;
        Ok(executor)
    }
}

/// Decibels, with or without their unit.
pub fn gain(text: &str) -> Result<f64> {
    let level = text.trim().to_lowercase().trim_end_matches("db").trim().parse::<f64>().ok();
    level.filter(|level| level.abs() <= 120.0).context("expected decibels from -120 to 120")
}

#[derive(Args)]
#[command(next_help_heading = "Audio")]
pub struct Encoding {
    /// A gain on the input files, to provoke overshoot
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = 0.0, value_parser = gain)]
    gain_db: f64,
    /// Average the channels of a file that has more than the codec
    #[arg(long)]
    downmix: bool,
    /// Run each signal in one call, in the wide profile, and not in windows
    #[arg(long)]
    no_chunking: bool,
}

impl Encoding {
    pub fn conversion(&self) -> Conversion {
        Conversion { gain_db: self.gain_db, downmix: self.downmix }
    }

    pub fn chunking(&self) -> Chunking {
        if self.no_chunking { Chunking::OneCall } else { Chunking::Windows }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Signals")]
pub struct Signals {
    /// An audio file to run through the codec, in place of the built-in signals
    #[arg(long, value_name = "FILE")]
    wav: Vec<PathBuf>,
    /// A latent of shape [1, channels, length] to decode
    #[arg(long, value_name = "FILE.npy")]
    latent: Vec<PathBuf>,
    /// Values for all of a decoder's inputs
    #[arg(long, value_name = "FILE.npz")]
    inputs: Vec<PathBuf>,
    /// How much of the suite to run
    #[arg(long, value_enum, default_value_t)]
    suite: Level,
    /// A suite of your own, run as well as the built-in one
    #[arg(long, value_name = "FILE.toml")]
    suite_file: Vec<PathBuf>,
    /// Run only this case
    #[arg(long, value_name = "NAME")]
    case: Vec<String>,
    /// On a GPU, check only this optimization profile, where another's scratch does not fit
    #[arg(long, value_name = "N")]
    profile: Option<usize>,
    #[command(flatten)]
    pub encoding: Encoding,
}

impl Signals {
    pub fn selection(&self) -> Selection {
        Selection {
            level: self.suite,
            suite_files: self.suite_file.clone(),
            wavs: self.wav.clone(),
            latents: self.latent.clone(),
            inputs: self.inputs.clone(),
            conversion: self.encoding.conversion(),
            only: self.case.clone(),
            profile: self.profile,
        }
    }
}
