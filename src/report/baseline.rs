//! One night's report against an earlier one.

use super::{Comparison, Report, Run, Status};
use std::collections::BTreeSet;

/// How much worse an error figure may get before that is a regression.
const ALLOWED_DB: f64 = 1.0;

impl Report {
    /// A regression fails the report.
    pub fn compare_with(&mut self, old: &Report) {
        let mut comparison = Comparison {
            created: old.created.clone(),
            ..Comparison::default()
        };
        for name in old
            .versions
            .keys()
            .chain(self.versions.keys())
            .collect::<BTreeSet<_>>()
        {
            comparison.note_change(
                name,
                old.versions.get(name).cloned(),
                self.versions.get(name).cloned(),
            );
        }
        // Two lone runs belong together even if their files were renamed.
        let lone = self
            .runs
            .first()
            .filter(|_| old.runs.len() == 1 && self.runs.len() == 1);
        for before in &old.runs {
            match self
                .runs
                .iter()
                .find(|run| run.name == before.name)
                .or(lone)
            {
                Some(now) => comparison.compare_runs(before, now),
                None => comparison
                    .regressions
                    .push(format!("{}: the whole run is missing", before.name)),
            }
        }
        if !comparison.regressions.is_empty() {
            self.verdict = Status::Fail;
        }
        self.baseline = Some(comparison);
    }
}

impl Comparison {
    fn note_change(&mut self, what: &str, before: Option<String>, now: Option<String>) {
        if before != now {
            let [before, now] = [before, now].map(|value| value.unwrap_or("none".into()));
            self.changes.push(format!("{what}: {before} -> {now}"));
        }
    }

    fn compare_runs(&mut self, before: &Run, now: &Run) {
        let name = &now.name;
        for file in &before.files {
            let digest = now.file(file.role).map(|file| file.sha256.clone());
            self.note_change(
                &format!("{name}: {}", file.path),
                Some(file.sha256.clone()),
                digest,
            );
        }
        let settings = |run: &Run| {
            format!(
                "{}, ceiling {}, {:?}, {} suite",
                run.name, run.limiter.ceiling, run.rounding, run.suite
            )
        };
        self.note_change("settings", Some(settings(before)), Some(settings(now)));

        let mut regress = |what: String| self.regressions.push(format!("{name}: {what}"));
        if before.engines_executed && !now.engines_executed {
            regress("the engines were executed before, and are not now".into());
        }
        for old in before
            .checks
            .iter()
            .filter(|check| check.status != Status::Skip)
        {
            match now
                .checks
                .iter()
                .find(|check| check.id == old.id)
                .map(|check| check.status)
            {
                None => regress(format!("the check {} is missing", old.id)),
                Some(Status::Skip) => regress(format!("the check {} is now skipped", old.id)),
                Some(Status::Fail) if old.status == Status::Pass => {
                    regress(format!("the check {} now fails", old.id))
                }
                Some(_) => {}
            }
        }
        for old in before.cases.iter().filter(|old| {
            !now.cases
                .iter()
                .any(|case| (&case.name, &case.route) == (&old.name, &old.route))
        }) {
            regress(format!(
                "the case {:?} is missing from the {} route",
                old.name, old.route
            ));
        }
        let level = |error_db: Option<f64>| error_db.unwrap_or(f64::NEG_INFINITY);
        let figures = |run: &Run| {
            [
                (
                    "rounding",
                    run.quantiser
                        .as_ref()
                        .map(|figures| level(figures.nearest.error_to_signal_db)),
                ),
                (
                    "precision",
                    run.precision_error
                        .as_ref()
                        .map(|figures| level(figures.error_to_signal_db)),
                ),
            ]
        };
        for ((what, old), (_, new)) in figures(before).into_iter().zip(figures(now)) {
            if let Some((old, new)) = old.zip(new).filter(|(old, new)| new - old > ALLOWED_DB) {
                regress(format!(
                    "the {what} error rose from {old:.2} to {new:.2} dB"
                ));
            }
        }
    }
}
