//! `decode` and `encode`.

use crate::arrays::{Array, Element, split_npy};
use crate::support::*;
use std::fs::File;

/// The demo's latent is its audio: 4096 frames of two channels.
const WIDTH: usize = 8192;
const SAME_S_FP32: &str = "--variant same-s --model-dir fixtures --precision fp32";

/// With three of the demo's latents in `z.npy`.
fn with_latents(folder: Folder) -> Folder {
    folder.write("z.npy", Array::random(&[1, WIDTH, 3]).npy());
    folder
}

fn with_a_tone() -> Folder {
    let folder = Folder::new();
    folder.tone("take.wav", 1.5, 9000, 44_100, 2);
    folder
}

/// Sends the standard output to a file.
fn run_into(folder: &Folder, line: &str, name: &str) -> Ran {
    Ran::of(
        folder
            .command(line)
            .stdout(File::create(folder.path(name)).unwrap()),
    )
}

/// Whatever the element type and the batch axis, a file decodes as plain `z.npy` does.
fn assert_read_alike(name: &str, write: fn(&Array) -> Vec<u8>) {
    let folder = with_latents(Folder::new());
    folder.ok("decode z.npy wanted.wav --variant demo");
    let shapes: [&[usize]; 2] = [&[1, WIDTH, 3], &[WIDTH, 3]];
    let rows = [Element::F32, Element::F16, Element::Bf16]
        .map(|element| shapes.map(|shape| (element, shape)));
    each(rows.concat(), |(element, shape)| {
        folder.write(
            name,
            write(&Array {
                element,
                ..Array::random(shape)
            }),
        );
        folder.ok(&format!("decode {name} found.wav --variant demo"));
        folder.assert_same("found.wav", "wanted.wav");
    });
}

#[test]
fn encode_then_decode_gives_listens_limited_track() {
    let codecs = [
        "--variant demo",
        "--variant same-s --model-dir fixtures",
        "--variant same-l --model-dir fixtures",
    ];
    each(codecs, |codec| {
        let folder = with_a_tone();
        folder.ok(&format!("listen take.wav -o heard {codec}"));
        folder.ok(&format!("encode take.wav z.npy {codec}"));
        folder.ok(&format!("decode z.npy out.wav {codec}"));
        let decoded = folder.steps("out.wav");
        assert_eq!(decoded.len(), 2 * 3 * 4096, "padded to whole latents");
        assert!(decoded[..2 * 9000] == folder.steps("heard/take/limited.wav"));
    });
}

#[test]
fn npy_is_read_in_every_type_with_or_without_a_batch_axis() {
    assert_read_alike("a.npy", Array::npy);
}

#[test]
fn fortran_order_is_read_in_every_type_with_or_without_a_batch_axis() {
    assert_read_alike("a.npy", Array::fortran_npy);
}

#[test]
fn npz_is_read_in_every_type_with_or_without_a_batch_axis() {
    assert_read_alike("a.npz", Array::npz);
}

#[test]
fn safetensors_is_read_in_every_type_with_or_without_a_batch_axis() {
    assert_read_alike("a.safetensors", Array::safetensors);
}

#[test]
fn a_batch_gives_one_wav_each() {
    let batch = Array::random(&[2, WIDTH, 3]);
    each(["C", "Fortran"], |order| {
        let folder = Folder::new();
        folder.write(
            "batch.npy",
            if order == "C" {
                batch.npy()
            } else {
                batch.fortran_npy()
            },
        );
        folder.ok("decode batch.npy wavs/take.wav --variant demo");
        assert_eq!(folder.files("wavs"), ["take-0.wav", "take-1.wav"]);
        for (entry, values) in batch.values.chunks(WIDTH * 3).enumerate() {
            let alone = Array {
                element: Element::F32,
                shape: vec![WIDTH, 3],
                values: values.into(),
            };
            folder.write("alone.npy", alone.npy());
            folder.ok("decode alone.npy alone.wav --variant demo");
            folder.assert_same("alone.wav", &format!("wavs/take-{entry}.wav"));
        }
    });
}

#[test]
fn a_wrong_shape_is_refused_with_the_expected_and_the_found_one() {
    let refusals: [(&[usize], &str); 4] = [
        (&[1, 256, 3], "takes 8192 channels, found 256"),
        (&[1, 3, WIDTH], "swapped"),
        (&[1, WIDTH, 0], "empty"),
        (&[WIDTH], "[8192, L]"),
    ];
    each(refusals, |(shape, reason)| {
        let folder = Folder::new();
        folder.write("z.npy", Array::random(shape).npy());
        folder
            .run("decode z.npy out.wav --variant demo")
            .exits(2, &["[1, 8192, L]", &format!("found {shape:?}"), reason]);
        assert!(!folder.path("out.wav").exists());
    });
}

#[test]
fn a_nan_is_refused_with_its_position_before_any_wav_is_written() {
    let (folder, mut batch) = (Folder::new(), Array::random(&[2, WIDTH, 3]));
    let (entry, channel, latent) = (1, 70, 2);
    batch.values[(entry * WIDTH + channel) * 3 + latent] = f32::NAN;
    folder.write("z.npy", batch.npy());
    folder
        .run("decode z.npy wavs/out.wav --variant demo")
        .exits(2, &["batch entry 1", "channel 70 of latent 2 is NaN"]);
    assert!(folder.files("wavs").is_empty());
}

