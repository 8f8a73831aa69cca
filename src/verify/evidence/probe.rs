//! The limited decoder with its raw audio as a further output, so that both come from one trunk.

use super::graphs::Cut;
use super::loader::Loader;
use super::raw::RawAudio;
use super::store::{Emitted, Store};
use crate::audio::first_non_finite;
use crate::backend::{GraphSource, Runnable};
use crate::passes::cut::{self, PROBE_OUTPUT};
use crate::verify::cases::call::Call;
use anyhow::{Context, Result, ensure};

/// Under this peak, a decoder is silent and not quiet.
const QUIETEST_DRIVEN: f32 = 1e-6;

pub struct Probe<'a> {
    pub loader: &'a Loader<'a>,
    pub limited: &'a Runnable,
    pub cut: &'a Cut<'a>,
    pub raw: &'a RawAudio,
}

impl Probe<'_> {
    pub fn repeat(&self, call: &Call) -> Result<Emitted> {
        log::info!("running a probe to find the cause");
        self.run(call, &call.case.name, None)
    }

    /// A decoder that stays under the ceiling is driven over it by a gain after its last layer, so
    /// that the limiter is still proved in its place. None if no gain would do that.
    pub fn louder(&self, profile: Option<usize>) -> Result<Option<Emitted>> {
        let ceiling = self.loader.spec().params().ceiling;
        let loudest = self
            .raw
            .typical_among(ceiling, |it| it.call.profile == profile);
        let Some(loudest) = loudest.filter(|it| it.peak > QUIETEST_DRIVEN && !ceiling.is_off())
        else {
            return Ok(None);
        };
        log::info!("driving the limiter with a gain, since the raw audio stays under the ceiling");
        // A power of two changes no digit of the audio.
        let gain = (2.0 * ceiling.linear() / loudest.peak).log2().ceil().exp2();
        self.run(&loudest.call, "derived/louder", Some(gain))
            .map(Some)
    }

    fn run(&self, call: &Call, case: &str, gain: Option<f32>) -> Result<Emitted> {
        let mut model = self.cut.limited.clone();
        cut::probe(&mut model, self.cut.splice)?;
        if let Some(gain) = gain {
            cut::amplify(&mut model, self.cut.splice, gain)?;
        }
        let probe = self
            .limited
            .with_graph(GraphSource::Memory(Box::new(model)));
        let mut decoder = self.loader.decoder(&probe, &self.raw.cases)?;
        let session = &mut decoder.session;
        let profile = call
            .profile
            .map(|number| number.min(session.profile_choices().len() - 1));
        let outputs = session.run(call.decoder_inputs()?, profile)?;
        let place = session.place_of_output(PROBE_OUTPUT);
        let raw = outputs[place.context("the probe has no raw output")?].clone();
        let (frames, channels) = (raw.shape()[1], raw.shape()[2]);
        let pcm = decoder
            .lined_up(outputs)?
            .into_emitted(self.loader.spec().output().format)?;
        let raw = raw.into_f32()?;
        ensure!(
            first_non_finite(&raw).is_none(),
            "its raw audio holds NaN or infinity"
        );
        let store = Store::new()?;
        Ok(Emitted {
            case: case.into(),
            first_frame: 0,
            frames,
            channels,
            raw: store.keep(&raw)?,
            pcm: store.keep(&pcm)?,
        })
    }
}
