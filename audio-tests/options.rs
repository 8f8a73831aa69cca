//! An option that cannot take effect is refused, before anything is written.

use crate::support::*;
use engine_build::{BackendChoice, Build, Decode, Error, Graft, Limit, Model, Open, Pipeline};
use engine_build::{Quantiser, SampleFormat, Verify};

const GRAPH: &str = "out/onnx/demo/dec_fp32_limiter.onnx";

fn with_latents() -> Folder {
    let folder = BUILT.folder();
    folder.tone("a.wav", 0.5, 5000, 44_100, 2);
    folder.ok("encode a.wav z.npy --engines out");
    folder
}

#[test]
fn each_command_refuses_what_it_would_ignore() {
    let (folder, pin) = (with_latents(), "0".repeat(64));
    let decode = "decode z.npy new --engines out";
    let (graft, weights) = (
        format!("graft {SAME_L} new"),
        format!("weights {SAME_L} --tier int8 -o new"),
    );
    let rows = [
        ("--out new", "--gain-db 3"),
        ("--out new", "--downmix"),
        ("--out new", "--model-dir fixtures"),
        ("--out new --kind enc", "--ceiling 0.5"),
        ("--out new --kind enc", "--max-batch 2"),
        ("--out new --backend cpu", "--no-cuda-graph"),
        ("--out new --format f32", "--no-round"),
        ("--out new --streaming", "--no-streaming"),
        ("--out new --model m.onnx", "--variant demo"),
        ("--list", "--json new"),
        (decode, "--no-round"),
        (decode, "--ceiling-input"),
        (decode, "--tuning fast"),
        (decode, "--out out"),
        (decode, "--recipe r.toml"),
        (decode, &format!("--sha256 {pin}")),
        ("decode z.npy new --variant demo --noclip", "--no-round"),
        ("decode z.npy new --variant demo --chunk 2", "--no-chunking"),
        (
            "decode z.npy new --variant demo --limiter limiter/exported.onnx",
            "--ceiling 0.5",
        ),
        (
            "decode z.npy new --engines out --backend cpu",
            "--plugin a.so",
        ),
        ("encode a.wav new --engines out", "--revision v1"),
        ("listen a.wav -o new --backend cpu", "--no-cuda-graph"),
        ("verify out --json new", "--encoder e.onnx"),
        ("verify out --json new", "--gain-db 3"),
        ("verify --json new", "--limited l.onnx"),
        ("limit a.wav new --format f32", "--quantiser tpdf"),
        ("limit a.wav new", "--plugin a.so"),
        ("bench out --backend cpu", "--kernels"),
        ("compare a.onnx --inputs z.npy", "--shape latent:1x2"),
        (&format!("{graft} --noclip"), "--no-round"),
        (&format!("{graft} --noclip"), "--probe"),
        (
            &format!("{graft} --limiter limiter/exported.onnx"),
            "--ceiling 0.5",
        ),
        (&graft, "--plugin a.so"),
        (&weights, "--gain-db 3"),
        (&weights, "--output pcm"),
        (&weights, "--input-std 2"),
    ];
    each(rows, |(command, option)| {
        let flag = option.split(' ').next().unwrap();
        folder.run(&format!("{command} {option}")).exits(2, &[flag]);
        assert!(!folder.path("new").exists());
    });
    folder
        .run("--out new --revision v1")
        .exits(2, &["is not downloaded"]);
    folder
        .run("--out new --variant demo --model-dir fixtures")
        .exits(2, &["the demo is generated"]);
}

#[test]
fn a_finished_folder_takes_an_option_only_if_it_was_built_so() {
    let folder = with_latents();
    folder.ok("decode z.npy a.wav --engines out --no-streaming");
    folder.ok("--sm 89 --out other --kind dec --case tone-over/1 --no-round --streaming");
    let decode = "decode z.npy a.wav --engines other";
    folder.ok(&format!("{decode} --no-round"));
    folder
        .run(&format!("{decode} --no-streaming"))
        .exits(2, &["with a streaming limiter"]);
}

#[test]
fn the_variable_for_truncation_is_not_refused_where_nothing_rounds() {
    let folder = Folder::new();
    let mut command = folder.command(&format!("graft {SAME_S} raw.onnx --noclip"));
    Ran::of(command.env("GRAFT_NO_ROUND", "1")).exits(0, &[]);
}

#[test]
fn the_library_refuses_as_the_commands_do() {
    let folder = with_latents();
    let [out, new, graph] = ["out", "new", GRAPH].map(|name| folder.path(name));
    let model = Model::load(folder.path(SAME_L)).unwrap();
    let dithered = Limit::new()
        .format(SampleFormat::F32)
        .quantiser(Quantiser::Tpdf);
    let decode = Decode::new().engines(&out).no_round(true);
    let on_the_cpu = Open::new().backend(BackendChoice::Cpu);
    let rows = [
        ("--no-round", decode.run(folder.path("z.npy"), &new).err()),
        (
            "--format",
            Open::new().format(SampleFormat::S24).decoder(&graph).err(),
        ),
        ("--noclip", Open::new().noclip(true).encoder(&out).err()),
        ("--device", on_the_cpu.device(1).decoder(&out).err()),
        (
            "--ceiling",
            model.graft(&Graft::noclip().ceiling(0.5)).err(),
        ),
        (
            "--ceiling",
            model.transform(&Graft::limited().true_peak(true)).err(),
        ),
        (
            "--quantiser",
            dithered.file(folder.path("a.wav"), &new).err(),
        ),
        (
            "--encoder",
            Verify::new().encoder(&graph).folder(&out).err(),
        ),
        (
            "--gain-db",
            Pipeline::variant("demo").out(&new).gain_db(3.0).run().err(),
        ),
        (
            "--optimization-level",
            Build::new().optimization_level(6).run(&graph, &new).err(),
        ),
        (
            "--opt-shapes",
            Build::new()
                .min_shapes("latent:1x2")
                .run(&graph, &new)
                .err(),
        ),
    ];
    each(rows, |(flag, error)| {
        assert!(matches!(error, Some(Error::Input(problem)) if problem.contains(flag)));
    });
    assert!(!new.exists());
    assert!(
        model
            .graft(&Graft::noclip().probe(true).probe(false))
            .is_ok()
    );
}
