//! A decoder's audio in windows and in chunks.

use super::trial::{Gap, NoSeam, Trial, Windowed};
use crate::artifacts::Kind;
use crate::audio::quantise::FULL_SCALE;
use crate::backend::{GraphSource, Runnable};
use crate::codec::{Chunking, Latent, Scheduler, Sequence, StreamState};
use crate::passes::limiter::is_binding;
use crate::passes::plain;
use crate::time::{self, Hop};
use crate::verify::cases::call::Case;
use crate::verify::cases::material::Material;
use crate::verify::evidence::graphs::{in_float32, may_attend};
use crate::verify::evidence::loader::Loader;
use crate::verify::evidence::raw::RawAudio;
use crate::verify::evidence::store::{Store, Stored};
use anyhow::Result;
use ndarray::s;
use std::ops::Range;

/// In latents, after a first chunk that leaves the start of the stream behind.
const CHUNKS: [usize; 6] = [1, 3, 2, 1, 5, 2];
/// A signal for a decoder with state is so many times as long as that state.
const STATE_LENGTHS: usize = 3;

pub struct DecoderSeams {
    pub may_attend: bool,
    /// Whether the gaps are those of a float32 form on the CPU, since rounding is no seam.
    pub is_narrow: bool,
    /// A built-in signal and the user's, as far as there are finite ones.
    pub signals: Vec<Result<OnSignal, NoSeam>>,
}

pub struct OnSignal {
    pub signal: String,
    pub windows: Result<Windowed, NoSeam>,
    pub chunks: Gap,
    pub streamed_latents: usize,
    /// Of a narrow decoder's own windows and chunks, against one call in float32.
    pub narrow_error_db: Option<f64>,
}

struct Signal {
    name: String,
    latent: Latent,
    trial: Trial,
    takes_windows: bool,
    /// The latents of its stream, if a shorter one will do.
    short_stream: Option<usize>,
}

struct Delivered {
    /// With the latents at which they join.
    windows: Option<(Stored, Vec<usize>)>,
    chunks: Stored,
}

/// `decoder` runs `model`.
pub fn of_decoder(
    (loader, material): (&Loader, &Material),
    mut decoder: Scheduler,
    model: &Runnable,
    raw: &RawAudio,
) -> Result<DecoderSeams> {
    let (store, mut signals) = (&Store::new()?, Vec::new());
    if !decoder.can_stream() {
        signals.push(Err(NoSeam::NotWindowed));
    } else {
        log::info!("decoding in windows and in chunks");
        let past_state = past_its_state(&decoder, model)?;
        for (case, example) in telling_cases(raw, &decoder) {
            signals.push(
                match Signal::plan(material, &mut decoder, (case, &example), past_state)? {
                    Ok(signal) => Ok((
                        signal.deliver(&mut decoder, signal.trial.profile, store)?,
                        signal,
                    )),
                    Err(why) => Err(why),
                },
            );
        }
    }
    let has_any = signals.iter().any(Result::is_ok);
    let wide = has_any
        .then(|| in_float32(model, &None))
        .transpose()?
        .flatten();
    if let Some(wide) = &wide {
        drop(decoder);
        decoder = loader.decoder_on_cpu(wide)?;
    }
    let is_too_long = signals
        .iter()
        .flatten()
        .any(|(_, it)| it.trial.is_past_profiles);
    let without_profiles = is_too_long.then(|| {
        let graph = wide.as_ref().unwrap_or(model).clone();
        loader.decoder_on_cpu(&Runnable {
            profiles: Vec::new(),
            ..graph
        })
    });
    let (mut without_profiles, is_narrow) = (without_profiles.transpose()?, wide.is_some());
    let compared = signals.into_iter().map(|signal| match signal {
        Ok((own, signal)) => signal
            .compare(
                &own,
                (&mut decoder, without_profiles.as_mut()),
                is_narrow,
                store,
            )
            .map(Ok),
        Err(why) => Ok(Err(why)),
    });
    Ok(DecoderSeams {
        signals: compared.collect::<Result<_>>()?,
        may_attend: may_attend(model)?,
        is_narrow,
    })
}

