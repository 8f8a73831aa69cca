//! What a narrow or a tuned model loses against its wider form.

use crate::artifacts::CodecSpec;
use crate::audio::distance::Distance;
use crate::audio::from_decibels;
use crate::remedy::Remedy;
use crate::report::{Check, Test};
use crate::verify::evidence::behaviour::agreement;
use crate::verify::evidence::encoder::{AgainstFloat32, Encoding};
use crate::verify::evidence::precision::{Worst, input_name};

/// The share of codes that may change, for each unit of error that is allowed in the amplitude. At
/// -30 dB it is a quarter: a near tie changes one code, and with it those of all later codebooks.
const CODES_PER_ERROR: f64 = 8.0;
/// Unrelated codes hardly ever agree.
const LEAST_AGREEMENT: f64 = 0.25;

pub fn of_tuning(spec: &CodecSpec, worst: &Worst) -> Check {
    let check = Test::TuningError
        .id()
        .within(worst.error_db, spec.recipe.tuning_bound_db());
    check
        .cured_by(Remedy::TuneExactly)
        .on_failure(|| problem(worst, "with the exact tuning"))
}

pub fn of_decoder(spec: &CodecSpec, worst: &Worst) -> Check {
    let check = Test::PrecisionError
        .id()
        .within(worst.error_db, spec.error_bound_db());
    check
        .cured_by(Remedy::AllowError)
        .on_failure(|| problem(worst, "in float32"))
}

fn problem(Worst { call, .. }: &Worst, compared_with: &str) -> String {
    let input = input_name(call);
    match call.peak.is_nan() {
        true => format!("on {input}, the audio is not finite"),
        false => format!("on {input}, the audio is too far from that {compared_with}"),
    }
}

/// On the input that fares worst. None for a float32 encoder.
pub fn of_encoder(spec: &CodecSpec, encoding: &Encoding) -> Option<Check> {
    let bound_db = spec.error_bound_db();
    let judge = |AgainstFloat32 {
                     input,
                     float32,
                     narrow,
                 }: &AgainstFloat32| {
        let (check, severity) = if encoding.emits_codes {
            let least = (1.0 - CODES_PER_ERROR * from_decibels(bound_db)).max(LEAST_AGREEMENT);
            let share = agreement(float32, narrow);
            (Test::EncoderCodes.id().within(share, least), -share)
        } else {
            let error_db = Distance::between(float32, narrow).error_to_signal_db();
            (Test::EncoderError.id().within(error_db, bound_db), error_db)
        };
        let check = check
            .on_failure(|| format!("on {input}, the latents are too far from those in float32"));
        (check.cured_by(Remedy::AllowError), severity)
    };
    let worst = encoding
        .against_float32
        .iter()
        .map(judge)
        .max_by(|(a, first), (b, second)| {
            a.failed().cmp(&b.failed()).then(first.total_cmp(second))
        });
    worst.map(|(check, _)| check)
}
