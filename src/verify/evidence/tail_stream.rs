//! A streaming tail, fed uneven chunks: one stream by itself, and two that share a batch.

use crate::artifacts::CodecSpec;
use crate::audio::gaussian;
use crate::backend::call::State;
use crate::backend::{Binding, Tensor, Tensors};
use crate::codec::Session;
use crate::limiter::{BLOCK, LimiterParams, state};
use crate::passes::cut::TAIL_INPUT;
use crate::passes::limiter::{STATE_INPUT, STATE_OUTPUT};
use anyhow::{Context, Result};

pub struct FedStream {
    pub channels: usize,
    /// Whether it starts as one call does, and not after silence.
    pub starts_exactly: bool,
    pub raw: Vec<f32>,
    /// What has gone in. After the raw audio it is silence.
    pub fed: Vec<f32>,
    pub emitted: Vec<f32>,
    /// After each chunk: how many samples had gone in, and the limiter's state.
    pub states: Vec<(usize, Vec<f32>)>,
}

struct Feeder<'a> {
    spec: &'a CodecSpec,
    session: &'a mut Session,
    profile: Option<usize>,
    channels: usize,
}

/// In frames: whole blocks from one up, then lengths that end at every place in a block, and then
/// more than the state holds.
fn uneven_chunks(params: &LimiterParams) -> Vec<usize> {
    let blocks = [1, 1, 2, 1, 3, 7, 1].map(|blocks| blocks * BLOCK);
    let ragged = (0..BLOCK).map(|step| 1 + step % 3 * BLOCK);
    let long = [5 * params.latency() + 17, BLOCK - 1, 2, params.latency()];
    blocks.into_iter().chain(ragged).chain(long).collect()
}

pub(super) fn gather(
    spec: &CodecSpec,
    session: &mut Session,
    profile: Option<usize>,
    channels: usize,
    [admits_batch, can_start_exactly]: [bool; 2],
) -> Result<Vec<FedStream>> {
    let params = spec.params();
    let mut chunks = uneven_chunks(&params);
    let frames = chunks.iter().sum();
    chunks.push(params.latency());
    let is_state = |input: &Binding| input.name == STATE_INPUT;
    let takes_batch = admits_batch && session.batched_inputs().any(is_state);
    let mut feeder = Feeder {
        spec,
        session,
        profile,
        channels,
    };
    let mut streams = vec![feeder.started(frames, &chunks)?];
    if takes_batch {
        // Each entry is a stream of its own, so these two meet at different places in a block.
        for head_start in [3 * BLOCK + 5, 11 * BLOCK + 40] {
            streams.push(feeder.started(head_start + frames, &[head_start])?);
        }
        for frames in chunks {
            feeder.continue_together(&mut streams[1..], frames)?;
        }
    }
    if can_start_exactly {
        let latency = params.latency();
        let chunks = [
            37,
            BLOCK,
            1,
            latency,
            latency - 2 * BLOCK + 25,
            1,
            1,
            3 * latency,
        ];
        let stream = FedStream::rising(&params, chunks.iter().sum::<usize>() - latency, channels);
        streams.push(feeder.fed(stream, &chunks)?);
    }
    Ok(streams)
}

impl FedStream {
    /// Noise whose level changes with every block, so that the gain never rests.
    fn new(params: &LimiterParams, frames: usize, channels: usize) -> Self {
        let (seed, ceiling) = (frames as u64, params.ceiling.linear().min(1.0));
        let swings = gaussian(frames.div_ceil(BLOCK), seed + 1);
        let level = |at: usize| 0.3 * ceiling * swings[at / channels / BLOCK].exp();
        let noise = gaussian(frames * channels, seed).into_iter().enumerate();
        Self {
            raw: noise.map(|(at, sample)| sample * level(at)).collect(),
            fed: Vec::new(),
            emitted: Vec::new(),
            states: Vec::new(),
            starts_exactly: false,
            channels,
        }
    }

