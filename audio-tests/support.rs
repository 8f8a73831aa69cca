use crate::proto::{Graph, ModelProto};
use prost::Message;
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const SAME_L: &str = "fixtures/same-l/dec_fp16.onnx";
pub const SAME_S: &str = "fixtures/same-s/dec_bf16.onnx";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A working folder with `fixtures` and `limiter` linked into it.
pub struct Folder(tempfile::TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, target) in [("fixtures", "audio-tests/fixtures"), ("limiter", "limiter")] {
            std::os::unix::fs::symlink(in_repository(target), folder.path(name)).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// No GPU is visible, so that results are the same on every machine.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_engine-build"));
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.0.path())
            .env("CUDA_VISIBLE_DEVICES", "");
        for name in [
            "GRAFT_NO_ROUND",
            "TENSORRT_ROOT",
            "TENSORRT_INCLUDE",
            "VIRTUAL_ENV",
            "HF_TOKEN",
            "HF_HUB_OFFLINE",
            "HF_HUB_CACHE",
            "HF_TOKEN_PATH",
        ] {
            command.env_remove(name);
        }
        command.env("HF_HOME", self.path("hf"));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0, &[])
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn graph(&self, name: &str) -> Graph {
        ModelProto::decode(&self.read(name)[..])
            .unwrap()
            .graph
            .unwrap()
    }

    pub fn edit(&self, from: &str, to: &str, edit: impl FnOnce(&mut Graph)) {
        let mut model = ModelProto::decode(&self.read(from)[..]).unwrap();
        edit(model.graph.as_mut().unwrap());
        self.write(to, model.encode_to_vec());
    }

    /// A float WAV of a tone that differs between the channels.
    pub fn tone(&self, name: &str, peak: f32, frames: usize, rate: u32, channels: u16) {
        let spec = hound::WavSpec {
            channels,
            sample_rate: rate,
            bits_per_sample: 32,
            sample_format: hound::SampleFormat::Float,
        };
        let mut writer = hound::WavWriter::create(self.path(name), spec).unwrap();
        for at in 0..frames * usize::from(channels) {
            let (frame, channel) = (at / usize::from(channels), at % usize::from(channels));
            writer
                .write_sample(
                    peak * (frame as f32 * 0.0713 + channel as f32).sin()
                        * (frame as f32 * 0.0007).cos(),
                )
                .unwrap();
        }
        writer.finalize().unwrap();
    }

    pub fn floats(&self, name: &str) -> Vec<f32> {
        hound::WavReader::open(self.path(name))
            .unwrap()
            .samples()
            .map(Result::unwrap)
            .collect()
    }

    /// Every file below a folder, relative to it.
    pub fn files(&self, name: &str) -> Vec<String> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.path(name))
            .into_iter()
            .flatten()
            .flatten()
        {
            let child = entry.file_name().into_string().unwrap();
            match entry.file_type().unwrap().is_dir() {
                true => found.extend(
                    self.files(&format!("{name}/{child}"))
                        .into_iter()
                        .map(|file| format!("{child}/{file}")),
                ),
                false => found.push(child),
            }
        }
        found.sort();
        found
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32, words: &[&str]) -> Self {
        let said = format!("{}\n{}", self.stdout, self.stderr);
        assert!(
            self.code == Some(code) && words.iter().all(|word| said.contains(word)),
            "expected exit {code} and {words:?}, got {:?}:\n{said}",
            self.code
        );
        assert!(!said.contains("internal error"), "{said}");
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The names of the plans that the builder was called for.
    pub fn built(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter_map(|line| {
                line.strip_prefix("building ")?
                    .split(' ')
                    .next()?
                    .rsplit('/')
                    .next()
            })
            .collect()
    }
}
