//! The time of a step for several streams, and how long a stream's first audio takes.

use crate::artifacts::{Kind, Member};
use crate::codec::{Chunking, Latent, Models, Scheduler, Sequence, StreamState};
use anyhow::Result;
use serde::Serialize;
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Streams {
    pub chunk: usize,
    pub count: usize,
}

/// Each time is from input on the host to audio on the host.
#[derive(Serialize)]
pub struct StreamTiming {
    pub model: String,
    /// False where each chunk recomputes its context, or the decoder has state of its own.
    pub has_step_graph: bool,
    pub chunk: usize,
    pub streams: usize,
    /// Of one chunk for every stream.
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The work on one new stream until its first audio, and the latents that it has had by then.
    pub first_audio_ms: f64,
    pub first_audio_latents: usize,
    /// How many could be served at the median's pace.
    pub streams_in_real_time: f64,
}

/// Returns the milliseconds, and whether any audio came.
fn push(
    decoder: &mut Scheduler,
    streams: &mut [StreamState],
    chunk: &Latent,
) -> Result<(f64, bool)> {
    let (chunks, mut has_audio) = (vec![chunk as &dyn Sequence; streams.len()], false);
    let (mut streams, mut samples, started) = (Vec::from_iter(streams), Vec::new(), Instant::now());
    let outcomes = decoder.push(&mut streams, &chunks, |_, piece| {
        has_audio |= !piece.keep.is_empty();
        samples.clear();
        piece.append(&mut samples, 1.0)
    });
    outcomes?.into_iter().collect::<Result<()>>()?;
    Ok((1000.0 * started.elapsed().as_secs_f64(), has_audio))
}

impl Streams {
    pub fn time(self, models: &Models, [warmup, runs]: [u32; 2]) -> Result<StreamTiming> {
        let member = models.steps_of(Member::Limited).unwrap_or(Member::Limited);
        let mut decoder = models.scheduler(member, Chunking::Chunks(self.chunk))?;
        let chunk = decoder.random_latent(decoder.session.signal_width()?, self.chunk, 0)?;
        let (spec, geometry) = (&models.spec, decoder.geometry(None)?);
        decoder.latency()?;
        decoder.warm_up()?;

        let (mut first_audio, mut pushes) = (Vec::new(), 0);
        for _ in 0..=runs.min(8) {
            let (stream, mut spent, mut has_audio) = (&mut [StreamState::default()], 0.0, false);
            pushes = 0;
            while !has_audio {
                let (time, came) = push(&mut decoder, stream, &chunk)?;
                (spent, has_audio, pushes) = (spent + time, came, pushes + 1);
            }
            first_audio.push(spent);
        }
        // A window reaches its full width only after its past, and a step needs a whole period.
        let reach = spec.codec.context(Kind::Dec).and_then(|it| it.reach());
        let settling = pushes
            + reach
                .filter(|_| !member.is_steps())
                .map_or(0, |it| it.past.div_ceil(self.chunk));
        let mut streams = Vec::from_iter((0..self.count).map(|_| StreamState::default()));
        let (mut times, mut calls) = (Vec::new(), 0);
        while times.len() < runs as usize {
            let (time, has_audio) = push(&mut decoder, &mut streams, &chunk)?;
            calls += 1;
            times.extend((has_audio && calls > settling + warmup as usize).then_some(time));
        }
        for times in [&mut times, &mut first_audio] {
            times.sort_by(f64::total_cmp);
        }
        let period = decoder
            .session
            .steps
            .as_ref()
            .map_or(geometry.period(), |it| it.period);
        let frames = geometry.hop.frames_in(self.chunk.max(period));
        let (p50_ms, audio_ms) = (
            percentile(&times, 50),
            1000.0 * frames as f64 / f64::from(spec.params().sample_rate()),
        );
        Ok(StreamTiming {
            model: models.name.clone(),
            has_step_graph: decoder.session.steps.is_some(),
            chunk: self.chunk,
            streams: self.count,
            p50_ms,
            p99_ms: percentile(&times, 99),
            first_audio_ms: percentile(&first_audio, 50),
            first_audio_latents: pushes * self.chunk,
            streams_in_real_time: self.count as f64 * audio_ms / p50_ms,
        })
    }
}

/// By nearest rank.
pub(super) fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
