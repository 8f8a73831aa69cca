//! Timing a model.

use super::error::{Classify, Error};
use super::findings::findings;
use super::options::define::{job, options};
use super::options::rules::{self, within};
use crate::artifacts::MOST_LATENTS;
use crate::backend::Runtime;
use crate::given::Given;
use crate::measure::bench::{self, Request};
use crate::measure::streams::Streams;
use std::path::Path;

const USUAL_RUNS: u32 = 20;
const USUAL_WARMUP: u32 = 3;
const MOST_STREAMS: u32 = 4096;

/// Measures latency, real-time factor and scratch memory.
#[derive(Clone, Debug, Default)]
pub struct Bench {
    latents: Vec<u32>,
    profile: Option<usize>,
    runs: Option<u32>,
    warmup: Option<u32>,
    lists_kernels: bool,
    chunk: Option<u32>,
    streams: Option<u32>,
    pub(super) runtime: Runtime,
    given: Given,
}

job!(Bench);

options! { it:
OWN {
    /// The lengths to time [default: 1,32,256 on the CPU; 1,32,256,1292,4096 on a GPU].
    "--latents L" (number().listed()) for [Bench]
    fn latents(length: u32) { it.latents.push(within(length, 1..=MOST_LATENTS as u32)?) }

    /// Time only this optimization profile.
    "--profile N" (number()) for [Bench]
    fn only_profile(number: usize) { it.profile = Some(number) }

    /// Timed calls per length [default: 20].
    "--runs N" (number().or(&["iterations"])) for [Bench]
    fn runs(calls: u32) { it.runs = Some(within(calls, 1..=1_000_000)?) }

    /// Untimed calls before the timed ones; on a GPU the first sets the shape up [default: 3].
    "--warmup N" (number()) for [Bench]
    fn warmup(calls: u32) { it.warmup = Some(calls) }

    /// Time streams that get N latents at a time, in place of whole signals.
    "--chunk N" (number()) for [Bench]
    fn chunk(latents: u32) { it.chunk = Some(within(latents, 1..=MOST_LATENTS as u32)?) }

    /// So many streams get a chunk together [default: 1].
    "--streams M" (number()) for [Bench]
    fn streams(count: u32) { it.streams = Some(within(count, 1..=MOST_STREAMS)?) }

    /// On a GPU, list the ten costliest kernels of each timing too.
    "--kernels" (switch()) for [Bench]
    fn kernels(on: bool) { it.lists_kernels = on }
}
}

findings! {
    /// What a [`Bench`] measured.
    Timings(bench::Timings)
}

impl Bench {
    /// At the usual lengths, in every profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Times a graph, a plan, or the limited decoders and the encoders of an output folder.
    pub fn run(&self, model: impl AsRef<Path>) -> Result<Timings, Error> {
        self.check().or_else_is(Error::Input)?;
        let request = Request {
            latents: &self.latents,
            profile: self.profile,
            runs: self.timed_calls(),
            warmup: self.warmup.unwrap_or(USUAL_WARMUP),
            lists_kernels: self.lists_kernels,
            streams: self.chunk.map(|chunk| Streams {
                chunk: chunk as usize,
                count: self.streams.unwrap_or(1) as usize,
            }),
        };
        request
            .run(model.as_ref(), &self.runtime)
            .map(Timings)
            .or_else_is(Error::Run)
    }

    pub(crate) fn timed_calls(&self) -> u32 {
        self.runs.unwrap_or(USUAL_RUNS)
    }

    fn check(&self) -> anyhow::Result<()> {
        self.given.check_values()?;
        self.given.require(&["--streams"], &["--chunk"])?;
        (self.given).refuse_beside("--chunk", &["--latents", "--profile", "--kernels"])?;
        rules::check_running(&self.given, &self.runtime)?;
        rules::check_backend(&self.given, &self.runtime, &["--kernels"])
    }
}
