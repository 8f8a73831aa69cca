//! Tries other forms of a float32 decoder on the inputs that a verification would judge it by.

use super::loader::Loader;
use super::raw::{RawAudio, Recorded};
use super::{encoder, noclip, overflow, precision};
use crate::backend::{Backend, GraphSource, Runnable};
use crate::codec::Scheduler;
use crate::onnx::Model;
use crate::passes::precision::search::Extent;
use crate::verify::cases::call::Call;
use crate::verify::cases::material::Material;
use crate::verify::subject::Subject;
use anyhow::{Context, Result, ensure};

const EXCERPT_SECONDS: usize = 2;

pub struct Audition<'a> {
    loader: Loader<'a>,
    float32: &'a Runnable,
    raw: RawAudio,
    /// A short call's place among those of `raw`.
    excerpt: usize,
}

impl<'a> Audition<'a> {
    /// Only the subject's noclip decoder and its encoder are run.
    pub fn new(
        backend: &'a dyn Backend,
        subject: &'a Subject,
        material: &'a Material,
    ) -> Result<Self> {
        let loader = Loader::new(backend, &subject.spec, &material.selection);
        let pair = subject.decoders.as_ref().context("there is no decoder")?;
        let encoded = subject
            .encoder
            .as_ref()
            .map(|model| encoder::cases(&loader, material, model));
        let (mut decoder, mut raw, _) =
            noclip::record_cases(&loader, material, pair, encoded.transpose()?)?;
        let judged = precision::compared_calls(&subject.spec.codec, &raw);
        ensure!(
            judged.iter().all(|call| !call.peak.is_nan()),
            "the float32 decoder's audio is not finite"
        );
        let loudest = judged
            .into_iter()
            .max_by(|a, b| a.peak.total_cmp(&b.peak))
            .context("no case goes through the codec")?;
        let excerpt = raw.record(around_the_peak(&decoder, loudest)?, false, &mut decoder)?;
        Ok(Self {
            loader,
            float32: &pair.noclip,
            raw,
            excerpt,
        })
    }

    /// Over the built-in cases too, which a verification needs to be finite.
    pub fn peaks(&self, float32: Model, tensors: &[&str]) -> Result<Vec<f64>> {
        overflow::peaks(&self.loader, float32, tensors, &self.raw.all_calls())
    }

    pub fn error_db(&self, candidate: Model, extent: Extent) -> Result<f64> {
        let calls = match extent {
            Extent::Excerpt => vec![&self.raw.calls[self.excerpt]],
            Extent::Whole => precision::compared_calls(&self.loader.spec().codec, &self.raw),
        };
        let candidate = self
            .float32
            .with_graph(GraphSource::Memory(Box::new(candidate)));
        let worst = precision::worst_error(&self.loader, &candidate, &self.raw, &calls)?;
        Ok(worst.map_or(f64::NAN, |worst| worst.error_db))
    }
}

/// A shorter call of the same case, where the decoder takes one.
fn around_the_peak(decoder: &Scheduler, recorded: &Recorded) -> Result<Call> {
    let (call, span) = (&recorded.call, &recorded.call.window.span);
    let wanted = EXCERPT_SECONDS * decoder.spec.params().sample_rate() as usize
        / decoder.spec.codec.samples_per_latent;
    let is_taken = |length: &usize| {
        decoder
            .geometry(call.profile)
            .is_ok_and(|it| it.lengths.takes(*length))
    };
    let Some(length) = (wanted.max(2).next_multiple_of(2)..span.len())
        .step_by(2)
        .find(is_taken)
    else {
        return Ok(call.clone());
    };
    let audio = recorded.audio.read()?;
    let peak_at = audio
        .iter()
        .position(|sample| sample.abs() == recorded.peak)
        .unwrap_or(0);
    let offset = (peak_at * span.len() / audio.len())
        .saturating_sub(length / 2)
        .min(span.len() - length);
    let start = span.start + offset / 2 * 2;
    Ok(call.on(start..start + length))
}
