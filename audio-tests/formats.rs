//! Audio files as ffmpeg writes them, read as ffmpeg reads them.

use crate::limit::{UNCHANGED, rms};
use crate::support::*;
use std::process::Command;

/// A file's name, and the options that make it.
const FORMS: [(&str, &str); 13] = [
    ("a.flac", ""),
    ("a.aiff", ""),
    ("a.mp3", ""),
    ("a.ogg", "-c:a libvorbis"),
    ("flac.ogg", "-c:a flac"),
    ("a.opus", "-c:a libopus"),
    ("opus.mp4", "-c:a libopus -strict -2"),
    ("aac.m4a", "-movflags +faststart"),
    ("a.aac", ""),
    ("alac.m4a", "-c:a alac -movflags +faststart"),
    ("pcm.caf", "-c:a pcm_s24be"),
    ("float.caf", "-c:a pcm_f32le"),
    ("alac.caf", "-c:a alac"),
];

fn ffmpeg(folder: &Folder, line: &str) -> Vec<u8> {
    let words = shlex::split(line).unwrap();
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg
        .current_dir(folder.path(""))
        .args(["-v", "error", "-y"]);
    let ran = ffmpeg.args(&words).output().unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    ran.stdout
}

/// `in.wav` through ffmpeg.
fn encoded(folder: &Folder, name: &str, options: &str) -> Vec<u8> {
    ffmpeg(folder, &format!("-i in.wav {options} {name}"));
    folder.read(name)
}

/// With no warning.
#[track_caller]
fn cleanly_read(folder: &Folder, bytes: &[u8]) -> Vec<f32> {
    folder.write("misnamed.wav", bytes);
    assert_eq!(
        folder
            .ok(&format!("limit -q misnamed.wav out.wav {UNCHANGED}"))
            .stderr,
        ""
    );
    folder.floats("out.wav")
}

/// With `in.wav`, of two seconds and one frame.
fn with_a_tone() -> Folder {
    let folder = Folder::new();
    folder.tone("in.wav", 0.8, 88_201, 44_100, 2);
    folder
}

