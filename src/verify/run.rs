//! The order of a verification, and the report's entry for one subject.

use super::cases::material::Material;
use super::checks::claims::{self, Facts};
use super::checks::{self, diagnosis};
use super::decoders::Decoders;
use super::evidence::graphs::{Graphs, is_narrow};
use super::evidence::loader::Loader;
use super::subject::Subject;
use super::{evidence, excerpts, notes, repeat};
use crate::backend::native::Native;
use crate::backend::{Backend, lost};
use crate::passes::record::{Mode, Record};
use crate::report::{CaseSummary, Check, Run};
use anyhow::Result;
use std::path::Path;

/// What the subjects of one command share.
pub struct Verifier<'a> {
    pub backend: &'a dyn Backend,
    pub native: &'a Native,
    /// The folder for WAV excerpts of failures.
    pub excerpts: &'a Path,
}

impl Verifier<'_> {
    pub fn run(&self, subject: &Subject, material: &Material) -> Result<Run> {
        let backend = self.backend;
        log::info!("verifying {} with {}", subject.name, backend.name());
        material.check_usable(subject.encoder.is_some())?;
        let spec = &subject.completed_spec(backend)?;
        let mut run = Run {
            name: subject.name.clone(),
            backend: backend.name(),
            engines_executed: backend.runs_engines(),
            notes: material.notes.clone(),
            limiter: spec.params(),
            rounding: spec.tail.rounding,
            sample_format: spec.tail.format,
            codec: spec.codec,
            suite: format!("{:?}", material.selection.level).to_lowercase(),
            recipe_inputs: spec.inputs.clone(),
            auto: spec.widening.clone(),
            tuning_fallback: spec.fallback,
            folder: repeat::folder(subject),
            ..Run::default()
        };
        let pair = subject.decoders.as_ref();
        let graphs = pair.map(Graphs::of).transpose()?.flatten();
        let record = graphs
            .as_ref()
            .and_then(|it| Record::find(&it.limited.graph));
        run.scope = notes::scope(subject, &material.selection, record.as_ref());
        let with = |options: &[String]| {
            repeat::command(subject, material, backend, self.native, &[], options)
        };
        run.notes.extend(
            record
                .as_ref()
                .and_then(|it| notes::disagreement(it, subject, with)),
        );
        notes::add_weights(subject, graphs.as_ref(), &mut run)?;

        let (loader, mut encoded) = (&Loader::new(backend, spec, &material.selection), None);
        if let Some(model) = &subject.encoder {
            let encoding = evidence::encoder::gather(loader, material, subject, model)?;
            run.checks.extend(checks::encoder::checks(
                spec,
                &encoding,
                backend.runs_engines(),
            ));
            if let Some(steps) = &subject.encoder_steps {
                let found = evidence::steps::of_encoder(loader, [model, steps])?;
                run.checks.push(checks::steps::of_encoder(&found, spec));
            }
            encoded = Some(encoding.cases);
        } else if !material.has_given() {
            run.notes.push(
                "no encoder or input file was given, so the checks decoded seeded random latents"
                    .into(),
            );
        }
        if let Some(pair) = pair {
            let has_our_limiter = record.is_some_and(|record| record.mode == Mode::Limiter);
            Decoders {
                loader,
                material,
                pair,
                graphs: graphs.as_ref(),
                has_our_limiter,
            }
            .verify(encoded, &mut run)?;
        }
        // Checks that may pass over a failed call must not pass over this.
        lost::check()?;
        diagnosis::mark_consequences(&mut run.checks);
        claims::settle(&mut run, self.facts(subject, material)?);
        for check in run.checks.iter_mut().filter(|check| check.failed()) {
            self.make_repeatable(subject, material, &run.cases, check);
        }
        run.notes.extend(backend.take_notes());
        run.notes.extend(spec.fallback.map(|it| it.to_string()));
        Ok(run)
    }

    fn facts(&self, subject: &Subject, material: &Material) -> Result<Facts> {
        let (pair, encoder) = (subject.decoders.as_ref(), subject.encoder.as_ref());
        Ok(Facts {
            has_decoders: pair.is_some(),
            has_encoder: encoder.is_some(),
            decoder_is_narrow: pair.map_or(Ok(false), |pair| is_narrow(pair.before_tuning()))?,
            encoder_is_narrow: encoder.map_or(Ok(false), is_narrow)?,
            is_approximate: pair.is_some() && subject.spec.codec.approximate,
            is_tuned: pair.is_some_and(|pair| pair.exact.is_some()),
            has_steps: pair.is_some_and(|pair| pair.steps.is_some()),
            has_encoder_steps: subject.encoder_steps.is_some(),
            runs_engines: self.backend.runs_engines(),
            has_all_cases: material.has_all_cases(),
        })
    }

    /// Gives a failure the command that repeats it, and writes its excerpts.
    fn make_repeatable(
        &self,
        subject: &Subject,
        material: &Material,
        cases: &[CaseSummary],
        check: &mut Check,
    ) {
        let command = |cases: &[&str]| {
            repeat::command(subject, material, self.backend, self.native, cases, &[])
        };
        let Some(mismatch) = &mut check.mismatch else {
            check.repeat = Some(command(&[]));
            return;
        };
        mismatch.repeat = command(&repeat::with_loud_ones(
            &mismatch.worst.case,
            cases,
            material,
        ));
        if let Some(excerpt) = &mismatch.excerpt {
            let paths = excerpts::write(
                self.excerpts,
                subject,
                &material.selection,
                &check.id,
                excerpt,
            );
            mismatch.excerpts = paths
                .inspect_err(|error| log::warn!("{error:#}"))
                .unwrap_or_default();
        }
    }
}
