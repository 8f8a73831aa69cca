//! A limiter that takes its ceiling at run time must be right at more than one.

use super::differences::Differences;
use super::exactness::Tally;
use super::expectation::Expectation;
use crate::report::{Check, Test};
use crate::verify::cases::suite::Route;
use crate::verify::evidence::store::AtCeiling;
use anyhow::Result;

pub fn check(
    mut expectation: Expectation,
    route: Route,
    profile: Option<usize>,
    found: &[AtCeiling],
) -> Result<Check> {
    let mut failures = Vec::new();
    for AtCeiling { ceiling, calls } in found {
        expectation.params.ceiling = *ceiling;
        let tally = Tally::new(route, profile, expectation).with_calls(calls)?;
        if tally.cases.is_empty() || !tally.is_right() {
            failures.push((ceiling.linear(), tally));
        }
    }
    let mut check = Test::CeilingInput
        .of(route.part(), profile)
        .count(failures.len());
    if let Some((linear, tally)) = failures.first() {
        check.detail = Some(format!(
            "with limiter_ceiling = {linear}, the PCM is not the limiter's at that ceiling"
        ));
        check.mismatch = tally.worst_differences().and_then(Differences::mismatch);
    }
    Ok(check)
}
