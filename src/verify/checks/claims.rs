//! The claims of a pass. Each holds if the checks that it needs have passed, and none that
//! bears on it has failed.

use crate::report::{Bearing, Check, Claim, Finding, Id, Part, Run, Status, Test};

/// What is known of a subject apart from its checks, so that a missing check cannot hide that it
/// was needed.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub has_decoders: bool,
    pub has_encoder: bool,
    /// Whether it computes anything in fewer than 32 bits.
    pub decoder_is_narrow: bool,
    pub encoder_is_narrow: bool,
    pub is_tuned: bool,
    pub has_steps: bool,
    pub has_encoder_steps: bool,
    pub is_approximate: bool,
    pub runs_engines: bool,
    /// Cases that the user chose may all take the codec route.
    pub has_all_cases: bool,
}

/// None where the subject has nothing that the claim is about.
fn needs(claim: Claim, facts: Facts) -> Option<Vec<Id>> {
    let Facts {
        has_decoders,
        has_encoder,
        runs_engines,
        ..
    } = facts;
    let codec = |test: Test| test.of(Part::Codec, None);
    let all = match claim {
        Claim::Exact | Claim::Trunk if !has_decoders => return None,
        Claim::Seamless if facts.is_approximate => return None,
        Claim::Approximate if !facts.is_approximate => return None,
        Claim::Approximate => vec![
            (true, codec(Test::Approximation)),
            (has_encoder, Test::Windows.of(Part::Encoder, None)),
        ],
        Claim::Exact => vec![
            (true, codec(Test::ExactHost)),
            (true, codec(Test::ExactReference)),
            (true, codec(Test::Engaged)),
            (true, Test::Unclipped.id()),
            (
                facts.has_all_cases,
                Test::ExactReference.of(Part::Tail, None),
            ),
        ],
        Claim::Trunk => vec![(true, Test::Trunk.id())],
        Claim::ErrorBound => vec![
            (facts.decoder_is_narrow, Test::PrecisionError.id()),
            (
                facts.has_steps && (facts.decoder_is_narrow || runs_engines),
                Test::StepsError.id(),
            ),
            (facts.is_tuned, Test::TuningError.id()),
            (facts.encoder_is_narrow, Test::EncoderError.id()),
            (
                runs_engines && has_decoders,
                Test::MatchesGraph.of(Part::Noclip, None),
            ),
            (
                runs_engines && has_encoder,
                Test::MatchesGraph.of(Part::Encoder, None),
            ),
        ],
        Claim::Seamless => vec![
            (has_decoders, codec(Test::Windows)),
            (has_decoders, codec(Test::Streamed)),
            (facts.has_steps, Test::StepsExact.id()),
            (facts.has_encoder_steps, Test::EncoderSteps.id()),
            (has_encoder, Test::Windows.of(Part::Encoder, None)),
        ],
    };
    Some(
        all.into_iter()
            .filter_map(|(applies, id)| applies.then_some(id))
            .collect(),
    )
}

/// The check that shows what `wanted` is for, in every profile: that one, or what covers its skip.
fn shown_by(checks: &[Check], wanted: &Id) -> Option<Id> {
    let own = checks
        .iter()
        .filter(|check| check.id.is(wanted.test) && check.id.part == wanted.part);
    let mut shown = own.map(|check| match check.status {
        Status::Pass => Some(wanted.clone()),
        Status::Skip => shown_by(checks, check.cover.as_ref()?),
        Status::Fail => None,
    });
    let first = shown.next()??;
    shown.all(|other| other.is_some()).then_some(first)
}

/// A failure that only follows from a fault in something else disproves nothing.
fn bearing(check: &Check, claim: Claim) -> Option<Bearing> {
    let own = check.id.bearing(claim).filter(|_| check.failed())?;
    let cause = check.follows_from.as_ref().unwrap_or(&check.id);
    Some(cause.bearing(claim).map_or(Bearing::Undermines, |_| own))
}

fn finding(claim: Claim, needs: &[Id], checks: &[Check]) -> Finding {
    let failed = |wanted: Bearing| {
        let failed = checks
            .iter()
            .filter(move |it| bearing(it, claim) == Some(wanted));
        failed.map(|check| check.id.clone())
    };
    let disproof = Vec::from_iter(failed(Bearing::Disproves));
    if !disproof.is_empty() {
        return claim.disproved_by(disproof);
    }
    let missing = needs.iter().filter(|id| shown_by(checks, id).is_none());
    let wanting = Vec::from_iter(missing.cloned().chain(failed(Bearing::Undermines)));
    let shown = needs.iter().filter_map(|id| shown_by(checks, id));
    // A check of one call covers for seams that there are not, but it shows nothing of windows.
    let shows = |id: &Id| claim != Claim::Seamless || id.bearing(claim) == Some(Bearing::Disproves);
    match wanting.is_empty() {
        true => claim.shown_by(shown.filter(shows).collect()),
        false => claim.not_shown_without(wanting),
    }
}

/// Records the claims, fails a run that has not shown one, and says what each skip leaves them to.
pub fn settle(run: &mut Run, facts: Facts) {
    for claim in Claim::ALL {
        let Some(needs) = needs(claim, facts) else {
            continue;
        };
        let finding = finding(claim, &needs, &run.checks);
        let skipped = run
            .checks
            .iter_mut()
            .filter(|it| it.status == Status::Skip && it.id.bearing(claim).is_some());
        for detail in skipped.filter_map(|check| check.detail.as_mut()) {
            *detail = format!("{detail}. {finding}");
        }
        run.claims.push(finding);
    }
    let open = run.claims.iter().filter(|it| it.status != Status::Pass);
    let open = Vec::from_iter(open.map(Finding::to_string));
    if !open.is_empty() && !run.checks.iter().any(Check::failed) {
        run.checks.push(
            Test::Claims
                .id()
                .count(open.len())
                .on_failure(|| open.join(". ")),
        );
    }
}
