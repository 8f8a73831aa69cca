//! The command line: one file per verb, and the only code that prints.

mod bench;
mod build;
mod codec;
mod compare;
mod console;
mod doctor;
mod flags;
mod inspect;
mod kernels;
mod limit;
mod listen;
mod run;
mod signals;
#[cfg(test)]
mod tests;
mod weights;

use crate::api::options::advice;
use crate::api::options::define::GENERAL;
use crate::backend::native::Native;
use crate::backend::tensorrt;
use crate::report::Status;
use crate::{Export, Graft, Transform, panics};
use anyhow::{Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use flags::Flags;
use log::LevelFilter;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

/// Grafts a limiter into ONNX audio decoders, builds TensorRT engines, and proves the limiter
/// exact.
///
/// With no command it runs the whole pipeline. Exit 0: passed. Exit 1: a check failed. Exit 2:
/// could not run.
#[derive(Parser)]
#[command(name = "engine-build", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    pipeline: run::Arguments,
    /// Show no progress
    #[arg(short, long, help_heading = GENERAL, global = true)]
    quiet: bool,
    /// Show the logs of TensorRT and ONNX Runtime too
    #[arg(short, long, help_heading = GENERAL, global = true, conflicts_with = "quiet")]
    verbose: bool,
}

#[derive(Args)]
struct Rewritten {
    #[arg(value_name = "IN.onnx")]
    input: PathBuf,
    /// May be the same as IN.onnx
    #[arg(value_name = "OUT.onnx")]
    out: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Replace a decoder's hard clip with the limiter, or expose its raw audio
    Graft {
        #[command(flatten)]
        files: Rewritten,
        #[command(flatten)]
        options: Flags<Graft>,
    },
    /// Build one TensorRT plan from an ONNX graph
    Build(build::Arguments),
    /// Check an output folder, or any pair of limited and noclip decoders
    Verify(run::Verify),
    /// Turn latents into a WAV
    Decode(codec::Decode),
    /// Turn an audio file into latents
    Encode(codec::Encode),
    /// Put an output folder's decoder in a model repository of Triton Inference Server
    Export {
        /// A pipeline's output folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The model repository of Triton Inference Server to add the decoder to
        #[arg(long, value_name = "REPO")]
        triton: PathBuf,
        #[command(flatten)]
        options: Flags<Export>,
    },
    /// Measure latency, real-time factor and scratch memory
    Bench(bench::Arguments),
    /// Limit an audio file on the host, as the engine's tail would
    Limit(limit::Arguments),
    /// Run audio through a codec, and write WAVs and a listening page
    Listen(listen::Arguments),
    /// Describe a graph without running it
    Inspect(inspect::Arguments),
    /// Run two graphs, or one on two runners, and find where they part
    Compare(compare::Arguments),
    /// Apply graph passes without a graft
    Transform {
        #[command(flatten)]
        files: Rewritten,
        #[command(flatten)]
        options: Flags<Transform>,
    },
    /// Quantise a model's weights, and measure what that does to the audio
    Weights(weights::Arguments),
    /// Say what is installed, what is missing, and how to get it
    Doctor(doctor::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn uses_tensorrt(&self) -> bool {
        !matches!(
            self,
            Self::Graft { .. }
                | Self::Limit(_)
                | Self::Inspect(_)
                | Self::Transform { .. }
                | Self::Weights(_)
                | Self::Completions { .. }
        )
    }
}

/// Those of a command, or with no verb of the pipeline.
fn flags_of(verb: Option<&str>) -> Vec<String> {
    let all = Cli::command();
    let own = verb.and_then(|verb| all.find_subcommand(verb));
    let names = own
        .unwrap_or(&all)
        .get_arguments()
        .filter_map(|it| it.get_long());
    Vec::from_iter(names.map(|name| format!("--{name}")))
}

/// Runs the program on the process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(exit_code(std::env::args_os()))
}

