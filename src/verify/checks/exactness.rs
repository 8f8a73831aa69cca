//! Compares the PCM of each call with what the limiter should make of that call's raw audio.

use super::differences::{Differences, Observed, each_signal};
use super::expectation::{Expectation, Expected};
use super::true_peak::TruePeaks;
use crate::audio::{self, power_to_decibels};
use crate::limiter::BLOCK;
use crate::limiter::host::Limiter;
use crate::remedy::Remedy;
use crate::report::{CaseSummary, Check, Id, Test, Trace};
use crate::verify::cases::suite::Route;
use crate::verify::evidence::store::Emitted;
use anyhow::Result;

const TRACE_STEPS: usize = 400;

/// Everything seen on one route in one profile.
pub struct Tally {
    pub route: Route,
    /// None for a graph.
    pub profile: Option<usize>,
    expectation: Expectation,
    pub true_peaks: Option<TruePeaks>,
    pub cases: Vec<CaseSummary>,
    host: Differences,
    reference: Differences,
    ceiling: Differences,
    quiet: Differences,
    quiet_samples: u64,
    non_finite: u64,
    first_non_finite: Option<String>,
    /// With how telling it is: whether it failed, then how much was limited.
    trace: Option<((bool, u64), Trace)>,
}

impl Tally {
    pub fn new(route: Route, profile: Option<usize>, expectation: Expectation) -> Self {
        let [host, reference, ceiling, quiet] = std::array::from_fn(|_| Differences::default());
        Self {
            route,
            profile,
            expectation,
            true_peaks: TruePeaks::new(&expectation),
            cases: Vec::new(),
            host,
            reference,
            ceiling,
            quiet,
            quiet_samples: 0,
            non_finite: 0,
            first_non_finite: None,
            trace: None,
        }
    }

    pub fn with_calls(mut self, calls: &[Emitted]) -> Result<Self> {
        self.add_calls(calls).map(|()| self)
    }

    pub fn add_calls(&mut self, calls: &[Emitted]) -> Result<()> {
        calls.iter().try_for_each(|call| {
            each_signal(call, |_, signal| {
                self.add(signal);
                Ok(())
            })
        })
    }

    /// Whether every raw sample so far was finite and every PCM sample within its bound.
    pub fn is_exact(&self) -> bool {
        self.exact_checks().iter().all(|(check, _)| !check.failed())
    }

    pub fn is_engaged(&self) -> bool {
        self.cases.iter().any(|case| case.limited_samples > 0)
    }

    /// Whether no sample is wrong, however little was limited.
    pub fn is_right(&self) -> bool {
        let checks = self.checks();
        !checks.iter().any(|(check, _)| {
            check.failed() && !check.id.is(Test::Engaged) && !check.id.is(Test::Finite)
        })
    }

    /// The samples behind the failed check that is furthest off.
    pub fn worst_differences(&self) -> Option<&Differences> {
        let failed = self
            .checks()
            .into_iter()
            .filter(|(check, _)| check.failed());
        failed
            .filter_map(|(_, differences)| differences)
            .max_by(|a, b| a.largest.total_cmp(&b.largest))
    }

    /// Returns the float64 reference, unless the raw audio is not finite.
    pub fn add(&mut self, call: &Observed) -> Option<Vec<f64>> {
        let expectation = &self.expectation.clone();
        let (output, rate) = (expectation.output, expectation.params.sample_rate());
        if let Some(at) = audio::first_non_finite(call.raw) {
            self.non_finite += call.raw.iter().filter(|sample| !sample.is_finite()).count() as u64;
            let (frame, channel) = (call.first_frame + at / call.channels, at % call.channels);
            let place = format!(
                "{:?} at {:.6} s (frame {frame}), channel {channel}",
                call.case,
                frame as f64 / f64::from(rate)
            );
            self.first_non_finite
                .get_or_insert(format!("the first is {} in {place}", call.raw[at]));
            return None;
        }
        let Expected { host, exact, quiet } = expectation.of(call.raw, call.channels);
        let (host_before, reference_before) = (self.host.count, self.reference.count);
        let top = expectation.pcm_ceiling();
        self.host
            .add(call, expectation, expectation.host_tolerance(), |at| {
                host[at]
            });
        let allowed = expectation.reference_tolerance();
        self.reference
            .add(call, expectation, allowed, |at| output.emit_f64(exact[at]));
        self.ceiling
            .add(call, expectation, 0.0, |at| call.pcm[at].clamp(-top, top));
        if let Some(true_peaks) = &mut self.true_peaks {
            true_peaks.add(call.case, call.channels, call.pcm);
        }

        let is_quiet = |at: usize| quiet[at / (BLOCK * call.channels)];
        let untouched = |at: usize| output.emit(call.raw[at]);
        self.quiet
            .add(call, expectation, expectation.quiet_tolerance(), |at| {
                if is_quiet(at) {
                    untouched(at)
                } else {
                    call.pcm[at]
                }
            });
        self.quiet_samples += (0..call.raw.len()).filter(|&at| is_quiet(at)).count() as u64;

        let limited = (0..host.len())
            .filter(|&at| host[at] != untouched(at))
            .count() as u64;
        let differing = self.host.count - host_before;
        self.summarise(call, limited, differing);
        let rank =
            if self.reference.count > reference_before || expectation.bit_exact && differing > 0 {
                (true, 0)
            } else {
                (false, limited)
            };
        if self.trace.as_ref().is_none_or(|(best, _)| rank > *best) {
            self.trace = Some((rank, trace(call, expectation, &exact)));
        }
        Some(exact)
    }

