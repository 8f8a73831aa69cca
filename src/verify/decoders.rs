//! The twins' part of a verification: each step gathers evidence, and then has it judged.
//!
//! A few calls are worth making only after a certain result, and those are decided here.

use super::cases::call::{Case, Origin};
use super::cases::edges;
use super::cases::material::Material;
use super::cases::suite::Route;
use super::checks::codec::{self, Compared};
use super::checks::exactness::{Tally, most_telling_trace};
use super::checks::expectation::Expectation;
use super::checks::{
    self, behaviour, ceilings, chunking, coverage, diagnosis, quantiser, seams, twins, unclipped,
};
use super::evidence::graphs::{Cut, Graphs, decoder_in_float32};
use super::evidence::limited::{self, Limited};
use super::evidence::loader::Loader;
use super::evidence::noclip::{self, Noclip};
use super::evidence::overflow;
use super::evidence::precision::{Worst, compared_calls, worst_error};
use super::evidence::probe::Probe;
use super::evidence::raw::RawAudio;
use super::evidence::steps;
use super::evidence::tail::{Tail, truncated_and_rounded};
use super::notes;
use super::subject::Pair;
use crate::audio::{SampleFormat, finite};
use crate::passes::limiter::CEILING_INPUT;
use crate::report::{Check, Part, PrecisionError, Run, Test};
use anyhow::Result;

pub struct Decoders<'a> {
    pub loader: &'a Loader<'a>,
    pub material: &'a Material,
    pub pair: &'a Pair,
    pub graphs: Option<&'a Graphs>,
    /// Whether the limited graph says that its limiter is ours, which is held to more than another.
    pub has_our_limiter: bool,
}

