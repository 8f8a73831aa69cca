//! Every check of the encoder.

use super::{behaviour, coverage, precision, seams};
use crate::artifacts::CodecSpec;
use crate::report::{Check, Part, Test};
use crate::verify::evidence::encoder::{Encoding, invalid_values};

pub fn checks(spec: &CodecSpec, found: &Encoding, runs_engines: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    let valid = if found.emits_codes {
        Test::CodesInRange
    } else {
        Test::Finite
    };
    for own in &found.behaviour {
        checks.extend(behaviour::checks(Part::Encoder, own));
        let invalid = invalid_values(&own.output, spec.codec.codebook_size);
        checks.push(valid.of(Part::Encoder, own.profile).count(invalid));
    }
    checks.extend(coverage::profile_bounds(Part::Encoder, &found.bounds));
    checks.extend(precision::of_encoder(spec, found));
    checks.push(seams::of_encoder(found, spec, runs_engines));
    checks.extend(found.left_out.as_ref().map(|name| {
        Test::EveryCase
            .of(Part::Encoder, None)
            .skipped(format!("no profile of the engine takes {name:?}"))
    }));
    checks.extend(
        found
            .non_finite_values
            .map(|count| Test::LatentsFinite.id().count(count)),
    );
    checks
}
