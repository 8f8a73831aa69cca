//! How far what a step graph delivers may be from one call.

use super::seams::{CREST, FLOAT32_NOISE_DB, Rounding, least_agreement, worst_sample};
use crate::artifacts::{CodecSpec, Kind};
use crate::audio::{from_decibels, power_to_decibels};
use crate::remedy::Remedy;
use crate::report::{Bound, Check, Part, Test};
use crate::verify::evidence::steps::{Compared, DecoderSteps, EncoderSteps};
use anyhow::Result;

/// A convolution sums in another order for a few places than for many, and later layers may magnify
/// that. It allows more than 1 LSB only in audio that is louder than -18 dBFS on average.
const REORDERING_DB: f64 = -90.0;
/// However much a running phase magnifies rounding, a wrong state must still fail.
const MOST_DRIFT_DB: f64 = -40.0;

/// `earlier` has every other check of the run by now.
pub fn of_decoder(
    found: Result<DecoderSteps>,
    earlier: &[Check],
    spec: &CodecSpec,
) -> Result<Vec<Check>> {
    let found = match found {
        // A decoder that has failed may emit what a stream refuses.
        Err(error) if earlier.iter().any(Check::failed) => {
            return Ok(vec![Test::StepsExact.id().skipped(format!("{error:#}"))]);
        }
        found => found?,
    };
    let rounding = Rounding::of(spec, Kind::Dec, found.may_attend);
    let worst = |test: Test, all: &[Compared]| {
        let check = |it: &Compared| {
            let error = f64::from(test == Test::StepsExact)
                * (rounding.error(it.latents)
                    + from_decibels(REORDERING_DB)
                    + (it.drift / CREST).min(from_decibels(MOST_DRIFT_DB)));
            let check = worst_sample(test.id(), &it.gap, error);
            check
                .cured_by(Remedy::BuildNoSteps)
                .on_failure(|| differs(it))
        };
        let rank = |check: &Check| (check.failed(), check.measured.unwrap_or(0.0) as u64);
        all.iter().map(check).max_by_key(rank)
    };
    let exact = worst(Test::StepsExact, &found.exact);
    let exact = exact.unwrap_or(Test::StepsExact.id().skipped("no case is a finite signal"));
    let others = [
        worst(Test::StepsLimiter, &found.driven),
        error(&found, earlier, spec),
    ];
    Ok([exact]
        .into_iter()
        .chain(others.into_iter().flatten())
        .collect())
}

fn differs(compared: &Compared) -> String {
    let Compared {
        signal, latents, ..
    } = compared;
    format!("{latents} latents of {signal} differ in steps and in one call")
}

/// A float32 engine may be as far off as the whole decoder's may be from its graph. The error is
/// that of all signals together, since the shortest have few samples.
fn error(found: &DecoderSteps, earlier: &[Check], spec: &CodecSpec) -> Option<Check> {
    let (mut signal, mut error) = (0.0, 0.0);
    for Compared { latents, gap, .. } in &found.own {
        let energy = gap.rms.powi(2) * *latents as f64;
        (signal, error) = (
            signal + energy,
            error + energy * 10f64.powf(gap.error_db / 10.0),
        );
    }
    let worst = found
        .own
        .iter()
        .max_by(|a, b| a.gap.error_db.total_cmp(&b.gap.error_db))?;
    let is_narrow = earlier.iter().any(|it| it.id.test == Test::PrecisionError);
    let of_engines = earlier
        .iter()
        .filter(|it| it.id.test == Test::MatchesGraph && it.id.part == Some(Part::Noclip));
    let of_engines = of_engines.filter_map(|check| match check.limit {
        Some(Bound::AtMost(limit)) if !is_narrow => Some(limit),
        _ => None,
    });
    let bound_db = of_engines.reduce(f64::max).unwrap_or(spec.error_bound_db());
    let error_db = if signal > 0.0 {
        power_to_decibels(error / signal)
    } else {
        worst.gap.error_db
    };
    let check = Test::StepsError.id().within(error_db, bound_db);
    Some(
        check
            .cured_by(Remedy::AllowError)
            .on_failure(|| differs(worst)),
    )
}

pub fn of_encoder(found: &EncoderSteps, spec: &CodecSpec) -> Check {
    let check = match (found.emits_codes, found.is_noisy) {
        (true, is_noisy) => {
            let agreement = f64::from(found.gap.is_same_length) * found.gap.agreement[1];
            Test::EncoderStepsOfCodes
                .id()
                .within(agreement, least_agreement(is_noisy))
        }
        (false, true) => Test::EncoderSteps
            .id()
            .within(found.gap.error_db, spec.error_bound_db()),
        (false, false) => Test::EncoderSteps
            .id()
            .within(found.gap.error_db, FLOAT32_NOISE_DB),
    };
    let problem = || "noise gives other latents in steps than in one call".into();
    check.cured_by(Remedy::BuildNoSteps).on_failure(problem)
}
