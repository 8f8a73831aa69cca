//! A streaming limiter, fed uneven chunks, must emit what one call on the joined signal does.

use super::differences::{Differences, Observed};
use super::exactness::Tally;
use super::expectation::Expectation;
use crate::limiter::state;
use crate::passes::limiter;
use crate::report::{Check, Id, Part, Test};
use crate::verify::cases::suite::Route;
use crate::verify::evidence::limited::Limited;
use crate::verify::evidence::noclip::Noclip;
use crate::verify::evidence::tail::TailCalls;
use crate::verify::evidence::tail_stream::FedStream;

pub fn of_codec(expectation: Expectation, noclip: &Noclip, limited: &Limited) -> Vec<Check> {
    let both = noclip.streams.iter().zip(&limited.streams);
    let checks = both.map(|((profile, raw), emitted)| {
        let id = Test::Chunking.of(Part::Limited, *profile);
        match raw {
            Ok(raw) => check(expectation, id, raw.channels, &raw.audio, emitted),
            Err(reason) => id.skipped(format!("{reason:#}")),
        }
    });
    checks.collect()
}

/// Gives `tail.chunking` and `tail.state`, if the tail has streamed.
pub fn of_tail(expectation: Expectation, tail: &TailCalls) -> Option<[Check; 2]> {
    let id = |test: Test| test.of(Part::Tail, tail.profile);
    let joined = |it: &FedStream| {
        if it.starts_exactly {
            return from_the_start(expectation, id(Test::Chunking), it);
        }
        check(
            expectation,
            id(Test::Chunking),
            it.channels,
            &it.raw,
            &it.emitted,
        )
    };
    let failed_first = tail
        .streams
        .iter()
        .map(joined)
        .min_by_key(|check| !check.failed())?;
    let wrong_states = tail.streams.iter().flat_map(|stream| {
        let specified = |fed: usize| {
            state::after(
                &expectation.params,
                &stream.fed[..fed],
                stream.channels,
                stream.starts_exactly,
            )
        };
        stream
            .states
            .iter()
            .filter(move |(fed, state)| *state != specified(*fed))
    });
    Some([failed_first, id(Test::State).count(wrong_states.count())])
}

/// Such a stream is held to the limiter of one call, on its signal with silence after it.
fn from_the_start(mut expectation: Expectation, id: Id, stream: &FedStream) -> Check {
    let silence = vec![0.0; expectation.params.latency() * stream.channels];
    let [raw, emitted] = [
        &stream.raw[..],
        stream.emitted.get(silence.len()..).unwrap_or_default(),
    ];
    let [raw, emitted] = [raw, emitted].map(|audio| [audio, &silence].concat());
    expectation.params.streaming = false;
    check(expectation, id, stream.channels, &raw, &emitted)
}

/// `emitted` is every chunk's output and what flushing gave, so it starts with the delay.
fn check(expectation: Expectation, id: Id, channels: usize, raw: &[f32], emitted: &[f32]) -> Check {
    let delayed = [&vec![0.0; expectation.params.latency() * channels], raw].concat();
    if delayed.len() != emitted.len() {
        return id
            .count(delayed.len().abs_diff(emitted.len()))
            .on_failure(|| "the calls do not give as many frames as they took".into());
    }
    let mut tally = Tally::new(Route::Tail, None, expectation);
    let observed = Observed {
        case: "derived/chunks",
        first_frame: 0,
        channels,
        raw: &delayed,
        pcm: emitted,
    };
    if tally.add(&observed).is_none() {
        return id.skipped("there was no finite raw audio to compare");
    }
    let wrong = tally.worst_differences();
    let mut check = id.count(wrong.map_or(0, |wrong| wrong.count as usize)).on_failure(|| {
        format!(
            "the chunks, joined, are not one call's output delayed by {}; {:?} must reach the next call as {:?}",
            expectation.params.delay(),
            limiter::STATE_OUTPUT,
            limiter::STATE_INPUT
        )
    });
    check.mismatch = wrong.and_then(Differences::mismatch);
    check
}
