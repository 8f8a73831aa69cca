//! The codec route: each latent goes through both decoders, as a user's audio does.
//!
//! One model is loaded at a time, with the raw audio waiting on disk, so that the full-size SAME-L
//! fits in the memory of one.

use super::behaviour::Tested;
use super::calls::{Call, Case, Input};
use super::exactness::{Observed, Tally};
use super::measure::Distance;
use super::quantiser::Forms;
use super::suite::{Level, Route};
use super::{Pair, Verifier};
use crate::executor::{Executor, Sizing};
use crate::files::Spool;
use crate::onnx::Model;
use crate::report::{Bound, Check, PrecisionError, finite};
use crate::runtime::codec::{Chunking, MOST_LATENTS};
use crate::runtime::profile::Shapes;
use crate::runtime::windows::Window;
use crate::runtime::{Runner, Tensor, Tensors};
use anyhow::{Context, Result, bail, ensure};
use std::ops::Range;
use std::rc::Rc;

const WINDOWS_CHECK: &str = "codec.windows";
const LEAST_WINDOWS_COSINE: f64 = 0.999;

/// What the noclip decoder made of each call.
pub struct RawAudio {
    calls: Vec<(Call, [usize; 3], Range<usize>)>,
    /// How many of them are the cases' own windows. The rest serve the windows check.
    planned: usize,
    profiles: usize,
    samples: Spool,
}

impl RawAudio {
    pub fn channels(&self) -> Option<usize> {
        self.calls.first().map(|(_, shape, _)| shape[2])
    }

    /// Runs a call and keeps its output, `[batch, time, channels]`.
    fn record(&mut self, call: Call, noclip: &mut dyn Runner, verifier: &Verifier) -> Result<Vec<f32>> {
        let output = first(call.run(noclip, verifier.subject.params.ceiling)?)?;
        let shape = match *output.shape() {
            [batch @ (1..), frames @ (1..), channels @ 1..=64] => [batch, frames, channels],
            ref other => bail!("the noclip decoder: expected audio of shape [1, frames, channels], found {other:?}"),
        };
        let raw = output.into_f32().context("the noclip decoder's output (are --limited and --noclip swapped?)")?;
        self.calls.push((call, shape, self.samples.rows()..self.samples.rows() + raw.len()));
        self.samples.append(&raw)?;
        Ok(raw)
    }
}

fn first(outputs: Vec<Tensor>) -> Result<Tensor> {
    outputs.into_iter().next().context("the decoder has no output")
}