    fn summarise(&mut self, call: &Observed, limited: u64, differing: u64) {
        let at = self
            .cases
            .iter()
            .rposition(|case| case.name == call.case)
            .unwrap_or_else(|| {
                self.cases.push(CaseSummary {
                    name: call.case.into(),
                    route: self.route.part().name(None, self.profile),
                    ..CaseSummary::default()
                });
                self.cases.len() - 1
            });
        let case = &mut self.cases[at];
        case.calls += 1;
        case.samples += call.pcm.len() as u64;
        case.limited_samples += limited;
        case.differing_samples += differing;
        let higher = |peak: f32, sample: &f32| peak.max(sample.abs());
        case.raw_peak = call.raw.iter().fold(case.raw_peak, higher);
        case.pcm_peak = call.pcm.iter().fold(case.pcm_peak, higher);
    }

    fn id(&self, test: Test) -> Id {
        test.of(self.route.part(), self.profile)
    }

    fn exact_checks(&self) -> [(Check, &Differences); 2] {
        let samples: u64 = self.cases.iter().map(|case| case.samples).sum();
        let differing = self.host.count as f64;
        let host = match self.expectation.bit_exact {
            true => self.id(Test::ExactHost).measured(differing),
            false => self
                .id(Test::NearHost)
                .measured(100.0 * differing / samples.max(1) as f64),
        };
        let allowed = self.expectation.reference_tolerance();
        let reference = self
            .id(Test::ExactReference)
            .within(self.reference.largest, allowed);
        [(host, &self.host), (reference, &self.reference)]
    }

    /// Each check, with the samples behind it where it has any.
    pub fn checks(&self) -> Vec<(Check, Option<&Differences>)> {
        let mut checks = Vec::new();
        if self.route == Route::Codec {
            let finite = self.id(Test::Finite).measured(self.non_finite as f64);
            let first = || self.first_non_finite.clone().unwrap_or_default();
            checks.push((finite.on_failure(first), None));
        }
        let limited: u64 = self.cases.iter().map(|case| case.limited_samples).sum();
        let highest = |peak: fn(&CaseSummary) -> f32| self.cases.iter().map(peak).reduce(f32::max);
        let engaged = self.id(Test::Engaged).measured(limited as f64);
        let engaged = engaged.on_failure(|| {
            let peak = highest(|case| case.raw_peak).unwrap_or(0.0);
            format!("the limiter never engaged (the raw peak is {peak:.4}), so nothing is proved")
        });
        checks.push((engaged.cured_by(Remedy::DriveHarder), None));
        let Some(peak) = highest(|case| case.pcm_peak) else {
            let skip = |test| {
                self.id(test)
                    .skipped("there was no finite raw audio to compare")
            };
            let tests = [
                Test::ExactHost,
                Test::ExactReference,
                Test::Ceiling,
                Test::Transparent,
            ];
            checks.extend(tests.map(|test| (skip(test), None)));
            return checks;
        };
        checks.extend(
            self.exact_checks()
                .map(|(check, samples)| (check, Some(samples))),
        );
        let top = self.expectation.pcm_ceiling().into();
        checks.push((
            self.id(Test::Ceiling).within(peak.into(), top),
            Some(&self.ceiling),
        ));
        if let Some(peaks) = &self.true_peaks {
            checks.push((peaks.check(self.id(Test::TruePeak)), None));
        }
        let transparent = self.id(Test::Transparent);
        checks.push(match self.quiet_samples {
            0 => (
                transparent.skipped("every sample was near an overshoot"),
                None,
            ),
            _ => (
                transparent.measured(self.quiet.count as f64),
                Some(&self.quiet),
            ),
        });
        checks
    }
}

/// A failure tells most, and after that the decoder's own audio.
pub fn most_telling_trace(tallies: Vec<Tally>) -> Option<Trace> {
    let traces = tallies.into_iter().rev().filter_map(|tally| {
        let ((failed, _), trace) = tally.trace?;
        Some(((failed, tally.route == Route::Codec), trace))
    });
    traces.max_by_key(|(rank, _)| *rank).map(|(_, trace)| trace)
}

fn trace(call: &Observed, expectation: &Expectation, exact: &[f64]) -> Trace {
    let rate = expectation.params.sample_rate();
    let block_gains = Limiter::new(&expectation.params, call.channels).block_gains(call.raw);
    let gains = &block_gains[1..block_gains.len() - 1];
    let blocks = gains.len().div_ceil(TRACE_STEPS).max(1);
    let samples = blocks * BLOCK * call.channels;
    let tidy = |value: f64| (((value * 1000.0).round() / 1000.0) as f32).min(f32::MAX);
    let lowest = |gains: &[f32]| {
        f64::from(gains.iter().copied().fold(1.0, f32::min)).max(audio::from_decibels(-400.0))
    };
    let largest_error = |(pcm, exact): (&[f32], &[f64])| {
        pcm.iter()
            .zip(exact)
            .map(|(&pcm, exact)| {
                (f64::from(pcm) - expectation.output.unrounded(*exact)).abs() / expectation.lsb()
            })
            .fold(0.0, f64::max)
    };
    Trace {
        case: call.case.into(),
        start_seconds: call.first_frame as f64 / f64::from(rate),
        step_seconds: (blocks * BLOCK) as f64 / f64::from(rate),
        gain_db: gains
            .chunks(blocks)
            .map(|gains| tidy(power_to_decibels(lowest(gains).powi(2))))
            .collect(),
        error_lsb: call
            .pcm
            .chunks(samples)
            .zip(exact.chunks(samples))
            .map(largest_error)
            .map(tidy)
            .collect(),
    }
}
