//! How far what `decode`, `push` and `encode` deliver may be from one call.

use crate::artifacts::{CodecSpec, Kind};
use crate::audio::from_decibels;
use crate::remedy::Remedy;
use crate::report::{Check, Id, Part, Test};
use crate::verify::evidence::encoder::Encoding;
use crate::verify::evidence::seams::{DecoderSeams, Gap, NoSeam, OnSignal, Windowed};
use anyhow::Result;
use std::f64::consts::SQRT_2;

/// The error that TF32 or attention may leave in float32, under the signal.
pub(super) const FLOAT32_NOISE_DB: f64 = -60.0;
/// How many times its RMS the worst sample of a noise may be.
pub(super) const CREST: f64 = 8.0;
const TOO_SHORT: &str = "no profile takes a call that is long enough to hold a seam";
const NOT_WINDOWED: &str = "each signal goes in one call, so there is no seam";

/// What rounding may do to two calls of different shapes.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// False for a float32 model of convolutions on the CPU.
    is_noisy: bool,
    interpolated_rate: f64,
}

impl Rounding {
    pub fn of(spec: &CodecSpec, kind: Kind, is_noisy: bool) -> Self {
        let interpolated_rate = spec.reading(kind).map_or(0.0, |it| it.interpolated_rate);
        Self {
            is_noisy,
            interpolated_rate,
        }
    }

    /// As a share of the signal. A Resize's position is off by up to one unit in its last place, and
    /// two unrelated neighbours differ by the root of two.
    pub fn error(self, latents: usize) -> f64 {
        let position = f64::from(f32::EPSILON) * self.interpolated_rate * latents as f64;
        f64::from(self.is_noisy) * from_decibels(FLOAT32_NOISE_DB) + SQRT_2 * position
    }
}

/// A seam may be twice as far off as the middle of a window, within what rounding explains.
pub(super) fn worst_sample(id: Id, gap: &Gap, rounding_error: f64) -> Check {
    let [near, middle] = gap.largest;
    let most = 1.0 + CREST * gap.rms * rounding_error;
    let allowed = match gap.has_seams {
        true => (2.0 * middle).clamp((most / 4.0).max(1.0), most),
        false => most,
    };
    let worst = if gap.is_same_length {
        near.max(middle)
    } else {
        f64::INFINITY
    };
    id.within(worst, allowed.floor())
}

/// `earlier` has every other check of the run by now.
pub fn of_decoder(
    found: Result<DecoderSeams>,
    earlier: &[Check],
    spec: &CodecSpec,
    runs_engines: bool,
) -> Result<Vec<Check>> {
    let found = match found {
        // A decoder that has failed may emit what `decode` refuses.
        Err(error) if earlier.iter().any(Check::failed) => {
            return Ok(ids().map(|id| id.skipped(format!("{error:#}"))).into());
        }
        found => found?,
    };
    let mut checks = match spec.codec.approximate {
        true => vec![approximation(&found, spec)],
        false => layout(&found, spec, runs_engines).into(),
    };
    checks.extend(narrow_windows(&found, earlier, spec));
    Ok(checks)
}

fn ids() -> [Id; 2] {
    [Test::Windows, Test::Streamed].map(|test| test.of(Part::Codec, None))
}

/// The signal with the greatest error.
fn worst_of(
    found: &DecoderSeams,
    error_db: impl Fn(&OnSignal) -> Option<f64>,
) -> Option<(&str, f64)> {
    let each = found
        .signals
        .iter()
        .flatten()
        .filter_map(|it| Some((&*it.signal, error_db(it)?)));
    each.max_by(|a, b| a.1.total_cmp(&b.1))
}

fn approximation(found: &DecoderSeams, spec: &CodecSpec) -> Check {
    let id = Test::Approximation.of(Part::Codec, None);
    let error_db = |it: &OnSignal| {
        Some(
            it.windows
                .as_ref()
                .ok()?
                .gap
                .error_db
                .max(it.chunks.error_db),
        )
    };
    let Some((signal, error_db)) = worst_of(found, error_db) else {
        return id.skipped(TOO_SHORT);
    };
    let check = id.within(error_db, spec.error_bound_db());
    check
        .cured_by(Remedy::WidenContext)
        .on_failure(|| format!("on {signal}, windows or chunks are too far from one call"))
}

/// An error that is too large in one call has been told of already.
fn narrow_windows(found: &DecoderSeams, earlier: &[Check], spec: &CodecSpec) -> Option<Check> {
    let measured = |test: Test| earlier.iter().find(|it| it.id.test == test);
    let (precision, tuning) = (measured(Test::PrecisionError), measured(Test::TuningError));
    let (signal, error_db) = worst_of(found, |it| it.narrow_error_db)?;
    let bound_db = match (precision, tuning) {
        _ if precision.into_iter().chain(tuning).any(Check::failed) => return None,
        (None, Some(_)) => spec.recipe.tuning_bound_db(),
        _ => spec.error_bound_db(),
    };
    let check = Test::PrecisionInWindows.id().within(error_db, bound_db);
    let problem = || format!("on {signal}, windows or chunks are too far from one call in float32");
    Some(check.cured_by(Remedy::AllowError).on_failure(problem))
}

