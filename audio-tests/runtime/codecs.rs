//! The small codecs that the scenarios run.

use super::setup;
use crate::graphs::*;
use crate::proto::{Graph, Node};
use crate::support::*;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub const HOP: usize = 256;
/// The channels of the latents of `plain` and `streaming`.
pub const WIDTH: usize = 2 * HOP;

const RECIPE: &str = "
format = 1
name = 'small'
sample_rate = 44100
precision = 'fp32'
source.demo = true
decoder.profiles = [{ min = 1, opt = 16, max = 16 }, { min = 1, opt = 64, max = 256 }]
encoder.profiles = [{ min = 1, opt = 16, max = 16 }, { min = 1, opt = 64, max = 256 }]

[codec]
channels = 2
samples_per_latent = 256
window = 16
encoder_overlap = 4
";

/// Their plans are the doubles' own.
pub static ON_DOUBLES: Shared = Shared::new(|folder| {
    let program = || on_doubles(folder, env!("CARGO_BIN_EXE_engine-build"));
    let ran = build(folder, program);
    let for_another_gpu = "--recipe small.toml --out elsewhere --sm 120 --kind dec --case sweep";
    Ran::of(program().args(for_another_gpu.split(' '))).exits(0, &[]);
    // As SAME-S's windows are.
    let context = "window = 256\ndecoder_context = { past = 12, future = 12, period = 2 }";
    let recipe = RECIPE
        .replace("window = 16", context)
        .replace("opt = 16, max = 16", "opt = 256, max = 256");
    folder.write(
        "wide.toml",
        recipe.replace("opt = 64, max = 256", "opt = 256, max = 512"),
    );
    Ran::of(program().args("--recipe wide.toml --out wide --kind dec --case sweep".split(' ')))
        .exits(0, &[]);
    ran
});

pub fn on_doubles(folder: &Folder, program: &str) -> Command {
    static ONNX_RUNTIME: LazyLock<PathBuf> =
        LazyLock::new(|| setup::onnx_runtime(env!("CARGO_BIN_EXE_engine-build").as_ref()));
    static DOUBLES: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("doubles");
        setup::install(&folder);
        folder
    });
    let mut command = folder.isolated(program);
    setup::use_doubles(&mut command, &DOUBLES, &ONNX_RUNTIME);
    command
}

/// Builds the folders `plain`, `streaming` and `stepped`, and two plans of a decoder with state:
/// `growing.trt`, whose limiter streams, and `stepping.trt`. Returns the run that made `plain`.
pub fn build(folder: &Folder, program: impl Fn() -> Command) -> Ran {
    folder.write("small.toml", RECIPE);
    folder.write("source.onnx", model_file(growing_decoder()));
    let run = |line: &str| Ran::of(program().args(line.split(' '))).exits(0, &[]);
    let shapes = "--min-shapes latent:1x1x1,past:1x1x0 --opt-shapes latent:1x1x4,past:1x1x16 \
        --max-shapes latent:1x1x128,past:1x1x256";
    for (name, options) in [
        ("growing", "--pcm --streaming"),
        ("stepping", "--pcm --no-streaming --ceiling off"),
    ] {
        run(&format!("graft source.onnx {name}.onnx {options}"));
        run(&format!("build {name}.onnx -o {name}.trt {shapes}"));
    }
    run(
        "--recipe small.toml --backend tensorrt --out streaming --streaming --format s24 --kind dec --case sweep",
    );
    run(
        "--recipe small.toml --backend tensorrt --out stepped --stepped --max-batch 16 --kind dec --case sweep",
    );
    run("--recipe small.toml --backend tensorrt --out plain --ceiling-input")
}

/// Its state is every latent so far, and its audio depends on their mean.
fn growing_decoder() -> Graph {
    let mut graph = Graph {
        name: Some("growing".into()),
        input: vec![mono("latent", FLOAT), mono("past", FLOAT)],
        output: vec![mono("audio", FLOAT), mono("next_past", FLOAT)],
        ..Default::default()
    };
    let join = |op_type: &str, inputs: [&str; 2], output: &str, attribute| Node {
        op_type: Some(op_type.into()),
        input: inputs.map(String::from).into(),
        output: vec![output.into()],
        attribute,
        ..Default::default()
    };
    let along_time = vec![int("axis", 2)];
    let longer = join("Concat", ["past", "latent"], "next_past", along_time);
    graph.node.push(longer);
    let mean = append(&mut graph, "ReduceMean", "next_past", vec![], vec![]);
    let sum = join("Add", ["latent", &mean], "sum", vec![]);
    graph.node.push(sum);
    let repeats = integers(&[1, 1, HOP as i64]);
    append(&mut graph, "Tile", "sum", vec![repeats], vec![]);
    name_output(&mut graph, "audio");
    graph
}