    /// Each of its first blocks is louder than the last, so silence before it would change its gain.
    fn rising(params: &LimiterParams, frames: usize, channels: usize) -> Self {
        let mut stream = Self::new(params, frames, channels);
        let (blocks, ceiling) = (
            stream.raw.chunks_mut(BLOCK * channels),
            params.ceiling.linear().min(1.0),
        );
        for (number, block) in (2u16..).zip(blocks.take(params.reach() + 2)) {
            block
                .iter_mut()
                .for_each(|sample| *sample = sample.signum() * ceiling * f32::from(number));
        }
        Self {
            starts_exactly: true,
            ..stream
        }
    }

    fn next_chunk(&mut self, samples: usize) -> Vec<f32> {
        let sample = |at: usize| self.raw.get(self.fed.len() + at).copied().unwrap_or(0.0);
        let chunk: Vec<f32> = (0..samples).map(sample).collect();
        self.fed.extend(&chunk);
        chunk
    }
}

impl Feeder<'_> {
    /// A new stream of that many frames, after these chunks. The session carries its state.
    fn started(&mut self, frames: usize, chunks: &[usize]) -> Result<FedStream> {
        self.fed(
            FedStream::new(&self.spec.params(), frames, self.channels),
            chunks,
        )
    }

    fn fed(&mut self, stream: FedStream, chunks: &[usize]) -> Result<FedStream> {
        let (params, carried) = (self.spec.params(), &mut State::default());
        let first = state::after(&params, &[], self.channels, stream.starts_exactly);
        let first = Tensor::from_f32(&[1, self.channels, state::length(&params)], first)?;
        let mut streams = [stream];
        for &frames in chunks {
            let mut inputs = self.next_chunks(&mut streams, frames)?;
            inputs.insert(STATE_INPUT.into(), first.clone());
            let pcm = self.session.run_with_state(inputs, self.profile, carried)?;
            let state = self.session.fetch(carried, STATE_INPUT)?;
            self.take(&mut streams, pcm, state)?;
        }
        let [stream] = streams;
        Ok(stream)
    }

    fn continue_together(&mut self, streams: &mut [FedStream], frames: usize) -> Result<()> {
        let shape = [
            streams.len(),
            self.channels,
            state::length(&self.spec.params()),
        ];
        let states = streams
            .iter()
            .flat_map(|stream| stream.states.last())
            .flat_map(|(_, state)| state)
            .copied()
            .collect();
        let mut inputs = self.next_chunks(streams, frames)?;
        inputs.insert(STATE_INPUT.into(), Tensor::from_f32(&shape, states)?);
        let mut outputs = self.session.run(inputs, self.profile)?.into_iter();
        let pcm = outputs.next().context("the tail has no output")?;
        let place = self.session.place_of_output(STATE_OUTPUT);
        let state = place.and_then(|place| outputs.nth(place.checked_sub(1)?));
        self.take(streams, pcm, state)
    }

    fn next_chunks(&self, streams: &mut [FedStream], frames: usize) -> Result<Tensors> {
        let shape = [streams.len(), frames, self.channels];
        let chunks = streams
            .iter_mut()
            .flat_map(|stream| stream.next_chunk(frames * self.channels));
        Ok([(
            TAIL_INPUT.into(),
            Tensor::from_f32(&shape, chunks.collect())?,
        )]
        .into())
    }

    /// Hands each stream its share of a call's outputs.
    fn take(
        &mut self,
        streams: &mut [FedStream],
        pcm: Tensor,
        state: Option<Tensor>,
    ) -> Result<()> {
        let count = streams.len();
        let state = state.with_context(|| format!("the tail does not return {STATE_OUTPUT:?}"))?;
        let (pcm, state) = (
            pcm.into_emitted(self.spec.output().format)?,
            state.into_f32()?,
        );
        for (entry, stream) in streams.iter_mut().enumerate() {
            let share = |all: &[f32]| {
                all[entry * all.len() / count..(entry + 1) * all.len() / count].to_vec()
            };
            stream.emitted.extend(share(&pcm));
            stream.states.push((stream.fed.len(), share(&state)));
        }
        Ok(())
    }
}