fn seconds(folder: &Folder, name: &str) -> f64 {
    f64::from(folder.wav(name).duration()) / 44_100.0
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_an_mp3_with_no_length_in_its_header_is_read_to_its_end() {
    // The first frames' bit rate is far over the mean in one file, and far under it in the other.
    each(["adelay=4s:all=1", "apad=pad_dur=4"], |filter| {
        let folder = with_a_tone();
        encoded(
            &folder,
            "a.mp3",
            &format!("-af {filter} -q:a 2 -write_xing 0"),
        );
        assert_eq!(folder.ok("limit -q a.mp3 out.wav --format f32").stderr, "");
        assert!((6.0..6.1).contains(&seconds(&folder, "out.wav")));
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_joined_mp3s_are_read_past_the_first_headers_length() {
    let folder = with_a_tone();
    folder.write("joined.mp3", encoded(&folder, "one.mp3", "").repeat(2));
    folder
        .run("limit -q joined.mp3 out.wav --format f32")
        .exits(0, &["recovered the audio that follows"]);
    assert!((4.0..4.1).contains(&seconds(&folder, "out.wav")));
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_each_format_reads_as_ffmpeg_reads_it_at_every_channel_count() {
    let layouts = [
        (1, "mono"),
        (2, "stereo"),
        (3, "3.0"),
        (6, "5.1"),
        (8, "7.1"),
        (8, "7.1(wide)"),
    ];
    each(layouts, |(channels, layout)| {
        let (folder, frames) = (Folder::new(), 24_001);
        // Each channel has a tone of its own, low enough for the subwoofer's.
        let tones: Vec<String> = (0..channels)
            .map(|at| format!("0.3*sin({}*t)", 250 + 50 * at))
            .collect();
        let source = format!(
            "aevalsrc={}:c={layout}:s=48000,atrim=end_sample={frames}",
            tones.join("|")
        );
        ffmpeg(&folder, &format!("-f lavfi -i {source} in.wav"));
        // ALAC has only the wide layout of eight channels, and Vorbis and Opus only the other.
        let holds_them = |(name, _): &(&str, &str)| match channels {
            ..=2 => true,
            8 if name.contains("alac") != layout.contains("wide") => false,
            _ => *name != "a.mp3",
        };
        each(FORMS.into_iter().filter(holds_them), |(name, options)| {
            let bytes = encoded(&folder, name, options);
            if channels > 2 && name.contains("aac") {
                let refused = folder.run(&format!("limit {name} out.wav"));
                refused.exits(2, &["AAC with more than two channels", "ffmpeg -i"]);
                return;
            }
            let read = cleanly_read(&folder, &bytes);
            let wanted: Vec<f32> =
                bytemuck::pod_collect_to_vec(&ffmpeg(&folder, &format!("-i {name} -f f32le -")));
            // ADTS cannot say what is delay and padding.
            assert_eq!(
                read.len(),
                if name == "a.aac" {
                    wanted.len()
                } else {
                    frames * channels
                }
            );
            let error = rms(read.iter().zip(&wanted).map(|(read, wanted)| read - wanted));
            // AAC fills some bands with noise of the decoder's own.
            assert!(
                error < if name.contains("aac") { 1e-3 } else { 1e-4 },
                "{error}"
            );
        });
    });
}

fn ape_tag(with_header: bool) -> Vec<u8> {
    let item = b"\x05\0\0\0\0\0\0\0Title\0Music";
    let block = |is_header: bool| {
        let flags = u32::from(with_header) << 31 | u32::from(is_header) << 29;
        let fields = [2000, item.len() as u32 + 32, 1, flags, 0, 0].map(u32::to_le_bytes);
        [b"APETAGEX", fields.as_flattened()].concat()
    };
    [
        &block(true)[..32 * usize::from(with_header)],
        item,
        &block(false),
    ]
    .concat()
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_no_tag_changes_a_sample() {
    let folder = with_a_tone();
    let id3v1 = [&b"TAGTitle"[..], &[0; 119], &[0xFF]].concat();
    let id3v2 = |flags: u8| [&b"ID3\x04\0"[..], &[flags, 0, 0, 0, 20], &[0x55; 20]].concat();
    let lyrics = b"LYRICSBEGININD0000210000021LYRICS200".to_vec();
    let extended = [&b"TAG+"[..], &[b'x'; 223]].concat();
    let with_footer = [id3v2(0x10), b"3DI\x04\0\x10\0\0\0\x14".to_vec()].concat();
    let around = [
        (vec![], id3v1.clone()),
        (id3v2(0), ape_tag(false)),
        (
            ape_tag(true),
            [ape_tag(true), lyrics, id3v1.clone()].concat(),
        ),
        (with_footer.clone(), [with_footer, extended, id3v1].concat()),
        (vec![], id3v2(0)),
    ];
    let mut files = Vec::from(FORMS.map(|(name, options)| (name, encoded(&folder, name, options))));
    files.push(("WAV", folder.read("in.wav")));
    files.extend(
        ["wav", "flac", "caf"]
            .map(|piped| (piped, ffmpeg(&folder, &format!("-i in.wav -f {piped} -")))),
    );
    each(0..files.len(), |at| {
        let (name, bytes) = &files[at];
        let clean = cleanly_read(&folder, bytes);
        for (before, after) in &around {
            assert!(
                cleanly_read(&folder, &[&before[..], bytes, after].concat()) == clean,
                "{name}"
            );
        }
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_each_format_says_when_it_is_cut_short() {
    let folder = with_a_tone();
    let fragmented = ("parts.m4a", "-movflags empty_moov -frag_duration 300000");
    each(FORMS.into_iter().chain([fragmented]), |(name, options)| {
        let bytes = encoded(&folder, name, options);
        folder.write("cut", &bytes[..bytes.len() * 9 / 10]);
        // These two have their index at the end.
        let code = if ["opus.mp4", "alac.caf"].contains(&name) {
            2
        } else {
            0
        };
        folder
            .run("limit -q cut out.wav")
            .exits(code, &["cut short"]);
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_damage_is_reported_where_no_length_is_declared() {
    let folder = with_a_tone();
    each(["flac", "mp3", "adts"], |format| {
        let bytes = ffmpeg(&folder, &format!("-i in.wav -f {format} -"));
        // This passes FLAC's padding, and stays in the first frames.
        let early = if format == "flac" { 8400 } else { 900 };
        let (middle, end) = (bytes.len() * 2 / 3, bytes.len());
        let holes = [
            (early..early + 600, 0x11),
            (middle..middle + 1500, 0x11),
            (middle..end, 0),
        ];
        each(holes, |(hole, filling)| {
            let mut bytes = bytes.clone();
            bytes[hole].fill(filling);
            assert_is_damaged(&folder, &bytes);
        });
    });
}

#[track_caller]
fn assert_is_damaged(folder: &Folder, bytes: &[u8]) {
    folder.write("damaged.wav", bytes);
    folder
        .run("limit -q damaged.wav out.wav")
        .exits(0, &["or damaged: recovered"]);
}

fn places_of(mark: &[u8; 4], bytes: &[u8]) -> Vec<usize> {
    (0..bytes.len())
        .filter(|&at| bytes[at..].starts_with(mark))
        .collect()
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_a_bad_or_missing_ogg_page_is_reported() {
    let folder = with_a_tone();
    each(["a.ogg", "a.opus"], |name| {
        let mut bytes = encoded(&folder, name, "-page_duration 200000");
        let pages = places_of(b"OggS", &bytes);
        let late = pages[pages.len() - 3]..pages[pages.len() - 2];
        assert_is_damaged(
            &folder,
            &[&bytes[..late.start], &bytes[late.end..]].concat(),
        );
        bytes[late.end - 1] ^= 1;
        assert_is_damaged(&folder, &bytes);
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_a_lost_fragment_or_a_second_file_is_reported() {
    let folder = with_a_tone();
    let bytes = encoded(
        &folder,
        "a.m4a",
        "-movflags empty_moov -frag_duration 300000",
    );
    let [index, audio] = [b"moof", b"mdat"].map(|name| places_of(name, &bytes)[2] - 4);
    let overwritten = |with: &[u8]| [&bytes[..index], with, &bytes[index + with.len()..]].concat();
    assert_is_damaged(&folder, &overwritten(&[0; 64]));
    assert_is_damaged(
        &folder,
        &overwritten(&[&bytes[index..][..4], b"free"].concat()),
    );
    assert_is_damaged(&folder, &bytes[..index + 3]);
    assert_is_damaged(&folder, &bytes[..audio]);
    for name in ["a.flac", "a.m4a"] {
        assert_is_damaged(&folder, &encoded(&folder, name, "").repeat(2));
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_an_ogg_that_starts_after_time_zero_is_whole() {
    let folder = with_a_tone();
    each(["a.ogg", "a.opus"], |name| {
        let plain = cleanly_read(&folder, &encoded(&folder, name, "")).len();
        // Later than the longest file that is taken.
        let late = encoded(&folder, name, "-output_ts_offset 100000");
        assert_eq!(cleanly_read(&folder, &late).len(), plain);
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_an_mp3_may_start_well_after_its_tag() {
    let folder = with_a_tone();
    let frames = encoded(&folder, "a.mp3", "-id3v2_version 0 -write_xing 0");
    let tag = b"ID3\x03\0\0\0\0\0\0";
    let padded = [&tag[..], &[0; 9000], &frames].concat();
    assert!(cleanly_read(&folder, &padded) == cleanly_read(&folder, &frames));
    assert_is_damaged(&folder, &[&tag[..], &frames[100..]].concat());
}

#[test]
fn the_tag_of_a_wav_that_is_cut_short_is_not_audio() {
    let folder = with_a_tone();
    let whole = folder.read("in.wav");
    let cut = &whole[..whole.len() - 8 * 1000];
    folder.write("cut.wav", [cut, b"TAG", &[b' '; 125]].concat());
    folder
        .run("limit -q cut.wav out.wav")
        .exits(0, &["recovered 87201 of 88201"]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_apples_gapless_tag_trims_aac() {
    let folder = with_a_tone();
    let mut bytes = encoded(&folder, "a.m4a", "-use_editlist 0");
    let boxed =
        |name: &[u8], body: &[u8]| [&(8 + body.len() as u32).to_be_bytes(), name, body].concat();
    let text = format!(
        "\0\0\0\x01\0\0\0\0 00000000 {:08X} 00000000 {:016X}",
        1024, 88_000
    );
    let item = [
        boxed(b"name", b"\0\0\0\0iTunSMPB"),
        boxed(b"data", text.as_bytes()),
    ]
    .concat();
    let item = boxed(
        b"----",
        &[boxed(b"mean", b"\0\0\0\0com.apple.iTunes"), item].concat(),
    );
    // These boxes all end where the file does.
    for name in [b"moov", b"udta", b"meta", b"ilst"] {
        let at = bytes.windows(4).rposition(|window| window == name).unwrap() - 4;
        let size = (bytes.len() + item.len() - at) as u32;
        bytes[at..][..4].copy_from_slice(&size.to_be_bytes());
    }
    let (read, clean) = (
        cleanly_read(&folder, &[bytes, item].concat()),
        folder.floats("in.wav"),
    );
    assert_eq!(read.len(), 2 * 88_000);
    assert!(rms(read.iter().zip(&clean).map(|(read, clean)| read - clean)) < 0.02);
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_a_refusal_names_the_format_and_a_command_that_works() {
    let folder = with_a_tone();
    let rows = [
        ("a.webm", "", "WebM"),
        ("a.wma", "", "WMA"),
        ("a.wv", "", "WavPack"),
        ("a.wav", "-c:a adpcm_ms", "ADPCM"),
        ("a.mp4", "-c:a ac3", "AC-3"),
        ("a.mp4", "-c:a libmp3lame", "MP3 inside"),
    ];
    each(rows, |(name, options, format)| {
        folder.write("live:my song's file", encoded(&folder, name, options));
        let refused = folder
            .run("limit \"live:my song's file\" out.wav")
            .exits(2, &[format]);
        ffmpeg(&folder, refused.stderr.split_once(": ffmpeg ").unwrap().1);
        folder.ok("limit -q converted.wav out.wav");
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_an_ogg_cut_by_stream_copy_keeps_its_end() {
    let folder = Folder::new();
    let cuts = [(0.7, 1.0), (1.3, 2.0), (0.2, 0.3), (2.5, 1.4)];
    each(
        ["libopus", "libvorbis"]
            .map(|codec| cuts.map(|cut| (codec, cut)))
            .as_flattened(),
        |&(codec, (start, length))| {
            // The tone is the last tenth of a second of what is cut out.
            let is_tone =
                |frame| (start + length - 0.1..start + length).contains(&(frame as f64 / 48_000.0));
            folder.shaped_tone(
                "in.wav",
                |frame| f32::from(is_tone(frame)),
                192_000,
                48_000,
                2,
            );
            encoded(&folder, "whole.ogg", &format!("-c:a {codec}"));
            ffmpeg(
                &folder,
                &format!("-ss {start} -i whole.ogg -t {length} -c copy cut.ogg"),
            );
            folder.ok(&format!("limit -q cut.ogg out.wav {UNCHANGED}"));
            let energy = |name| {
                folder
                    .floats(name)
                    .iter()
                    .map(|sample| sample * sample)
                    .sum::<f32>()
            };
            assert!(energy("out.wav") > 0.8 * energy("in.wav"));
        },
    );
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_the_speaker_layout_is_kept() {
    let folder = with_a_tone();
    let rows = [
        ("a.wav", "", "2.1 quad 5.0 5.1(side) 7.1"),
        ("a.flac", "", "2.1 3.0 quad 5.1 5.1(side) 7.1"),
        ("a.opus", "-c:a libopus", "3.0 quad 5.1 7.1"),
        ("a.ogg", "-c:a libvorbis", "quad 5.0"),
        ("a.m4a", "-c:a alac", "4.0 5.1"),
        ("a.caf", "", "2.1 quad(side)"),
        ("a.aiff", "", "2.1 3.0"),
    ];
    each(rows, |(name, options, layouts)| {
        for layout in layouts.split(' ') {
            encoded(
                &folder,
                name,
                &format!("-af aformat=channel_layouts={layout} {options}"),
            );
            folder.ok(&format!("limit -q {name} out.wav"));
            let said =
                String::from_utf8(ffmpeg(&folder, "-i out.wav -t 0.01 -f framehash -")).unwrap();
            assert!(
                said.contains(&format!("#channel_layout_name 0: {layout}\n")),
                "{layout}: {said}"
            );
        }
    });
}

#[test]
fn mono_that_its_writer_calls_left_stays_mono() {
    let folder = Folder::new();
    folder.shaped_tone("in.wav", |_| 0.5, 1000, 48_000, 1);
    assert_eq!(folder.read("in.wav")[40], 1);
    folder.ok("limit -q in.wav out.wav");
    assert_eq!(&folder.read("out.wav")[36..40], b"data");
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_the_name_of_another_format_is_refused_with_a_pipe_that_works() {
    let folder = with_a_tone();
    folder.ok("limit -q in.wav limited.wav");
    let extensions = "opus M4A pcm ulaw alaw f32 aac ac3 aiff alac au caf dts flac g722 gsm mka mp2 mp3 ogg snd spx 3gp vorbis w64 weba webm wma wv";
    each(Vec::from_iter(extensions.split(' ')), |extension| {
        let name = format!("live: it's.{extension}");
        let refused = folder
            .run(&format!("limit in.wav \"{name}\""))
            .exits(2, &["always a WAV"]);
        assert!(!folder.path(&name).exists());
        let pipe = refused.stderr.split_once("and add: ").unwrap().1.trim();
        let line = format!(
            "{} limit -q in.wav - {pipe}",
            env!("CARGO_BIN_EXE_engine-build")
        );
        Ran::of(
            Command::new("sh")
                .args(["-c", &line])
                .current_dir(folder.path("")),
        )
        .exits(0, &[]);
        let written = folder.read(&name);
        assert!(
            written.len() > 1000 && !written.starts_with(b"RIFF"),
            "{name}"
        );
    });
}

#[test]
#[ignore = "needs ffmpeg"]
fn with_ffmpeg_audio_with_no_header_is_refused_with_a_command_that_works() {
    let folder = with_a_tone();
    for (name, format) in [
        ("a.ulaw", "mulaw -ar 8000"),
        ("a.alaw", "alaw -ar 8000"),
        ("a.pcm", "s16le -ar 24000"),
    ] {
        // Silence in mu-law starts as an MP3 does.
        ffmpeg(
            &folder,
            &format!("-i in.wav -af adelay=100:all=1 -ac 1 -f {format} {name}"),
        );
        let refused = folder
            .run(&format!("limit {name} out.wav"))
            .exits(2, &["no header"]);
        ffmpeg(&folder, refused.stderr.split_once(": ffmpeg ").unwrap().1);
        folder.ok("limit -q converted.wav out.wav --format f32");
        assert!(rms(folder.floats("out.wav").into_iter()) > 0.05);
    }
}