#[test]
fn an_output_that_cannot_be_right_is_refused() {
    let folder = with_latents(with_a_tone());
    folder.write("batch.npy", Array::random(&[2, WIDTH, 1]).npy());
    let refusals = [
        ("decode z.npy out.flac --variant demo", "always a WAV"),
        ("decode z.npy z.npy --variant demo", "is an input"),
        ("decode batch.npy - --variant demo", "needs a file name"),
        (
            "decode z.npy - --json --variant demo",
            "cannot both go to standard output",
        ),
        ("encode take.wav z.npz --variant demo", "always an .npy"),
    ];
    each(refusals, |(line, reason)| {
        folder.run(line).exits(2, &[reason]);
    });
}

#[test]
fn noclip_keeps_what_lies_over_full_scale() {
    let folder = with_a_tone();
    folder.ok("encode take.wav z.npy --variant demo");
    folder.ok("decode z.npy raw.wav --noclip --variant demo");
    let (raw, input) = (folder.floats("raw.wav"), folder.floats("take.wav"));
    assert!(largest_difference(&raw[..input.len()], &input) < 1e-6);
}

#[test]
fn decode_sends_only_the_audio_to_standard_output() {
    let folder = with_latents(Folder::new());
    folder.ok("decode z.npy file.wav --variant demo");
    run_into(&folder, "decode z.npy - --variant demo", "piped.wav")
        .exits(0, &["no engine was executed"]);
    // A stream's header leaves its two lengths unknown.
    let mut wanted = folder.read("file.wav");
    wanted[4..8].fill(0xFF);
    wanted[40..44].fill(0xFF);
    assert!(folder.read("piped.wav") == wanted);
}

#[test]
fn encode_sends_only_the_latents_to_standard_output() {
    let folder = with_a_tone();
    folder.ok("encode take.wav file.npy --variant demo");
    run_into(&folder, "encode take.wav - --variant demo", "piped.npy")
        .exits(0, &["no engine was executed"]);
    folder.assert_same("piped.npy", "file.npy");
}

#[test]
fn encode_writes_float32_with_a_batch_axis() {
    let folder = with_a_tone();
    folder.ok("encode take.wav z.npy --variant demo");
    let file = folder.read("z.npy");
    let (header, data) = split_npy(&file);
    assert!(
        header.contains("'<f4'") && header.contains("(1,8192,3"),
        "{header}"
    );
    assert_eq!(data.len(), 4 * WIDTH * 3);
}

#[test]
fn both_say_what_ran() {
    let folder = with_a_tone();
    each(
        [
            "encode take.wav z.npy --variant demo",
            "decode z.npy out.wav --variant demo",
        ],
        |line| {
            folder
                .run(line)
                .exits(0, &["demo", "ONNX Runtime", "no engine was executed"]);
            let report = folder.ok(&format!("{line} --json")).json();
            assert_eq!(report["engines_executed"], false);
        },
    );
}

#[test]
fn a_finished_folder_is_run_as_it_was_built() {
    let folder = with_latents(BUILT.folder());
    folder.ok(&format!("{BRIEF} --ceiling 0.5"));
    folder
        .run("decode z.npy built.wav --engines out")
        .exits(0, &["ceiling 0.5"]);
    folder.ok("decode z.npy asked.wav --ceiling 0.5 --variant demo");
    folder.assert_same("built.wav", "asked.wav");
}

#[test]
fn a_folder_that_holds_no_build_is_refused() {
    with_latents(Folder::new())
        .run("decode z.npy out.wav --engines limiter")
        .exits(2, &["limiter"]);
}

#[test]
fn across_seams_same_s_is_within_1_lsb_of_limiting_one_whole_call() {
    let folder = Folder::new();
    // Three windows.
    folder.write("z.npy", Array::random(&[1, 256, 600]).npy());
    folder.ok(&format!("decode z.npy windows.wav {SAME_S_FP32}"));
    folder.ok(&format!(
        "decode z.npy raw.wav {SAME_S_FP32} --noclip --no-chunking"
    ));
    assert!(
        folder.floats("raw.wav").iter().any(|&sample| sample > 1.0),
        "the limiter has nothing to do"
    );
    folder.ok("limit -q raw.wav whole.wav");
    let error = largest_difference(&folder.steps("windows.wav"), &folder.steps("whole.wav"));
    assert!(error <= 1.0, "{error} LSB");
}

#[test]
fn decode_reads_a_pipe() {
    let folder = BUILT.folder();
    folder.tone("in.wav", 1.5, 30_000, 44_100, 2);
    let script = r#"set -o pipefail; e="$0 -q"; o="--engines out"
        $e encode in.wav z.npy $o && $e decode z.npy file.wav $o &&
        $e encode in.wav - $o | $e decode - piped.wav $o && $e decode <(cat z.npy) named.wav $o"#;
    Ran::of(
        folder
            .isolated("bash")
            .args(["-c", script, env!("CARGO_BIN_EXE_engine-build")]),
    )
    .exits(0, &[]);
    folder.assert_same("file.wav", "piped.wav");
    folder.assert_same("file.wav", "named.wav");
}