/// The latents that take a decoder well past its state, if its graph can take them in one call.
fn past_its_state(decoder: &Scheduler, model: &Runnable) -> Result<Option<usize>> {
    let signal = &decoder.tracks()?.timed[0];
    let time = signal.time_axis().zip(decoder.session.input(&signal.name));
    let is_open = time
        .is_some_and(|(axis, input)| input.dims.get(axis).is_none_or(|it| it.fixed().is_none()));
    let graph = model
        .graph
        .as_ref()
        .filter(|_| is_open && decoder.session.has_own_state());
    let Some(model) = graph.map(GraphSource::load).transpose()? else {
        return Ok(None);
    };
    let (graph, inputs) = (
        &model.graph,
        decoder.spec.time_inputs(Kind::Dec, &model.graph),
    );
    let mut states = graph.fed_inputs();
    states.retain(|input| graph.is_state_input(input.name()) && !is_binding(input.name()));
    Ok(Some(
        STATE_LENGTHS * time::state_length(&plain::form(&model), &inputs, &states),
    ))
}

/// Among the built-in cases and among the user's, a long one that makes the limiter act. Then every
/// other of the user's that has a seam.
pub fn telling_cases<'r>(raw: &'r RawAudio, decoder: &Scheduler) -> Vec<(&'r Case, Latent)> {
    let mut heard = Vec::from_iter(
        raw.calls
            .iter()
            .filter(|it| it.is_heard && !it.peak.is_nan()),
    );
    heard.sort_by_key(|recorded| {
        let length = recorded
            .call
            .case
            .latent()
            .map_or(0, |latent| latent.length());
        let ceiling = decoder.spec.params().ceiling.linear();
        std::cmp::Reverse((recorded.peak > ceiling, recorded.peak > 1e-3, length))
    });
    heard.sort_by_key(|recorded| recorded.call.case.is_given());
    let mut chosen: Vec<(&Case, Latent)> = Vec::new();
    for case in heard.into_iter().map(|recorded| &*recorded.call.case) {
        let is_first = chosen
            .iter()
            .all(|(other, _)| other.is_given() != case.is_given());
        let is_new = case.is_given() && chosen.iter().all(|(other, _)| !std::ptr::eq(*other, case));
        let whole = (is_first || is_new).then(|| case.whole(decoder)).flatten();
        let tells = |latent: &Latent| is_first || latent.length() > decoder.spec.codec.window;
        chosen.extend(whole.filter(tells).map(|latent| (case, latent)));
    }
    chosen
}

pub fn in_steps(decoder: &Scheduler, mut samples: Vec<f32>) -> Vec<f32> {
    let step = FULL_SCALE / decoder.format().full_scale();
    samples.iter_mut().for_each(|sample| *sample *= step);
    samples
}

impl Signal {
    /// It starts with the example, and the user's own is taken whole.
    fn plan(
        material: &Material,
        decoder: &mut Scheduler,
        (case, example): (&Case, &Latent),
        past_state: Option<usize>,
    ) -> Result<Result<Self, NoSeam>> {
        decoder.chunking = Chunking::Windows;
        let (lengths, has_state) = (
            decoder.geometry(None)?.lengths,
            decoder.session.has_own_state(),
        );
        let own = usize::from(case.is_given()) * example.length().min(lengths.most());
        let wanted = own.max(past_state.unwrap_or(0));
        let trial = Trial::plan(material, decoder, wanted, past_state.is_some())?;
        // Where no profile holds a window, what is too long for one call is refused.
        let takes_windows = decoder.spec.codec.windowed
            && (has_state || decoder.windows(trial.length, None).is_ok());
        if (takes_windows || has_state) && !trial.holds_a_seam(has_state) {
            return Ok(Err(NoSeam::TooShort { has_state }));
        }
        let mut latent =
            (decoder.tracks()?).random(example.width(), trial.length, 0, Some(example))?;
        let own = s![.., ..example.length().min(trial.length)];
        latent
            .values
            .slice_mut(own)
            .assign(&example.values.slice(own));

        let first = (trial.overlap[1] + 2).max(lengths.least());
        let short =
            (first + lengths.least() * CHUNKS.iter().sum::<usize>()).next_multiple_of(lengths.step);
        // A short stream is enough, unless one call cannot hold even that.
        let is_short = short <= trial.one_call.len() || trial.one_call.start == 0;
        Ok(Ok(Self {
            name: format!("{:?}", case.name),
            latent,
            takes_windows,
            short_stream: is_short.then_some(short.min(trial.one_call.len())),
            trial,
        }))
    }

