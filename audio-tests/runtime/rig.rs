//! What a scenario runs on, and what it holds the results to.

use super::codecs;
use super::setup::Doubles;
use crate::support::{Folder, largest_difference};
use engine_build::{Audio, BackendChoice, Decoder, Latent, Open, Runtime};
use rand::{RngExt, SeedableRng};
use std::path::PathBuf;
use std::process::Command;

pub struct Rig {
    /// None on the doubles, whose process starts in the codecs' folder.
    folder: Option<Folder>,
    doubles: Option<Doubles>,
    pub runtime: Runtime,
}

impl Rig {
    /// None unless this process runs on them.
    pub fn on_doubles() -> Option<Self> {
        Some(Self {
            folder: None,
            doubles: Some(Doubles::here()?),
            runtime: Runtime::default(),
        })
    }

    /// `GPU_TEST_TENSORRT` stands for `--tensorrt`.
    pub fn on_a_gpu() -> Self {
        let (folder, tensorrt) = (Folder::new(), std::env::var_os("GPU_TEST_TENSORRT"));
        codecs::build(&folder, || {
            let mut program = Command::new(env!("CARGO_BIN_EXE_engine-build"));
            let chosen = tensorrt.iter().map(|chosen| ("TENSORRT_ROOT", chosen));
            program.current_dir(folder.path(".")).envs(chosen);
            program
        });
        Self {
            folder: Some(folder),
            doubles: None,
            runtime: tensorrt.iter().fold(Runtime::default(), Runtime::tensorrt),
        }
    }

    pub fn is_on_doubles(&self) -> bool {
        self.doubles.is_some()
    }

    pub fn doubles(&self) -> &Doubles {
        self.doubles.as_ref().expect("a scenario for the doubles")
    }

    /// How much each of the doubles' numbers rises during `work`.
    pub fn counting<const N: usize>(&self, names: [&str; N], work: impl FnOnce()) -> [i64; N] {
        let before = names.map(|name| self.doubles().get(name));
        work();
        std::array::from_fn(|at| self.doubles().get(names[at]) - before[at])
    }

    /// The blocks of memory that are held. A new decoder frees what graphs have let go of.
    pub fn blocks_at_rest(&self) -> i64 {
        drop(self.decoder("plain"));
        self.doubles().get("blocks")
    }

    /// Sets one of the doubles' switches. A GPU has none.
    pub fn set(&self, name: &str, value: i64) {
        self.doubles.iter().for_each(|it| it.set(name, value));
    }

    pub fn path(&self, codec: &str) -> PathBuf {
        let folder = self.folder.as_ref();
        folder.map_or(codec.into(), |folder| folder.path(codec))
    }

    pub fn open(&self, backend: BackendChoice) -> Open {
        let runtime = self.runtime.clone().backend(backend);
        Open::new().runtime(runtime).samples_per_latent(codecs::HOP)
    }

    pub fn decoder(&self, codec: &str) -> Decoder {
        let open = self.open(BackendChoice::TensorRt);
        open.decoder(self.path(codec)).unwrap()
    }

    pub fn cpu_decoder(&self, codec: &str) -> Decoder {
        let open = self.open(BackendChoice::Cpu);
        open.decoder(self.path(codec)).unwrap()
    }

    /// The doubles compute as the CPU does. A GPU's division may move a sample by one 16-bit step.
    #[track_caller]
    pub fn assert_same(&self, found: &[f32], expected: &[f32]) {
        let allowed = if self.doubles.is_some() { 0.0 } else { 1.01 };
        let steps = largest_difference(found, expected) * 32767.0;
        assert!(steps <= allowed, "{steps} steps apart");
    }
}

/// Loud enough for the limiter to work.
pub fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut random = rand::rngs::ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-2.0..2.0)).collect()
}

pub fn latent(decoder: &Decoder, length: usize, seed: u64) -> Latent {
    let width = decoder.latent_channels().unwrap();
    Latent::new(width, noise(width * length, seed)).unwrap()
}

/// The audio of chunks that are pushed and then flushed.
pub fn streamed(decoder: &mut Decoder, chunks: &[Latent]) -> Result<Vec<f32>, engine_build::Error> {
    let pieces = chunks.iter().map(|chunk| decoder.push(chunk));
    let mut pieces = pieces.collect::<Result<Vec<_>, _>>()?;
    pieces.extend(decoder.flush()?);
    Ok(pieces.iter().flat_map(Audio::samples).copied().collect())
}
