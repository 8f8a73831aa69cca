//! A small codec whose latents are integer codes, and a form of it that cannot be windowed.

use crate::arrays::{Array, Element, split_npy};
use crate::graphs::*;
use crate::proto::{Graph, TensorProto};
use crate::support::*;
use std::f32::consts::TAU;

const CODES: usize = 16;
const HOP: usize = 256;
const RECIPE: &str = "
format = 1
name = 'tokens'
sample_rate = 24000
precision = 'fp32'

[decoder]
files.fp32 = ['dec.onnx']
time_axis = 2
profiles = [{ min = 1, opt = 256, max = 256 }, { min = 1, opt = 256, max = 1024 }]

[encoder]
files.fp32 = ['enc.onnx']
profiles = [{ min = 1, opt = 256, max = 256 }, { min = 1, opt = 256, max = 1024 }]

[codec]
channels = 1
samples_per_latent = 256
codebook_size = 16
";
const PIPELINE: &str = "--recipe r.toml --sm 89 --out out --optimization-level 0";

static TOKENS: Shared = Shared::new(|folder| {
    write_codec(folder, Memory::None, "");
    folder.run(PIPELINE)
});

#[derive(PartialEq)]
enum Memory {
    None,
    /// Each frame is the sum of all the codes' waves so far.
    Endless,
}

/// Whole cycles, so that the codes' waves are orthogonal. They peak over full scale.
fn wave(code: usize, at: usize) -> f32 {
    1.5 * (TAU * ((code + 1) * at) as f32 / HOP as f32).sin()
}

fn waves(codes: &[usize]) -> Vec<f32> {
    codes
        .iter()
        .flat_map(|&code| (0..HOP).map(move |at| wave(code, at)))
        .collect()
}

fn decoder(memory: Memory) -> Graph {
    let mut graph = Graph {
        name: Some("decoder".into()),
        input: vec![mono("codes", INT64)],
        output: vec![mono("audio", FLOAT)],
        ..Default::default()
    };
    let codebook = floats(&[CODES, HOP], waves(&Vec::from_iter(0..CODES)));
    let mut frames = append(&mut graph, "Gather", "codes", vec![codebook], vec![]);
    // Gather takes its table first.
    graph.node[0].input.reverse();
    if memory == Memory::Endless {
        let time_axis = TensorProto {
            dims: vec![],
            ..integers(&[2])
        };
        frames = append(&mut graph, "CumSum", &frames, vec![time_axis], vec![]);
    }
    append(
        &mut graph,
        "Reshape",
        &frames,
        vec![integers(&[1, 1, -1])],
        vec![],
    );
    name_output(&mut graph, "audio");
    graph
}

/// Picks the code whose wave is most like each frame.
fn encoder() -> Graph {
    let mut graph = Graph {
        name: Some("encoder".into()),
        input: vec![mono("audio", FLOAT)],
        output: vec![mono("codes", INT64)],
        ..Default::default()
    };
    let columns = (0..HOP * CODES).map(|at| wave(at % CODES, at / CODES));
    let codebook = floats(&[HOP, CODES], columns.collect());
    let framed = integers(&[1, 1, -1, HOP as i64]);
    let frames = append(&mut graph, "Reshape", "audio", vec![framed], vec![]);
    let scores = append(&mut graph, "MatMul", &frames, vec![codebook], vec![]);
    append(
        &mut graph,
        "ArgMax",
        &scores,
        vec![],
        vec![int("axis", 3), int("keepdims", 0)],
    );
    name_output(&mut graph, "codes");
    graph
}

/// `codec_keys` go at the end of the recipe's `[codec]`.
fn write_codec(folder: &Folder, memory: Memory, codec_keys: &str) {
    folder.write("dec.onnx", model_file(decoder(memory)));
    folder.write("enc.onnx", model_file(encoder()));
    folder.write("r.toml", format!("{RECIPE}{codec_keys}"));
}

fn with_codec(memory: Memory, codec_keys: &str) -> Folder {
    let folder = Folder::new();
    write_codec(&folder, memory, codec_keys);
    folder
}

