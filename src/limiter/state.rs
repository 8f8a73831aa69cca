//! What a streaming limiter keeps between calls, and how a stream ends.
//!
//! For each channel the state is the frames so far modulo `BLOCK`, and then the latest raw audio.

use super::host::Limiter;
use super::{BLOCK, LimiterParams};

/// Half of these frames have yet to come out, and the other half still shape their gain.
pub fn history_frames(params: &LimiterParams) -> usize {
    2 * params.latency()
}

/// The values for each channel.
pub fn length(params: &LimiterParams) -> usize {
    1 + history_frames(params)
}

/// One signal's state, once this interleaved audio has gone in.
pub fn after(params: &LimiterParams, audio: &[f32], channels: usize) -> Vec<f32> {
    let (frames, history) = (audio.len() / channels, history_frames(params));
    let of_channel = |channel: usize| {
        let latest = (frames..frames + history).map(move |frame| {
            let frame = frame.checked_sub(history);
            frame.map_or(0.0, |frame| audio[frame * channels + channel])
        });
        [(frames % BLOCK) as f32].into_iter().chain(latest)
    };
    (0..channels).flat_map(of_channel).collect()
}

/// Each signal of a batch with what was `flushed` out after it, and without the delay before it.
pub fn undelayed(emitted: &[f32], flushed: &[f32], batch: usize) -> Vec<f32> {
    let held = flushed.len() / batch;
    let signals = emitted
        .chunks(emitted.len() / batch)
        .zip(flushed.chunks(held));
    let joined = signals.flat_map(|(emitted, rest)| emitted.iter().chain(rest).skip(held));
    joined.copied().collect()
}

/// The interleaved frames that silence would flush out of one signal's state.
pub fn flushed(params: &LimiterParams, state: &[f32]) -> Vec<f32> {
    let (length, latency) = (length(params), params.latency());
    let (channels, phase) = (state.len() / length, state[0] as usize % BLOCK);
    let history = (1..length).flat_map(|at| state.iter().skip(at).step_by(length));
    let mut audio = vec![0.0; phase * channels];
    audio.extend(history);
    let held = audio.len() - latency * channels..audio.len();
    audio.resize(held.end + latency * channels, 0.0);
    Limiter::new(params, channels).limit(&audio, |sample| sample)[held].into()
}
