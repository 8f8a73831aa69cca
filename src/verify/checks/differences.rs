//! The samples that are further from an expectation than it allows.

use super::expectation::Expectation;
use crate::report::{Excerpt, Mismatch, Sample};
use crate::verify::evidence::store::Emitted;
use anyhow::Result;
use std::collections::HashMap;

const EXCERPT_SECONDS: f64 = 0.25;

/// One signal of one call, interleaved.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub case: &'a str,
    /// Where the call starts in its case.
    pub first_frame: usize,
    pub channels: usize,
    pub raw: &'a [f32],
    /// As it was emitted, and lined up with `raw`.
    pub pcm: &'a [f32],
}

/// Hands over each signal of a call, with its place in the batch.
pub fn each_signal(
    call: &Emitted,
    mut each: impl FnMut(usize, &Observed) -> Result<()>,
) -> Result<()> {
    let (raw, pcm) = (call.raw.read()?, call.pcm.read()?);
    let [raw, pcm] = [&raw, &pcm].map(|all| all.chunks((call.frames * call.channels).max(1)));
    raw.zip(pcm)
        .enumerate()
        .try_for_each(|(entry, (raw, pcm))| {
            each(
                entry,
                &Observed {
                    case: &call.case,
                    first_frame: call.first_frame,
                    channels: call.channels,
                    raw,
                    pcm,
                },
            )
        })
}

#[derive(Default)]
pub struct Differences {
    pub count: u64,
    /// In LSBs, over all samples, allowed or not.
    pub largest: f64,
    /// Where the fault starts in the case of the worst sample.
    pub first: Option<Sample>,
    /// By case: its first sample that counts, and whether that is more than rounding.
    starts: HashMap<String, (Sample, bool)>,
    pub worst: Option<(Sample, Excerpt)>,
}

impl Differences {
    /// Without its command and its files, which a run adds at its end.
    pub fn mismatch(&self) -> Option<Mismatch> {
        let (worst, excerpt) = self.worst.clone()?;
        Some(Mismatch {
            count: self.count,
            first: self.first.clone()?,
            worst,
            tolerance_that_would_pass_lsb: self.largest.ceil() as u32,
            repeat: String::new(),
            excerpts: Vec::new(),
            excerpt: Some(excerpt),
        })
    }

    /// `allowed` is in LSBs.
    pub fn add(
        &mut self,
        call: &Observed,
        expectation: &Expectation,
        allowed: f64,
        expected: impl Fn(usize) -> f32,
    ) {
        let (rate, lsb) = (
            f64::from(expectation.params.sample_rate()),
            expectation.lsb(),
        );
        let sample = |at: usize| {
            let frame = (call.first_frame + at / call.channels) as u64;
            Sample {
                case: call.case.into(),
                frame,
                seconds: frame as f64 / rate,
                channel: at % call.channels,
                expected: expected(at),
                actual: call.pcm[at],
            }
        };
        let (mut worst, mut start, rounding) = (None, None, expectation.reference_tolerance());
        for at in (0..call.pcm.len()).filter(|&at| call.pcm[at] != expected(at)) {
            // A NaN is as far off as anything can be.
            let distance = (f64::from(call.pcm[at]) - f64::from(expected(at))).abs() / lsb;
            let distance = distance.min(f32::MAX.into());
            if distance > allowed {
                self.count += 1;
                if start
                    .is_none_or(|(_, is_serious): (usize, bool)| !is_serious && distance > rounding)
                {
                    start = Some((at, distance > rounding));
                }
                if distance > self.largest {
                    worst = Some(at);
                }
            }
            self.largest = self.largest.max(distance);
        }
        if let Some((at, is_serious)) = start
            && self
                .starts
                .get(call.case)
                .is_none_or(|(_, was_serious)| is_serious && !was_serious)
        {
            self.starts
                .insert(call.case.into(), (sample(at), is_serious));
        }
        if let Some(at) = worst {
            self.first = self.starts.get(call.case).map(|(sample, _)| sample.clone());
            let frame_start = at - at % call.channels;
            let reach = (EXCERPT_SECONDS * rate) as usize * call.channels;
            let around = frame_start.saturating_sub(reach)..call.pcm.len().min(frame_start + reach);
            let excerpt = Excerpt {
                channels: call.channels,
                worst_frame: (frame_start - around.start) / call.channels,
                raw: call.raw[around.clone()].into(),
                actual: call.pcm[around.clone()].into(),
                expected: around.map(&expected).collect(),
            };
            self.worst = Some((sample(at), excerpt));
        }
    }
}