/// Writes `z.npy`, and returns its codes.
fn write_codes(folder: &Folder, length: usize) -> Vec<usize> {
    let codes: Vec<usize> = (0..length).map(|at| (at * 7 + at / 5) % CODES).collect();
    folder.write("z.npy", array(&codes).npy());
    codes
}

fn array(codes: &[usize]) -> Array {
    Array {
        element: Element::I64,
        shape: vec![1, 1, codes.len()],
        values: codes.iter().map(|&code| code as f32).collect(),
    }
}

#[test]
fn a_token_codec_passes_the_pipeline() {
    let ran = TOKENS.ran().exits(
        0,
        &[
            "PASS  codec.exact-host",
            "PASS  codec.engaged",
            "PASS  encoder.windows",
        ],
    );
    assert_eq!(ran.built().len(), 4);
}

#[test]
fn decode_looks_each_code_up_across_windows() {
    let folder = with_codec(Memory::None, "");
    let codes = write_codes(&folder, 301);
    folder.ok("decode z.npy raw.wav --recipe r.toml --noclip");
    assert_eq!(
        largest_difference(&folder.floats("raw.wav"), &waves(&codes)),
        0.0
    );
}

#[test]
fn encode_recovers_the_codes_as_integers_from_a_finished_folder() {
    let folder = TOKENS.folder();
    let codes = write_codes(&folder, 301);
    folder.ok("decode z.npy limited.wav --engines out");
    folder.ok("encode limited.wav again.npy --engines out");
    let file = folder.read("again.npy");
    let (header, data) = split_npy(&file);
    assert!(
        header.contains("'<i8'") && header.contains("(1,1,301"),
        "{header}"
    );
    assert!(data == Element::I64.bytes(&array(&codes).values));
}

#[test]
fn listen_gives_what_decode_gives() {
    let folder = with_codec(Memory::None, "");
    write_codes(&folder, 40);
    folder.ok("decode z.npy take.wav --recipe r.toml");
    folder.ok("listen take.wav --recipe r.toml -o heard");
    assert!(folder.steps("heard/take/limited.wav") == folder.steps("take.wav"));
}

#[test]
fn a_code_outside_the_codebook_is_refused_with_its_position() {
    let folder = with_codec(Memory::None, "");
    folder.write("z.npy", array(&[0, 15, 16]).npy());
    folder
        .run("decode z.npy out.wav --recipe r.toml")
        .exits(2, &["latent 2 is 16", "a code from 0 to 15"]);
}

#[test]
fn endless_memory_is_found_and_gets_one_call() {
    let ran = with_codec(Memory::Endless, "")
        .run(&format!("{PIPELINE} --kind dec"))
        .exits(
            0,
            &[
                "may depend on input at any distance",
                "PASS  codec.exact-host",
                "goes in one call",
            ],
        );
    assert!(!ran.stderr.contains("Int64 binding"), "{}", ran.stderr);
}

#[test]
fn endless_memory_is_refused_where_the_recipe_asks_for_windows() {
    with_codec(Memory::Endless, "windowed = true")
        .run(&format!("{PIPELINE} --kind dec"))
        .exits(2, &["codec.windowed is true"]);
}

#[test]
fn a_codec_that_is_not_windowed_remembers_past_a_window() {
    let folder = with_codec(Memory::Endless, "windowed = false");
    let mut sums = waves(&write_codes(&folder, 301));
    for at in HOP..sums.len() {
        sums[at] += sums[at - HOP];
    }
    folder.ok("decode z.npy raw.wav --recipe r.toml --noclip");
    assert!(largest_difference(&folder.floats("raw.wav"), &sums) < 1e-3);
}

#[test]
fn a_codec_that_is_not_windowed_refuses_more_than_its_widest_profile() {
    let folder = with_codec(Memory::Endless, "windowed = false");
    write_codes(&folder, 1025);
    folder
        .run("decode z.npy out.wav --recipe r.toml")
        .exits(2, &["1025", "not windowed"]);
}
