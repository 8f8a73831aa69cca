//! What a streaming limiter keeps between calls, and how a stream ends.
//!
//! For each channel the state is the frames so far modulo `BLOCK`, and then the latest raw audio.
//! A stream that starts with `exact_start` counts up from there until its first frame has left the
//! state. Its limiter then knows where the signal starts, and does not take silence to come before.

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

/// The first value of a state whose stream starts as one call does.
pub fn exact_start(params: &LimiterParams) -> f32 {
    -(history_frames(params) as f32)
}

/// One signal's state, once this interleaved audio has gone in.
pub fn after(
    params: &LimiterParams,
    audio: &[f32],
    channels: usize,
    starts_exactly: bool,
) -> Vec<f32> {
    let (frames, history) = (audio.len() / channels, history_frames(params));
    let count = match starts_exactly && frames < history {
        true => exact_start(params) + frames as f32,
        false => (frames % BLOCK) as f32,
    };
    let of_channel = |channel: usize| {
        let latest = (frames..frames + history).map(move |frame| {
            let frame = frame.checked_sub(history);
            frame.map_or(0.0, |frame| audio[frame * channels + channel])
        });
        [count].into_iter().chain(latest)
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

/// The same for a signal that ends here, as one call ends it.
pub fn finished(params: &LimiterParams, state: &[f32]) -> Vec<f32> {
    let (length, latency) = (length(params), params.latency());
    let (channels, before_the_start) = (state.len() / length, (-state[0] as usize).min(length - 1));
    let history =
        (1 + before_the_start..length).flat_map(|at| state.iter().skip(at).step_by(length));
    let mut audio = vec![0.0; state[0] as usize % BLOCK * channels];
    audio.extend(history);
    let limited = Limiter::new(params, channels).limit(&audio, |sample| sample);
    let mut held = vec![0.0; (latency * channels).saturating_sub(limited.len())];
    held.extend(&limited[limited.len().saturating_sub(latency * channels)..]);
    held
}
