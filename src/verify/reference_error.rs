//! What speed has cost: the raw audio against that of the same decoder before a step that narrows it.

use super::job::Job;
use super::raw::{self, RawAudio};
use super::subject::Reference;
use crate::artifacts::Member;
use crate::audio::distance::Distance;
use crate::audio::finite;
use crate::progress;
use crate::report::{Bound, Check, PrecisionError, Run};
use anyhow::Result;
use std::collections::BTreeMap;

pub fn measure(job: &Job, reference: &Reference, raw: &RawAudio, run: &mut Run) -> Result<()> {
    let (id, compared_with, remedy) = match reference.member {
        Member::Exact => (
            "tuning.error",
            "with the exact tuning",
            "use --tuning exact",
        ),
        _ => ("precision.error", "in float32", "use a wider --precision"),
    };
    log::info!("decoding {compared_with}, for comparison");
    let (input, error_db) = worst_error(job, reference, raw)?;
    if reference.member == Member::Float32 {
        run.precision_error = Some(PrecisionError {
            error_to_signal_db: finite(error_db),
            simulated: !job.backend.runs_engines(),
        });
    }
    if let Some(bound) = reference.bound_db {
        let check = Check::new(id, error_db, Bound::AtMost(bound), "dB");
        run.checks.push(check.on_failure(|| {
            format!("on {input}, the audio is too far from that {compared_with}; {remedy}")
        }));
    }
    Ok(())
}

/// Each input of the user's is measured whole and by itself, so that a loud one cannot hide another.
/// The built-in cases are measured together, over about half a window.
fn worst_error(job: &Job, reference: &Reference, raw: &RawAudio) -> Result<(String, f64)> {
    let mut decoder = job.open_decoder(&reference.decoder, &raw.cases)?;
    let (mut distances, mut built_in_latents): (BTreeMap<String, Distance>, _) =
        (BTreeMap::new(), 0);
    for (done, recorded) in raw
        .calls
        .iter()
        .enumerate()
        .filter(|(_, recorded)| recorded.is_heard)
    {
        let (call, case) = (&recorded.call, &recorded.call.case);
        if !case.is_given && built_in_latents >= job.subject.codec.window / 2 {
            continue;
        }
        progress::step("decoding for comparison", done, raw.calls.len());
        built_in_latents += if case.is_given {
            0
        } else {
            call.window.span.len()
        };
        let (wanted, found) = (
            raw::run(call, &mut decoder)?.into_f32()?,
            raw.audio(recorded)?,
        );
        let input = if case.is_given {
            format!("{:?}", case.name)
        } else {
            "the built-in cases".into()
        };
        if wanted.len() != found.len() {
            return Ok((input, f64::NAN));
        }
        distances.entry(input).or_default().add(wanted, found);
    }
    let severity = |error: f64| if error.is_nan() { f64::INFINITY } else { error };
    let errors = distances
        .into_iter()
        .map(|(input, distance)| (input, distance.error_to_signal_db()));
    Ok(errors
        .max_by(|a, b| severity(a.1).total_cmp(&severity(b.1)))
        .unwrap_or(("no input".into(), f64::NAN)))
}