impl Decoders<'_> {
    /// `encoded` is None where there is no encoder.
    pub fn verify(&self, encoded: Option<Vec<Case>>, run: &mut Run) -> Result<()> {
        let Self {
            loader,
            material,
            pair,
            graphs,
            ..
        } = *self;
        let (spec, expectation) = (loader.spec(), self.expectation());
        let is_float = spec.output().format == SampleFormat::F32;

        let noclip = noclip::gather(loader, material, pair, graphs.map(|it| &it.noclip), encoded)?;
        let raw = &noclip.raw;
        let cut = Cut::of(graphs, raw.channels().unwrap_or(spec.codec.channels));
        let why_no_tail = cut
            .as_ref()
            .err()
            .map(|error| format!("the tail cannot be cut out: {error:#}"));
        let cut = cut.as_ref().ok();
        let tail_of =
            |cut: &Cut| Tail::open(loader, material, &pair.limited, cut.tail.clone(), raw);
        let on_cpu = cut.filter(|_| !loader.runs_engines()).map(tail_of);
        let limited = limited::gather(loader, material, pair, &noclip, on_cpu.transpose()?)?;
        let forms = cut
            .filter(|_| !is_float)
            .map(|cut| truncated_and_rounded(loader, material, &pair.limited, &cut.tail, raw));
        let forms = forms.transpose()?.flatten();

        run.notes
            .extend(notes::never_engaged(spec.params().ceiling, raw));
        self.check_twins(&noclip, &limited, run)?;
        let counts = |case: &Case| material.counts_in_figures(case);
        let Compared {
            mut tallies,
            first_inexact,
            errors,
        } = codec::compare(
            (expectation, spec.codec.hop),
            raw,
            &limited.calls,
            forms.as_ref(),
            counts,
        )?;
        run.notes.extend(
            tallies
                .iter()
                .find_map(|it| notes::past_the_usual_true_peak(raw, it)),
        );

        let mut cause = None;
        if let Some(cut) = cut {
            let probe = Probe {
                loader,
                limited: &pair.limited,
                cut,
                raw,
            };
            self.drive(&probe, &mut tallies)?;
            cause = first_inexact.map(|call| diagnosis::of_probe(expectation, probe.repeat(call)));
            tallies.extend(self.tail_route(cut, tail_of(cut)?, raw, &mut run.checks)?);
        }
        run.checks.extend(why_no_tail.as_ref().map(|reason| {
            let [tail, codec] =
                [Part::Tail, Part::Codec].map(|it| Test::ExactReference.of(it, None));
            tail.skipped(reason).covered_by(codec)
        }));
        for tally in &tallies {
            let cause = cause.as_deref().filter(|_| tally.route == Route::Codec);
            run.checks.extend(diagnosis::explained(tally, cause));
            run.cases.extend(tally.cases.iter().cloned());
        }
        run.trace = most_telling_trace(tallies);

        (run.quantiser, run.emitted_error) = (errors.figures(), errors.emitted());
        if !is_float {
            let why_missing = why_no_tail
                .as_deref()
                .unwrap_or("the tail has no integer Cast, or no audio reached it");
            run.checks
                .push(quantiser::check(run.quantiser.as_ref(), why_missing));
            run.study = quantiser::study(forms.as_ref(), &expectation);
        }
        if let Some(found) = limited.seams {
            self.against_wider_forms(raw, run)?;
            let checks = seams::of_decoder(found, &run.checks, spec, loader.runs_engines())?;
            run.checks.extend(checks);
        }
        if let Some(model) = &pair.steps {
            let found = steps::of_decoder(loader, (pair, model), raw);
            run.checks
                .extend(checks::steps::of_decoder(found, &run.checks, spec)?);
        }
        Ok(())
    }

    fn expectation(&self) -> Expectation {
        Expectation {
            params: self.loader.spec().params(),
            output: self.loader.spec().output(),
            bit_exact: self.has_our_limiter && !self.loader.runs_engines(),
        }
    }

    /// All that the codec route shows, but for the samples of its calls.
    fn check_twins(&self, noclip: &Noclip, limited: &Limited, run: &mut Run) -> Result<()> {
        let (checks, expectation) = (&mut run.checks, self.expectation());
        checks.push(twins::trunk(self.graphs));
        checks.extend(twins::outputs(limited, self.loader.runs_engines()));
        checks.extend(coverage::of_codec(noclip));
        checks.push(unclipped::check(&noclip.raw, &noclip.clipping)?);
        for (part, found) in [
            (Part::Noclip, &noclip.behaviour),
            (Part::Limited, &limited.behaviour),
        ] {
            checks.extend(found.iter().flat_map(|it| behaviour::checks(part, it)));
        }
        for (profile, found) in &limited.other_ceilings {
            checks.push(ceilings::check(expectation, Route::Codec, *profile, found)?);
        }
        checks.extend(chunking::of_codec(expectation, noclip, limited));
        if let Some(found) = &limited.own_noise {
            let node = &found.node;
            run.notes.push(format!("{node} makes noise, so the checks ran twins in which that is repeatable, and nothing else differs"));
            checks.extend(codec::with_own_noise(&expectation, found)?);
        }
        Ok(())
    }

    /// Adds a louder call wherever the limiter has not acted, unless the user chose the cases.
    fn drive(&self, probe: &Probe, tallies: &mut [Tally]) -> Result<()> {
        let mut cases = probe.raw.cases.iter();
        let is_ours =
            self.material.has_all_cases() || cases.all(|case| case.origin == Origin::Fallback);
        for tally in tallies.iter_mut().filter(|it| is_ours && !it.is_engaged()) {
            tally.add_calls(probe.louder(tally.profile)?.as_slice())?;
        }
        Ok(())
    }

    /// Returns a tally for each profile that has taken a call.
    fn tail_route(
        &self,
        cut: &Cut,
        mut tail: Tail,
        raw: &RawAudio,
        checks: &mut Vec<Check>,
    ) -> Result<Vec<Tally>> {
        let (expectation, mut tallies) = (self.expectation(), Vec::new());
        let takes_ceiling = cut
            .limited
            .graph
            .input
            .iter()
            .any(|input| input.name() == CEILING_INPUT);
        let (latents, frames) = raw.longest_call();
        let longest = format!("{}/{latents}", edges::LONGEST);
        for found in tail.gather(self.loader.spec(), self.material, takes_ceiling)? {
            let profile = found.profile;
            let mut tally =
                Tally::new(Route::Tail, profile, expectation).with_calls(&found.calls)?;
            // A tail that is wrong already may broadcast a long call into any amount of memory.
            if self.material.selects(&longest) && tally.is_right() {
                tally.add_calls(&tail.longest_call(&longest, frames, profile)?)?;
            }
            checks.extend(chunking::of_tail(expectation, &found).into_iter().flatten());
            checks.extend(coverage::of_tail(&found, self.has_our_limiter));
            if !found.other_ceilings.is_empty() {
                checks.push(ceilings::check(
                    expectation,
                    Route::Tail,
                    profile,
                    &found.other_ceilings,
                )?);
            }
            tallies.extend((!tally.cases.is_empty()).then_some(tally));
        }
        Ok(tallies)
    }

    /// Gives `tuning.error` and `precision.error`, where there is such a form.
    fn against_wider_forms(&self, raw: &RawAudio, run: &mut Run) -> Result<()> {
        let (loader, spec) = (self.loader, self.loader.spec());
        let float32 = decoder_in_float32(self.pair).unwrap_or_else(|error| {
            let reason = format!("the decoder has no float32 form: {error:#}");
            run.checks.push(Test::PrecisionError.id().skipped(reason));
            None
        });
        let against = |wider, how: &str| {
            let Some(wider) = wider else { return Ok(None) };
            log::info!("decoding {how}, for comparison");
            worst_error(loader, wider, raw, &compared_calls(&spec.codec, raw))
        };
        if let Some(worst) = against(self.pair.exact.as_ref(), "with the exact tuning")? {
            run.checks
                .push(self.with_overflow(checks::precision::of_tuning(spec, &worst), &worst));
        }
        if let Some(worst) = against(float32.as_ref(), "in float32")? {
            run.checks
                .push(self.with_overflow(checks::precision::of_decoder(spec, &worst), &worst));
            run.precision_error = Some(PrecisionError {
                error_to_signal_db: finite(worst.error_db),
                simulated: !loader.runs_engines(),
            });
        }
        Ok(())
    }

    /// A failure also names the first tensor that leaves float16's range.
    fn with_overflow(&self, mut check: Check, worst: &Worst) -> Check {
        if check.failed()
            && let Some(cause) =
                overflow::first_out_of_range(self.loader, &self.pair.noclip, &worst.call.call)
        {
            check.detail = check.detail.map(|problem| format!("{problem}: {cause}"));
        }
        check
    }
}
