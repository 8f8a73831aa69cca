//! No claim is made without its checks.

use super::*;
use crate::report::{Check, Finding, Part, Report, Test, html};
use crate::verify::checks::claims::{Facts, settle};

#[test]
fn removing_or_skipping_any_check_behind_a_claim_prevents_a_pass() {
    let mut subject = subject_of(ordinary(&in_float16(plain_decoder())));
    subject.encoder = Some(Runnable::of_model(in_float16(encoder_with(|_, made| made))));
    let whole = verified_with(&subject, &Selection::default()).unwrap();
    let facts = Facts {
        has_decoders: true,
        has_encoder: true,
        decoder_is_narrow: true,
        encoder_is_narrow: true,
        has_all_cases: true,
        ..Facts::default()
    };
    let settled = |change: &dyn Fn(&Check) -> Option<Check>| {
        let mut run = Run {
            checks: whole.checks.iter().filter_map(change).collect(),
            ..Run::default()
        };
        settle(&mut run, facts);
        run
    };
    assert_passes(&settled(&|check| Some(check.clone())));
    assert_eq!(
        Vec::from_iter(whole.claims.iter().map(|claim| claim.checks.len())),
        [5, 1, 2, 3]
    );
    for claim in &whole.claims {
        for id in &claim.checks {
            let removed = settled(&|check| (*check.id != **id).then(|| check.clone()));
            let skipped = settled(&|check| {
                Some(if *check.id == **id {
                    check.id.clone().skipped("a gap")
                } else {
                    check.clone()
                })
            });
            for run in [removed, skipped] {
                let why = assert_has(&run, Status::Fail, "run.claims");
                assert!(
                    !run.passed() && why.contains(&claim.text.to_lowercase()) && why.contains(id),
                    "{why}"
                );
            }
        }
    }
}

#[test]
fn a_failed_check_denies_its_claim_although_no_pass_needs_it() {
    let subject = with_codec(subject_of(ordinary(&plain_decoder())), |codec| {
        codec.windowed = false
    });
    let passed = verified_with(&subject, &Selection::default()).unwrap();
    let with = |failed: Check| {
        let mut run = Run {
            checks: passed.checks.clone(),
            ..Run::default()
        };
        run.checks.extend([
            Test::Transparent.of(Part::Limited, None).skipped("a gap"),
            failed,
        ]);
        settle(
            &mut run,
            Facts {
                has_decoders: true,
                ..Facts::default()
            },
        );
        run
    };
    let run = with(Test::ExactHost.of(Part::Tail, Some(1)).count(1));
    let denial = "The limiter is not exact: tail.exact-host.profile-1 failed";
    assert_eq!(run.claims[0].to_string(), denial);
    assert!(run.claims[1..].iter().all(|it| it.status == Status::Pass));
    assert!(assert_has(&run, Status::Skip, "limited.transparent").ends_with(denial));
    assert!(html::render(&Report::new(vec![run], Default::default()), &[]).contains(denial));

    assert_eq!(
        with(Test::Engaged.of(Part::Tail, None).count(0)).claims[0].to_string(),
        "It is not shown that the limiter is exact: tail.engaged did not pass"
    );
}

#[test]
fn a_tail_that_fails_by_itself_is_not_called_exact() {
    let subject = subject_of(twins(
        &plain_decoder(),
        mode("0.9", false, SampleFormat::S16),
    ));
    let only = vec!["levels".into()];
    let run = verified_with(
        &subject,
        &Selection {
            only,
            ..Selection::default()
        },
    )
    .unwrap();
    let said = run.claims[0].to_string();
    assert!(
        said.starts_with("The limiter is not exact: ") && said.contains("tail.exact-host"),
        "{said}"
    );
}

#[test]
fn a_stored_claim_needs_no_denial() {
    let stored =
        r#"{"text": "The limiter is exact", "status": "fail", "checks": ["codec.engaged"]}"#;
    let finding: Finding = serde_json::from_str(stored).unwrap();
    assert!(finding.to_string().starts_with("It is not shown"));
}

#[test]
fn no_check_is_said_to_show_windows_that_there_are_not() {
    let subject = with_codec(subject_of(ordinary(&plain_decoder())), |codec| {
        codec.windowed = false
    });
    let run = verified_with(&subject, &Selection::default()).unwrap();
    assert_passes(&run);
    assert!(assert_has(&run, Status::Skip, "codec.windows").contains("There are no windows"));
    assert!(run.claims[3].checks.is_empty(), "{}", run.claims[3]);
}

#[test]
fn a_wrong_gain_is_the_one_cause_and_the_state_is_not_blamed() {
    for streaming in [false, true] {
        let [grafted, held] =
            ["0.9", "0.977"].map(|ceiling| mode(ceiling, streaming, SampleFormat::S16));
        let run = verified_as(twins(&plain_decoder(), grafted), &held).unwrap();
        let causes = run
            .checks
            .iter()
            .filter(|check| check.failed() && check.follows_from.is_none());
        assert_eq!(
            Vec::from_iter(causes.map(|check| &*check.id)),
            ["tail.exact-reference"]
        );
        let denials = run.claims.iter().filter_map(|it| it.denial.as_deref());
        assert_eq!(Vec::from_iter(denials), ["The limiter is not exact"]);
    }
}
