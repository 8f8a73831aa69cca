//! The limited decoder's PCM against what the limiter should make of its twin's audio.

use super::differences::each_signal;
use super::exactness::Tally;
use super::expectation::Expectation;
use super::quantiser::Errors;
use crate::audio::power_to_decibels;
use crate::report::{Check, Part, Test};
use crate::time::Hop;
use crate::verify::cases::call::{Call, Case};
use crate::verify::cases::suite::Route;
use crate::verify::evidence::limited::OwnNoise;
use crate::verify::evidence::raw::{RawAudio, Recorded};
use crate::verify::evidence::store::Emitted;
use crate::verify::evidence::tail::Quantised;
use anyhow::Result;

pub struct Compared<'r> {
    /// One for each profile.
    pub tallies: Vec<Tally>,
    pub first_inexact: Option<&'r Call>,
    pub errors: Errors,
}

/// `calls` are those of `raw`, and `forms` is the tail without its Round and with it.
pub fn compare<'r>(
    (expectation, hop): (Expectation, Option<Hop>),
    raw: &'r RawAudio,
    calls: &[Emitted],
    forms: Option<&[Quantised; 2]>,
    counts_in_figures: impl Fn(&Case) -> bool,
) -> Result<Compared<'r>> {
    let (mut tallies, mut first_inexact, mut errors) = (Vec::new(), None, Errors::new(expectation));
    for profile in raw.profiles() {
        let mut tally = Tally::new(Route::Codec, profile, expectation);
        let all = raw.calls.iter().zip(calls).enumerate();
        for (at, (recorded, call)) in all.filter(|(_, (it, _))| it.call.profile == profile) {
            let counts = recorded.is_heard && counts_in_figures(&recorded.call.case);
            each_signal(call, |entry, signal| {
                let Some(exact) = tally.add(signal).filter(|_| counts) else {
                    return Ok(());
                };
                let forms = forms.into_iter().flatten();
                errors.add(
                    signal,
                    exact,
                    forms.filter_map(|form| form.signals.get(&at)?.get(entry)),
                )
            })?;
            join_windows(&mut tally, recorded, call, hop)?;
            first_inexact = first_inexact.or((!tally.is_exact()).then_some(&recorded.call));
        }
        tallies.push(tally);
    }
    Ok(Compared {
        tallies,
        first_inexact,
        errors,
    })
}

/// Has the true peak measured across the seam before this window.
fn join_windows(
    tally: &mut Tally,
    recorded: &Recorded,
    call: &Emitted,
    hop: Option<Hop>,
) -> Result<()> {
    let (window, true_peaks) = (&recorded.call.window, tally.true_peaks.as_mut());
    if let Some(true_peaks) = true_peaks.filter(|_| recorded.is_heard && window.span != window.keep)
    {
        let hop = hop.unwrap_or(Hop::whole(
            (call.frames + window.span.len() / 2) / window.span.len(),
        ));
        let (kept, pcm) = (window.kept(hop), call.pcm.read()?);
        let kept = kept.start * call.channels..kept.end * call.channels;
        let kept = &pcm[kept.start.min(pcm.len())..kept.end.min(pcm.len())];
        true_peaks.join(&call.case, call.channels, kept, window.keep.start == 0);
    }
    Ok(())
}

/// The twins that make noise, as they are shipped.
pub fn with_own_noise(expectation: &Expectation, found: &OwnNoise) -> Result<[Check; 3]> {
    let (raw, pcm, [_, frames, channels]) =
        (found.repeatable.read()?, found.limited.read()?, found.shape);
    let signals = raw.chunks(frames * channels);
    let expected = Vec::from_iter(signals.flat_map(|it| expectation.of(it, channels).host));
    let power = |samples: &[f32]| {
        let squares = samples.iter().map(|&sample| f64::from(sample).powi(2));
        squares.sum::<f64>().max(f64::MIN_POSITIVE)
    };
    let level = |part, found: &[f32], wanted: &[f32]| {
        let apart_db = power_to_decibels(power(found) / power(wanted)).abs();
        Test::Level.of(part, None).measured(apart_db)
    };
    let peak = pcm.iter().fold(0f32, |peak, sample| peak.max(sample.abs()));
    let ceiling = Test::Ceiling.of(Part::Limited, None);
    Ok([
        level(Part::Limited, &pcm, &expected),
        ceiling.within(peak.into(), expectation.pcm_ceiling().into()),
        level(Part::Noclip, &found.noclip.read()?, &raw),
    ])
}