fn layout(found: &DecoderSeams, spec: &CodecSpec, runs_engines: bool) -> [Check; 2] {
    let is_noisy = found.may_attend || runs_engines && !found.is_narrow;
    let rounding = Rounding::of(spec, Kind::Dec, is_noisy);
    let skipped = |id: Id, why| match why {
        NoSeam::NotWindowed => id
            .skipped(NOT_WINDOWED)
            .covered_by(Test::ExactReference.of(Part::Codec, None)),
        NoSeam::TooShort { has_state: true } => id
            .skipped(TOO_SHORT)
            .covered_by(Test::Chunking.of(Part::Limited, None)),
        NoSeam::TooShort { has_state: false } => id.skipped(TOO_SHORT),
    };
    let on_signal = |tried: &Result<OnSignal, NoSeam>| {
        let OnSignal {
            signal,
            windows,
            chunks,
            streamed_latents,
            ..
        } = match tried {
            Ok(tried) => tried,
            Err(why) => return ids().map(|id| skipped(id, *why)),
        };
        let [in_windows, in_chunks] = ids();
        let windows = match windows {
            Ok(windows) => explained(
                worst_sample(in_windows, &windows.gap, rounding.error(windows.latents)),
                Part::Codec,
                windows,
            ),
            Err(why) => skipped(in_windows, *why),
        };
        let differs = || format!("the start of {signal} differs in uneven chunks and in one call");
        [
            windows,
            worst_sample(in_chunks, chunks, rounding.error(*streamed_latents)).on_failure(differs),
        ]
    };
    let both = found.signals.iter().map(on_signal).reduce(
        |[windows, chunks], [more_windows, more_chunks]| {
            [worse(windows, more_windows), worse(chunks, more_chunks)]
        },
    );
    both.unwrap_or_else(|| ids().map(|id| id.skipped("no case is a finite signal")))
}

/// A small difference can change one code, and with it those of all later codebooks.
pub(super) fn least_agreement(is_noisy: bool) -> f64 {
    if is_noisy { 0.75 } else { 0.95 }
}

pub fn of_encoder(found: &Encoding, spec: &CodecSpec, runs_engines: bool) -> Check {
    let rounding = Rounding::of(spec, Kind::Enc, found.seams.may_attend || runs_engines);
    let id = |test: Test| test.of(Part::Encoder, None);
    let on_signal = |tried: &Result<Windowed, NoSeam>| match tried {
        Err(NoSeam::NotWindowed) => id(Test::Windows)
            .skipped(NOT_WINDOWED)
            .covered_by(id(Test::Repeatable)),
        Err(NoSeam::TooShort { .. }) => id(Test::Windows).skipped(TOO_SHORT),
        Ok(windows) if found.emits_codes => {
            let least = least_agreement(rounding.is_noisy);
            let [near, middle] = windows.gap.agreement;
            explained(
                id(Test::WindowsOfCodes).within(near.min(middle), least),
                Part::Encoder,
                windows,
            )
        }
        Ok(windows) => explained(
            worst_sample(
                id(Test::Windows),
                &windows.gap,
                rounding.error(windows.latents),
            ),
            Part::Encoder,
            windows,
        ),
    };
    let on_own_audio = found.seams.on_own_audio.iter().map(on_signal);
    on_own_audio.fold(on_signal(&found.seams.on_noise), worse)
}

/// An overlap that is too small fails even where this signal does not show it.
fn explained(check: Check, part: Part, windows: &Windowed) -> Check {
    let Windowed {
        signal,
        latents,
        overlap: [overlap, needed],
        ..
    } = windows;
    let key = if part == Part::Encoder {
        "encoder"
    } else {
        "decoder"
    };
    let check = match overlap < needed && check.passed() {
        true => Test::Overlap
            .of(part, None)
            .within(*overlap as f64, *needed as f64),
        false => check,
    };
    check.on_failure(|| match overlap < needed {
        true => format!("the windows overlap by {overlap} latents and need {needed}; set codec.{key}_overlap = {needed}, or leave it out"),
        false => format!("{latents} latents of {signal} differ in windows and in one call; mend the {key}'s state if it has any, and otherwise raise codec.{key}_context, or set codec.windowed = false"),
    })
}

/// A failure, or else the later check if that one ran.
fn worse(first: Check, later: Check) -> Check {
    match first.failed() || later.measured.is_none() {
        true => first,
        false => later,
    }
}
