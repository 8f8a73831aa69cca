use crate::support::*;
use std::fs::File;
use std::process::Command;

fn steps(folder: &Folder, name: &str) -> Vec<i32> {
    hound::WavReader::open(folder.path(name))
        .unwrap()
        .samples()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn limit_is_bit_identical_to_the_grafted_tail_and_listen_writes_every_track() {
    let folder = Folder::new();
    // Whole latents, and more than one window of them.
    folder.tone("take.wav", 0.8, 300 * 4096, 44_100, 2);
    folder.tone("short.wav", 0.8, 4800, 48_000, 1);
    folder
        .run("listen take.wav short.wav short.wav --variant demo --gain-db 6 -o out")
        .exits(0, &["no engine was executed", "mono duplicated"]);
    folder
        .run("limit take.wav host.wav --gain-db 6")
        .exits(0, &["true peak", "LUFS", "-0.20 dBFS", "of the time"]);
    assert!(folder.read("host.wav") == folder.read("out/take/limited.wav"));
    folder.ok("limit take.wav host.wav --gain-db 6 --ceiling off --quantiser truncate");
    assert!(folder.read("host.wav") == folder.read("out/take/clipped.wav"));

    let track = |name: &str| folder.floats(&format!("out/take/{name}.wav"));
    let (raw, removed, error, limited) = (
        track("raw"),
        track("removed-by-limiter"),
        track("error-nearest-plus-60dB"),
        steps(&folder, "out/take/limited.wav"),
    );
    assert!(
        raw.iter()
            .zip(folder.floats("take.wav"))
            .all(|(raw, input)| (raw - 1.995_262_3 * input).abs() < 1e-6)
    );
    assert!((0..raw.len()).all(|at| {
        (raw[at] - removed[at] + error[at] / 1000.0 - limited[at] as f32 / 32767.0).abs() < 1e-6
    }));
    assert!(
        raw.iter()
            .zip(track("removed-by-clip"))
            .all(|(raw, removed)| (raw - removed - raw.clamp(-1.0, 1.0)).abs() < 1e-6)
    );
    assert_eq!(
        (
            folder.files("out/short-2").len(),
            folder.floats("out/short/raw.wav").len()
        ),
        (8, 2 * 4410)
    );
    folder
        .run("listen take.wav --limiter limiter/exported.onnx -o out")
        .exits(2, &["cannot take --limiter"]);
    folder
        .run("listen out/take/raw.wav take.wav -o out")
        .exits(2, &["would be overwritten"]);
}

#[test]
fn limit_converts_between_formats_files_and_pipes() {
    let folder = Folder::new();
    folder.tone("in.wav", 3.0, 20_001, 96_000, 3);
    assert!(
        folder
            .ok("limit -q in.wav same.wav --ceiling off --format f32")
            .stdout
            .is_empty()
    );
    assert_eq!(folder.floats("same.wav"), folder.floats("in.wav"));
    folder
        .run("limit -q in.wav clipped.wav --ceiling off")
        .exits(0, &["were clipped"]);

    folder.ok("limit in.wav float.wav --ceiling -6dB --format f32");
    for (quantiser, most_error) in [("nearest", 0.5), ("truncate", 1.0), ("tpdf", 1.5)] {
        for (format, full_scale) in [("s16", 32767.0), ("s24", 8_388_607.0)] {
            folder.ok(&format!(
                "limit -q in.wav out.wav --ceiling -6dB --format {format} --quantiser {quantiser}"
            ));
            let errors = steps(&folder, "out.wav")
                .into_iter()
                .zip(folder.floats("float.wav"))
                .map(|(steps, wanted)| (f64::from(steps) - f64::from(wanted) * full_scale).abs());
            assert!(
                (most_error - 0.15..most_error + 0.002).contains(&errors.fold(0.0, f64::max)),
                "{format} {quantiser}"
            );
        }
    }

    for stdout in ["-", "/dev/stdout"] {
        let (input, output) = (
            File::open(folder.path("in.wav")).unwrap(),
            File::create(folder.path("piped.wav")).unwrap(),
        );
        Ran::of(
            folder
                .command(&format!("limit - {stdout} --ceiling -6dB --format f32"))
                .stdin(input)
                .stdout(output),
        )
        .exits(0, &["loudness"]);
        folder.ok("limit piped.wav piped.wav --ceiling off --format f32");
        assert!(folder.read("piped.wav") == folder.read("float.wav"));
    }
    folder.write(
        "bad.wav",
        [
            &folder.read("in.wav")[..200_000 / 12 * 12 + 68],
            &[0xFF; 12],
        ]
        .concat(),
    );
    folder
        .run("limit bad.wav piped.wav")
        .exits(2, &["frame 16666", "NaN"]);
    assert!(folder.read("piped.wav") == folder.read("float.wav"));
}

/// `in.wav` through ffmpeg.
fn encoded(folder: &Folder, name: &str, options: &[&str]) -> Vec<u8> {
    let mut ffmpeg = Command::new("ffmpeg");
    Ran::of(
        ffmpeg
            .current_dir(folder.path(""))
            .args(["-v", "error", "-i", "in.wav"])
            .args(options)
            .arg(name),
    )
    .exits(0, &[]);
    folder.read(name)
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_an_mp3_is_read_to_its_end_whatever_its_header_says() {
    let folder = Folder::new();
    folder.tone("in.wav", 0.8, 88_200, 44_100, 2);
    let seconds = |name: &str, warning: &str| {
        let ran = folder
            .run(&format!("limit -q {name} out.wav --format f32"))
            .exits(0, &[warning]);
        assert_eq!(ran.stderr.is_empty(), warning.is_empty(), "{}", ran.stderr);
        folder.floats("out.wav").len() as f64 / 88_200.0
    };
    // The first frames' bit rate is far over the mean in one file, and far under it in the other.
    for (name, filter) in [
        ("late.mp3", "adelay=4s:all=1"),
        ("early.mp3", "apad=pad_dur=4"),
    ] {
        encoded(
            &folder,
            name,
            &["-af", filter, "-q:a", "2", "-write_xing", "0"],
        );
        assert!((6.0..6.1).contains(&seconds(name, "")), "{name}");
    }
    folder.write("joined.mp3", encoded(&folder, "one.mp3", &[]).repeat(2));
    assert!((4.0..4.1).contains(&seconds("joined.mp3", "recovered the audio that follows")));
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_compressed_files_read_in_step_and_say_when_they_are_cut_short() {
    let folder = Folder::new();
    folder.tone("in.wav", 0.8, 88_201, 44_100, 2);
    let clean = folder.floats("in.wav");
    for (extension, most_error) in [("flac", 1e-6), ("aiff", 1e-4), ("mp3", 0.05), ("ogg", 0.05)] {
        let bytes = encoded(&folder, &format!("a.{extension}"), &[]);
        folder.write("misnamed.wav", &bytes);
        assert_eq!(
            folder
                .ok("limit -q misnamed.wav out.wav --ceiling off --format f32")
                .stderr,
            ""
        );
        let read = folder.floats("out.wav");
        let error = (read
            .iter()
            .zip(&clean)
            .map(|(read, clean)| (read - clean).powi(2))
            .sum::<f32>()
            / clean.len() as f32)
            .sqrt();
        assert!(
            read.len() == clean.len() && error < most_error,
            "{extension}: {} samples, error {error}",
            read.len()
        );
        folder.write("cut", &bytes[..bytes.len() * 9 / 10]);
        folder.run("limit -q cut out.wav").exits(0, &["cut short"]);
    }
}

#[test]
#[ignore = "needs the public WAV files, in PUBLIC_AUDIO"]
fn with_public_audio_every_wav_reads_as_expected() {
    let (folder, public) = (
        Folder::new(),
        std::path::absolute(std::env::var("PUBLIC_AUDIO").unwrap())
            .unwrap()
            .join("wav"),
    );
    let table = std::fs::read_to_string(public.join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 30);
    for row in table.lines().skip(1) {
        let [file, format, rate, channels, frames, peak, rms, ..] =
            row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        let ran = Ran::of(
            folder
                .command("limit -q --ceiling off --format f32")
                .arg(public.join(file))
                .arg("out.wav"),
        );
        if format == "damaged" {
            assert!(
                ran.code == Some(2) || ran.stderr.contains("recovered 236 of 4410"),
                "{file}: {}",
                ran.stderr
            );
            continue;
        }
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{file}");
        let (header, samples) = (
            hound::WavReader::open(folder.path("out.wav")).unwrap(),
            folder.floats("out.wav"),
        );
        assert_eq!(
            [
                header.spec().sample_rate,
                header.spec().channels.into(),
                header.duration()
            ]
            .map(|value| value.to_string()),
            [rate, channels, frames],
            "{file}"
        );
        let power = samples
            .iter()
            .map(|&sample| f64::from(sample).powi(2))
            .sum::<f64>()
            / samples.len() as f64;
        for (found, wanted) in [
            (
                samples
                    .iter()
                    .fold(0f32, |peak, sample| peak.max(sample.abs()))
                    .into(),
                peak,
            ),
            (power.sqrt(), rms),
        ] {
            let wanted: f64 = wanted.parse().unwrap();
            assert!(
                (found - wanted).abs() <= 2e-7 * wanted,
                "{file}: {found} against {wanted}"
            );
        }
    }
}