    fn deliver(
        &self,
        decoder: &mut Scheduler,
        profile: Option<usize>,
        store: &Store,
    ) -> Result<Delivered> {
        let (mut windows, mut samples) = (None, Vec::new());
        if self.takes_windows {
            decoder.decode(&self.latent, profile, |piece| {
                piece.append(&mut samples, 1.0)
            })?;
            let audio = store.keep(&in_steps(decoder, std::mem::take(&mut samples)))?;
            windows = Some((audio, self.trial.cuts(decoder, profile)?));
        }
        let (length, mut stream, mut start) = (
            self.short_stream.unwrap_or(self.trial.length),
            StreamState::default(),
            0,
        );
        let mut sizes = [self.trial.overlap[1] + 2]
            .into_iter()
            .chain(CHUNKS.into_iter().cycle());
        while let Some(size) = sizes.next().filter(|_| start < length) {
            let end = length.min(start + size);
            let chunk = Latent::copy_of(&self.latent, start..end)?;
            let outcomes = decoder.push(&mut [&mut stream], &[&chunk], |_, piece| {
                piece.append(&mut samples, 1.0)
            });
            outcomes?.into_iter().collect::<Result<()>>()?;
            start = end;
        }
        decoder.flush(&mut stream, |piece| piece.append(&mut samples, 1.0))?;
        let chunks = store.keep(&in_steps(decoder, samples))?;
        Ok(Delivered { windows, chunks })
    }

    /// `exact` is the decoder under test, or its float32 form if it `is_narrow`.
    fn compare(
        &self,
        own: &Delivered,
        (exact, without_profiles): (&mut Scheduler, Option<&mut Scheduler>),
        is_narrow: bool,
        store: &Store,
    ) -> Result<OnSignal> {
        let (trial, format) = (&self.trial, exact.format());
        let in_float32 = is_narrow
            .then(|| self.deliver(exact, None, store))
            .transpose()?;
        let profile = trial
            .profile
            .filter(|_| !is_narrow && without_profiles.is_none());
        let reference = without_profiles.unwrap_or(exact);
        let (mut channels, hop): (usize, Hop) = (0, reference.geometry(None)?.hop);
        let mut one_call = |span: Range<usize>| {
            let audio = reference.call_on(&self.latent, span, profile)?;
            channels = audio.shape()[2];
            anyhow::Ok(in_steps(reference, audio.into_emitted(format)?))
        };
        let is_needed = self.takes_windows || self.short_stream.is_none();
        let long = is_needed
            .then(|| one_call(trial.one_call.clone()))
            .transpose()?
            .unwrap_or_default();
        let short = self
            .short_stream
            .map(|length| one_call(0..length))
            .transpose()?;
        let gaps = |delivered: &Delivered| {
            let against_long = |audio: &Stored, cuts: &[usize]| {
                anyhow::Ok(trial.gap([&audio.read()?, &long], (hop, channels), cuts))
            };
            let windows = delivered
                .windows
                .as_ref()
                .map(|(audio, cuts)| against_long(audio, cuts));
            let chunks = match &short {
                Some(short) => Gap::between(&delivered.chunks.read()?, short, &[]),
                None => against_long(&delivered.chunks, &[])?,
            };
            anyhow::Ok((windows.transpose()?, chunks))
        };
        let own = gaps(own)?;
        let narrow_error_db = own
            .0
            .iter()
            .fold(own.1.error_db, |worst, gap| worst.max(gap.error_db));
        let (windows, chunks) = in_float32.as_ref().map_or(Ok(own), gaps)?;
        Ok(OnSignal {
            signal: self.name.clone(),
            windows: windows
                .map(|gap| trial.windowed(self.name.clone(), gap))
                .ok_or(NoSeam::NotWindowed),
            chunks,
            streamed_latents: self.short_stream.unwrap_or(trial.length),
            narrow_error_db: is_narrow.then_some(narrow_error_db),
        })
    }
}
