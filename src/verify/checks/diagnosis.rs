//! Turns a failed comparison into something to act on.

use super::differences::Differences;
use super::exactness::Tally;
use super::expectation::Expectation;
use crate::report::{Check, Part, Test};
use crate::verify::cases::suite::Route;
use crate::verify::evidence::store::Emitted;
use anyhow::Result;

/// From this frame on, float32 cannot hold a position and a half.
const INEXACT_FRAME: u64 = 1 << 23;

/// A tally's checks, with the samples behind each failure. `cause` is said of inexact ones.
pub fn explained(tally: &Tally, cause: Option<&str>) -> Vec<Check> {
    let explain = |(mut check, differences): (Check, Option<&Differences>)| {
        if let Some(differences) = differences.filter(|_| check.failed()) {
            let probed =
                cause.filter(|_| check.id.is(Test::ExactHost) || check.id.is(Test::ExactReference));
            let causes: Vec<&str> = probed
                .into_iter()
                .chain(likely_cause(tally, &check, differences))
                .collect();
            check.detail = (!causes.is_empty()).then(|| causes.join("; "));
            check.mismatch = differences.mismatch();
        }
        check
    };
    tally.checks().into_iter().map(explain).collect()
}

/// What the pattern of the differences shows.
fn likely_cause(tally: &Tally, check: &Check, differences: &Differences) -> Option<&'static str> {
    let (first, (_, excerpt)) = (differences.first.as_ref()?, differences.worst.as_ref()?);
    let mut pairs = excerpt.actual.iter().zip(&excerpt.expected);
    let is_truncated = differences.largest <= 1.0
        && pairs.all(|(actual, expected)| actual.abs() <= expected.abs());
    Some(match check.id.test {
        _ if tally.route == Route::Tail
            && (INEXACT_FRAME..INEXACT_FRAME + (1 << 16)).contains(&first.frame) =>
        {
            "the output is right up to frame 2^23 and drifts from there, as it does when a Resize computes its positions in float32; interpolate the gain with a constant ramp"
        }
        _ if is_truncated => {
            "the samples that differ are one step too near zero, so the tail truncates where it should round"
        }
        _ if differences.largest <= 1.0 => {
            "no sample is more than one step off, which points to the rounding and not to the gain"
        }
        Test::Ceiling => {
            "the limiter lets peaks through, or has a higher ceiling than it is held to"
        }
        Test::Transparent => {
            "the tail changes audio that needs no limiting, as a lower ceiling or a wrong scale would"
        }
        _ if tally.route == Route::Tail => {
            "the signal went straight into the tail, so the limiter's gain or the scale after it is wrong, and not the rest of the decoder"
        }
        _ => return None,
    })
}

/// What a failed call shows when it is run again on a probe.
pub fn of_probe(expectation: Expectation, call: Result<Emitted>) -> String {
    let tally =
        call.and_then(|call| Tally::new(Route::Codec, None, expectation).with_calls(&[call]));
    const PROBE: &str = "a probe that emits PCM and raw audio from one trunk";
    match tally.map(|tally| tally.is_exact()) {
        Ok(true) => format!("the two trunks differ: the PCM is right in {PROBE}"),
        Ok(false) => format!("the limiter or quantiser is wrong: it differs even in {PROBE}"),
        Err(error) => format!("a probe could not tell the cause: {error:#}"),
    }
}

/// A wrong state spoils a flushed signal, and a wrong gain spoils everything that is compared.
pub fn mark_consequences(checks: &mut [Check]) {
    let causes = [
        (Test::State, Part::Tail),
        (Test::ExactReference, Part::Tail),
        (Test::ExactHost, Part::Tail),
        (Test::ExactReference, Part::Codec),
        (Test::ExactHost, Part::Codec),
    ];
    let failed = |&(test, part)| {
        checks
            .iter()
            .find(|check| check.failed() && check.id.is(test) && check.id.part == Some(part))
    };
    let Some(cause) = causes.iter().find_map(failed).map(|check| check.id.clone()) else {
        return;
    };
    for check in checks
        .iter_mut()
        .filter(|check| check.failed() && *check.id != *cause)
    {
        use Test::*;
        let follows = matches!(
            check.id.test,
            ExactHost
                | NearHost
                | ExactReference
                | Ceiling
                | TruePeak
                | Transparent
                | CeilingInput
                | RoundingGain
                | Chunking
        );
        check.follows_from = follows.then(|| cause.clone());
        if check.id.test == Test::Chunking && !cause.is(Test::State) {
            check.detail = None;
        }
    }
}