impl Verifier<'_> {
    fn with_sizing<T>(&self, calls: &[&Case], open: impl FnOnce(Sizing) -> T) -> T {
        let tensors = calls
            .iter()
            .filter_map(|case| if let Input::Tensors(tensors) = &case.input { Some(&**tensors) } else { None });
        match &tensors.collect::<Vec<&Tensors>>()[..] {
            [] => open(Sizing::Latents { steps: 1, window: self.subject.codec.window }),
            sets => open(Sizing::Inputs(sets)),
        }
    }

    pub(super) fn open_like(
        &self,
        raw: &RawAudio,
        open: impl FnOnce(Sizing) -> Result<Box<dyn Runner>>,
    ) -> Result<Box<dyn Runner>> {
        self.with_sizing(&raw.calls.iter().map(|(call, ..)| &*call.case).collect::<Vec<_>>(), open)
    }

    /// With `cases` None, seeded random latents stand in.
    pub(super) fn decode_raw(
        &self,
        pair: &Pair,
        cases: Option<Vec<Case>>,
        checks: &mut Vec<Check>,
    ) -> Result<RawAudio> {
        log::info!("decoding without the limiter");
        let mut noclip = self.with_sizing(&cases.iter().flatten().collect::<Vec<_>>(), |sizing| {
            self.executor.open(&pair.noclip, sizing)
        })?;
        let cases: Vec<Rc<Case>> =
            cases.map_or_else(|| self.random_cases(&*noclip), Ok)?.into_iter().map(Rc::new).collect();
        let calls = self.plan_calls(&cases, &*noclip)?;
        ensure!(
            cases.is_empty() || !calls.is_empty(),
            "no profile of {} takes any of the inputs",
            pair.noclip.display()
        );
        let left_out = cases.iter().filter(|case| !calls.iter().any(|call| Rc::ptr_eq(&call.case, case)));
        if let Some(case) = left_out.max_by_key(|case| case.is_given) {
            let reason = format!("no profile of the engine takes {:?}", case.name);
            ensure!(!case.is_given, reason);
            checks.push(Check::skipped("codec.every-case", reason));
        }
        let mut raw = RawAudio {
            calls: Vec::new(),
            planned: calls.len(),
            profiles: noclip.profiles().len(),
            samples: Spool::new(1)?,
        };
        for call in &calls {
            raw.record(call.clone(), &mut *noclip, self)?;
        }
        if let Some((example, shape, _)) = raw.calls.first().cloned() {
            let (example, inputs) = (&example, example.inputs(&*noclip, self.subject.params.ceiling)?);
            let shapes = Shapes(inputs.iter().map(|(name, value)| (name.clone(), value.sizes())).collect());
            let kept = pair.contract.check_call(&shapes, &noclip.outputs()[0].name, &shape);
            kept.context("the decoder breaks its recipe's contract")?;
            let graph = pair.graphs.as_ref().map(|[_, noclip]| noclip.as_path());
            checks.extend(self.decoder_behaviour(Tested { runner: &mut *noclip, group: "noclip", graph }, example)?);
            checks.push(self.check_windows(&cases, &mut *noclip, &mut raw)?);
        }
        Ok(raw)
    }

    /// Stitched windows against one call on the same, evenly padded, latents. That call joins `raw`.
    fn check_windows(&self, cases: &[Rc<Case>], noclip: &mut dyn Runner, raw: &mut RawAudio) -> Result<Check> {
        let codec = &self.subject.codec;
        let latent_of = |case: &Rc<Case>| {
            if let Input::Latent(latent) = &case.input { Some((case.clone(), latent.clone())) } else { None }
        };
        let longest = cases.iter().filter_map(latent_of).max_by_key(|(_, latent)| latent.rows());
        let Some((case, latent)) = longest.filter(|(_, latent)| latent.rows() > codec.window) else {
            return Ok(Check::skipped(
                WINDOWS_CHECK,
                format!("no signal or --latent is longer than one window of {} latents", codec.window),
            ));
        };
        // One call takes memory in proportion to its length.
        let most = if self.material.selection.level == Level::Nightly {
            (6 * codec.window).min(MOST_LATENTS)
        } else {
            codec.window + 2
        };
        let length = latent.rows().min(most);
        let mut windows = codec.decoder_windows(length, Chunking::Windows)?;
        windows.insert(0, Window { span: 0..length.next_multiple_of(2), keep: 0..length });
        // Two profiles give slightly different numbers, so all the calls are in one.
        let in_profile = |profile| -> Vec<Call> {
            windows.iter().map(|window| Call { case: case.clone(), window: window.clone(), profile }).collect()
        };
        let mut choices = self.profiles(noclip)?.into_iter().map(in_profile);
        let Some(mut calls) = choices.find(|calls| calls.iter().all(|call| call.fits(noclip))) else {
            return Ok(Check::skipped(WINDOWS_CHECK, format!("no profile takes {length} latents and their windows")));
        };
        let one_call = calls.remove(0);
        let whole = raw.record(one_call.clone(), noclip, self)?;
        let per_latent = whole.len() / one_call.window.span.len();
        let mut distance = Distance::default();
        for call in calls {
            let is_same = |done: &Call| {
                Rc::ptr_eq(&done.case, &case) && done.window.span == call.window.span && done.profile == call.profile
            };
            let part = match raw.calls.iter().find(|(done, ..)| is_same(done)) {
                Some((_, _, samples)) => raw.samples.read(samples.clone())?,
                None => first(call.run(noclip, self.subject.params.ceiling)?)?.into_f32()?,
            };
            let kept = part
                .get(call.window.kept(per_latent))
                .context("the decoder's output is not in proportion to its input")?;
            distance.add(whole[call.window.keep.start * per_latent..].iter().copied(), kept.iter().copied());
        }
        let check = Check::new(WINDOWS_CHECK, distance.cosine(), Bound::AtLeast(LEAST_WINDOWS_COSINE), "cosine");
        Ok(check.on_failure(|| {
            format!("{length} latents of {:?} decode differently in windows and in one call", case.name)
        }))
    }

    /// Returns a tally per profile, and the first call that was not exact.
    pub(super) fn compare_limited(
        &self,
        pair: &Pair,
        raw: &RawAudio,
        mut forms: Option<&mut Forms>,
        checks: &mut Vec<Check>,
    ) -> Result<(Vec<Tally>, Option<Call>)> {
        let Some((example, ..)) = raw.calls.first() else { return Ok((Vec::new(), None)) };
        log::info!("decoding with the limiter");
        let mut limited = self.open_like(raw, |sizing| self.executor.open(&pair.limited, sizing))?;
        let profiles = limited.profiles().len();
        ensure!(profiles == raw.profiles, "the limited engine has {profiles} profiles, and its twin {}", raw.profiles);
        let (mut tallies, mut first_inexact): (Vec<Tally>, _) = (Vec::new(), None);
        for (number, (call, shape @ [_, frames, channels], samples)) in raw.calls.iter().enumerate() {
            let output = first(call.run(&mut *limited, self.subject.params.ceiling)?)?;
            let found = output.shape().to_vec();
            let pcm = output.into_pcm().context("the limited decoder's output (graft a float decoder with --pcm)")?;
            ensure!(
                found == shape,
                "{:?}: the limited decoder emits the shape {found:?}, and the noclip decoder {shape:?}",
                call.case.name
            );
            let at = tallies.iter().position(|tally| tally.profile == call.profile).unwrap_or_else(|| {
                tallies.push(Tally::new(Route::Codec, call.profile, self.expectation));
                tallies.len() - 1
            });
            // The quantisers see each window once, and not again in another profile or in one call.
            let is_new = number < raw.planned && call.profile == example.profile;
            let first_frame = call.window.span.start * frames / call.window.span.len();
            let audio = raw.samples.read(samples.clone())?;
            for (raw, pcm) in audio.chunks(frames * channels).zip(pcm.chunks(frames * channels)) {
                let exact =
                    tallies[at].add(&Observed { case: &call.case.name, first_frame, channels: *channels, raw, pcm });
                if let (Some(forms), Some(exact), true) = (&mut forms, exact, is_new) {
                    forms.add(raw, &exact)?;
                }
            }
            if first_inexact.is_none() && !tallies[at].is_exact() {
                first_inexact = Some(call.clone());
            }
        }
        checks
            .extend(self.decoder_behaviour(Tested { runner: &mut *limited, group: "limited", graph: None }, example)?);
        Ok((tallies, first_inexact))
    }

    /// The raw audio against that of the same decoder in float32, over about one window of latents.
    pub(super) fn precision_error(&self, float32: &Model, raw: &RawAudio) -> Result<PrecisionError> {
        log::info!("decoding in float32, for comparison");
        let mut reference =
            self.open_like(raw, |sizing| Executor::cpu(&self.executor.native).open_model(float32.clone(), sizing))?;
        let (mut distance, mut latents) = (Distance::default(), 0);
        for (call, _, samples) in &raw.calls {
            if latents < self.subject.codec.window / 2 {
                latents += call.window.span.len();
                distance.add(
                    first(call.run(&mut *reference, self.subject.params.ceiling)?)?.into_f32()?,
                    raw.samples.read(samples.clone())?,
                );
            }
        }
        Ok(PrecisionError {
            error_to_signal_db: finite(distance.error_to_signal_db()),
            simulated: self.executor.gpu.is_none(),
        })
    }
}
