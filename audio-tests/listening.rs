//! `listen`'s tracks.

use crate::support::*;

/// `take.wav` is whole latents, and more than one window of them.
static LISTENED: Shared = Shared::new(|folder| {
    folder.tone("take.wav", 0.8, 300 * 4096, 44_100, 2);
    folder.tone("short.wav", 0.8, 4800, 48_000, 1);
    folder.ok("listen take.wav short.wav short.wav --variant demo --gain-db 6 -o out")
});

fn track(folder: &Folder, name: &str) -> Vec<f32> {
    folder.floats(&format!("out/take/{name}.wav"))
}

#[test]
fn listen_says_what_ran_and_what_it_converted() {
    LISTENED
        .ran()
        .exits(0, &["no engine was executed", "mono duplicated"]);
}

#[test]
fn limit_is_bit_identical_to_the_grafted_tail() {
    let folder = LISTENED.folder();
    folder.ok("limit take.wav host.wav --gain-db 6");
    folder.assert_same("host.wav", "out/take/limited.wav");
}

#[test]
fn the_clipped_track_is_a_hard_clip_and_a_truncation() {
    let folder = LISTENED.folder();
    folder.ok("limit take.wav host.wav --gain-db 6 --ceiling off --quantiser truncate");
    folder.assert_same("host.wav", "out/take/clipped.wav");
}

#[test]
fn the_demos_raw_track_is_the_input_with_its_gain() {
    let (folder, gain) = (LISTENED.folder(), 10f32.powf(6.0 / 20.0));
    let louder: Vec<f32> = folder
        .floats("take.wav")
        .iter()
        .map(|sample| gain * sample)
        .collect();
    assert!(largest_difference(&track(&folder, "raw"), &louder) < 1e-6);
}

#[test]
fn the_limiters_and_the_quantisers_tracks_add_up_to_the_limited_one() {
    let folder = LISTENED.folder();
    let [raw, removed, error] =
        ["raw", "removed-by-limiter", "error-nearest-plus-60dB"].map(|name| track(&folder, name));
    let sum: Vec<f32> = (0..raw.len())
        .map(|at| raw[at] - removed[at] + error[at] / 1000.0)
        .collect();
    let steps = folder.steps("out/take/limited.wav");
    let limited: Vec<f32> = steps.iter().map(|&steps| steps as f32 / 32767.0).collect();
    assert!(largest_difference(&sum, &limited) < 1e-6);
}

#[test]
fn the_clips_track_is_what_lies_over_full_scale() {
    let folder = LISTENED.folder();
    let over: Vec<f32> = track(&folder, "raw")
        .iter()
        .map(|raw| raw - raw.clamp(-1.0, 1.0))
        .collect();
    assert!(largest_difference(&over, &track(&folder, "removed-by-clip")) < 1e-6);
}

#[test]
fn a_repeated_name_gets_a_folder_of_its_own_with_every_track() {
    assert_eq!(LISTENED.folder().files("out/short-2").len(), 8);
}

#[test]
fn a_track_is_as_long_as_its_input_at_the_codecs_rate() {
    assert_eq!(
        LISTENED.folder().floats("out/short/raw.wav").len(),
        2 * 4410
    );
}

#[test]
fn bad_options_are_refused() {
    let folder = LISTENED.folder();
    let refusals = [
        (
            "take.wav --limiter limiter/exported.onnx",
            "cannot take --limiter",
        ),
        ("out/take/raw.wav take.wav", "would be overwritten"),
    ];
    each(refusals, |(line, reason)| {
        folder
            .run(&format!("listen {line} -o out"))
            .exits(2, &[reason]);
    });
}