pub fn exit_code(words: impl IntoIterator<Item = OsString>) -> u8 {
    let matches = Cli::command().get_matches_from(flags::with_units_joined(words));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    console::start(match (cli.quiet, cli.verbose) {
        (true, _) => LevelFilter::Warn,
        (_, true) => LevelFilter::Debug,
        _ => LevelFilter::Info,
    });
    let run = || {
        signals::install()
            .and_then(|()| refuse_misplaced_options(&cli, &matches))
            .and_then(|()| dispatch(cli))
    };
    let outcome = panics::catch(run)
        .unwrap_or_else(|message| Err(anyhow!("internal error, please report it: {message}")));
    log::logger().flush();
    match outcome {
        Ok(Status::Pass) => 0,
        Ok(_) => 1,
        Err(error) => {
            let offered = flags_of(matches.subcommand_name());
            let offered = Vec::from_iter(offered.iter().map(String::as_str));
            log::error!("{}", advice::explained(&error, &offered));
            2
        }
    }
}

fn dispatch(cli: Cli) -> Result<Status> {
    let printed = |lines: Vec<String>| console::print_lines(&lines).map(|()| Status::Pass);
    let passed = |()| Status::Pass;
    if cli.command.as_ref().is_none_or(Command::uses_tensorrt) {
        // The general options reach the pipeline's arguments from any command.
        restart_where_the_builder_finds_its_resources(&cli.pipeline.options.0.runtime.native)?;
    }
    match cli.command {
        None => run::pipeline(cli.pipeline),
        Some(Command::Graft { files, options }) => printed(options.0.file(files.input, files.out)?),
        Some(Command::Transform { files, options }) => {
            printed(options.0.file(files.input, files.out)?)
        }
        Some(Command::Export {
            folder,
            triton,
            options,
        }) => printed(options.0.run(folder, triton)?),
        Some(Command::Build(arguments)) => build::run(&arguments).map(passed),
        Some(Command::Verify(arguments)) => run::verify(arguments),
        Some(Command::Decode(arguments)) => codec::decode(&arguments).map(passed),
        Some(Command::Encode(arguments)) => codec::encode(&arguments).map(passed),
        Some(Command::Bench(arguments)) => bench::run(&arguments).map(passed),
        Some(Command::Limit(arguments)) => limit::run(arguments, cli.quiet).map(passed),
        Some(Command::Listen(arguments)) => listen::run(&arguments).map(passed),
        Some(Command::Inspect(arguments)) => inspect::run(&arguments).map(passed),
        Some(Command::Compare(arguments)) => compare::run(&arguments),
        Some(Command::Weights(arguments)) => weights::run(&arguments).map(passed),
        Some(Command::Doctor(arguments)) => doctor::run(&arguments).map(passed),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "engine-build", &mut script);
            console::print(&String::from_utf8(script)?).map(passed)
        }
    }
}

/// clap takes these for every command, and they would be ignored without a word.
fn refuse_misplaced_options(cli: &Cli, matches: &ArgMatches) -> Result<()> {
    let Some((command, verb)) = cli.command.as_ref().zip(matches.subcommand_name()) else {
        return Ok(());
    };
    for argument in Cli::command().get_arguments() {
        let name = argument.get_id().as_str();
        if matches.value_source(name) == Some(ValueSource::CommandLine) && !argument.is_global_set()
        {
            bail!(
                "--{name} stands before `{verb}`, where it would have no effect; put the command first"
            );
        }
    }
    if !command.uses_tensorrt() {
        let (given, reason) = (
            &cli.pipeline.options.0.given,
            format!("`{verb}` does not use TensorRT"),
        );
        given.refuse(&["--plugin"], &reason)?;
    }
    Ok(())
}

/// The loader reads `LD_LIBRARY_PATH` only as a process starts. Returns if all is well as it is.
fn restart_where_the_builder_finds_its_resources(native: &Native) -> Result<()> {
    let Some(folder) = tensorrt::unseen_resources(native) else {
        return Ok(());
    };
    let others = std::env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let path = std::env::join_paths(
        others
            .iter()
            .flat_map(std::env::split_paths)
            .chain([folder]),
    )?;
    log::debug!("starting again with LD_LIBRARY_PATH={}", path.display());
    let mut program = std::process::Command::new(std::env::current_exe()?);
    Err(program
        .args(std::env::args_os().skip(1))
        .env("LD_LIBRARY_PATH", path)
        .exec()
        .into())
}
