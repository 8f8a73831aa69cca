//! Whether every case, every input and every profile's bounds could be run.

use crate::remedy::Remedy;
use crate::report::{Check, Part, Test};
use crate::verify::evidence::derived::AtBounds;
use crate::verify::evidence::noclip::Noclip;
use crate::verify::evidence::tail::TailCalls;

pub fn of_codec(
    Noclip {
        left_out, derived, ..
    }: &Noclip,
) -> Vec<Check> {
    let every_case = left_out
        .as_ref()
        .map(|reason| Test::EveryCase.of(Part::Codec, None).skipped(reason));
    let every_input = (!derived.unvaried.is_empty()).then(|| {
        let unvaried = derived.unvaried.join(", ");
        let reason = format!("the decoder ran with only one value of {unvaried}");
        Test::EveryInput
            .id()
            .skipped(reason)
            .cured_by(Remedy::GiveInputs)
    });
    let bounds = profile_bounds(Part::Codec, &derived.bounds);
    [every_case, bounds, every_input]
        .into_iter()
        .flatten()
        .collect()
}

/// Another limiter may be made for whole blocks, and the codec route shows if that is enough.
pub fn of_tail(tail: &TailCalls, is_our_limiter: bool) -> Option<Check> {
    let (id, reason) = (
        Test::EveryCase.of(Part::Tail, tail.profile),
        tail.left_out.clone()?,
    );
    Some(match is_our_limiter {
        true => id.count(1).on_failure(|| reason),
        false => id.skipped(reason),
    })
}

pub fn profile_bounds(part: Part, bounds: &AtBounds) -> Option<Check> {
    let (id, problems) = (Test::ProfileBounds.of(part, None), &bounds.problems);
    match problems.first() {
        // One input may hold the length of another, which only the model's author knows.
        Some(problem) if bounds.has_unknown_inputs => Some(id.skipped(problem)),
        _ if bounds.tried == 0 => None,
        _ => Some(id.count(problems.len()).on_failure(|| problems[0].clone())),
    }
}
