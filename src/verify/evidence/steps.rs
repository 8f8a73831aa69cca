//! What a step graph delivers, against one call on the same signal.

use super::graphs::{in_float32, may_attend};
use super::loader::Loader;
use super::raw::RawAudio;
use super::seams::{Gap, in_steps, telling_cases};
use super::store::{Store, Stored};
use crate::artifacts::{Kind, MOST_LATENTS};
use crate::audio::distance::Distance;
use crate::audio::quantise::FULL_SCALE;
use crate::backend::{GraphSource, Runnable, Tensor};
use crate::codec::{Chunking, Latent, Scheduler, Sequence, StreamState};
use crate::limiter::host::Limiter;
use crate::onnx::{DataType, Index, Model, Node, Patch};
use crate::passes::phase;
use crate::passes::record::Record;
use crate::passes::step::Steps;
use crate::verify::subject::Pair;
use anyhow::{Context, Result};
use ndarray::{Array2, s};

/// In periods. They start again at the end.
const CHUNKS: [usize; 9] = [1, 3, 2, 1, 5, 8, 2, 16, 33];
/// The latents of a built-in signal beyond its reach, for a model that has one or has none.
const BEYOND_THE_REACH: usize = 40;
const WITHOUT_A_REACH: usize = 300;

pub struct DecoderSteps {
    pub may_attend: bool,
    /// The float32 form on the CPU, as it is and with a gain before its limiter.
    pub exact: Vec<Compared>,
    pub driven: Vec<Compared>,
    /// The model itself. Empty where that is the float32 form on the CPU.
    pub own: Vec<Compared>,
}

pub struct Compared {
    pub signal: String,
    pub latents: usize,
    pub gap: Gap,
    /// The largest error that a running phase makes of rounding in its pitch, over the signal's RMS.
    pub drift: f64,
}

struct Signal {
    name: String,
    latent: Latent,
    /// Of one call, in float32.
    raw: Stored,
    drift: f64,
    is_given: bool,
}

pub fn of_decoder(
    loader: &Loader,
    (pair, model): (&Pair, &Runnable),
    raw: &RawAudio,
) -> Result<DecoderSteps> {
    log::info!("decoding as a stream");
    let (store, spec, wide) = (Store::new()?, loader.spec(), in_float32(model, &None)?);
    let (is_narrow, wide) = (wide.is_some(), wide.unwrap_or(model.clone()));
    let graph = wide
        .graph
        .as_ref()
        .context("the step engine has no graph")?
        .load()?;
    let steps = Steps::find(&graph.graph).context("the step graph does not say how it steps")?;

    let whole = in_float32(pair.before_tuning(), &None)?;
    let whole = whole.as_ref().unwrap_or(pair.before_tuning());
    let mut one_call = loader.decoder_on_cpu(whole)?;
    let rounded = whole
        .graph
        .as_ref()
        .map(|it| phase::with_rounded_terms(&it.load()?));
    let rounded = rounded
        .transpose()?
        .flatten()
        .map(|it| whole.with_graph(GraphSource::Memory(Box::new(it))));
    let mut rounded = rounded.map(|it| loader.decoder_on_cpu(&it)).transpose()?;
    let (mut signals, mut channels, mut level) = (Vec::new(), 1, 0.0);
    for (case, example) in telling_cases(raw, &one_call) {
        for (seed, length) in (0..).zip(lengths(&one_call, &steps, &example, case.is_given())?) {
            let mut latent =
                (one_call.tracks()?).random(example.width(), length, seed, Some(&example))?;
            let own = s![.., ..example.length().min(length) * usize::from(seed == 0)];
            latent
                .values
                .slice_mut(own)
                .assign(&example.values.slice(own));
            let audio = one_call.call_on(&latent, 0..length, None)?;
            channels = audio.shape()[2];
            let audio = audio.into_f32()?;
            let power = audio.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>();
            let rms = (power / audio.len() as f64).sqrt();
            if signals.is_empty() {
                level = rms as f32;
            }
            let drifted = rounded
                .as_mut()
                .map(|it| it.call_on(&latent, 0..length, None)?.into_f32());
            let drift = drifted
                .transpose()?
                .map(|it| Distance::between(&audio, &it).largest);
            signals.push(Signal {
                drift: drift.filter(|_| rms > 0.0).map_or(0.0, |it| it / rms),
                name: format!("{:?}", case.name),
                raw: store.keep(&audio)?,
                is_given: case.is_given(),
                latent,
            });
        }
    }
    drop((one_call, rounded));

    let compare =
        |mut decoder: Scheduler, signals: &[&Signal], raw: &dyn Fn(usize) -> Result<Vec<f32>>| {
            let (params, output) = (spec.params().with_streaming(false), spec.output());
            let delivered = streamed(&mut decoder, signals, steps.period)?;
            let each = delivered.into_iter().enumerate().map(|(at, delivered)| {
                let wanted =
                    Limiter::new(&params, channels).limit(&raw(at)?, |sample| output.emit(sample));
                let [found, wanted] = [delivered, wanted].map(|it| in_steps(&decoder, it));
                Ok(Compared {
                    signal: signals[at].name.clone(),
                    latents: signals[at].latent.length(),
                    gap: Gap::between(&found, &wanted, &[]),
                    drift: signals[at].drift,
                })
            });
            each.collect::<Result<Vec<_>>>()
        };
    let (all, of_one_call) = (Vec::from_iter(&signals), |at: usize| signals[at].raw.read());
    let (mut driven, mut own, ceiling) = (Vec::new(), Vec::new(), spec.params().ceiling);
    // A power of two changes no digit of the audio.
    let gain = (ceiling.linear() / level).log2().round().exp2();
    if !ceiling.is_off() && gain.is_normal() {
        let on_cpu =
            |model| loader.decoder_on_cpu(&wide.with_graph(GraphSource::Memory(Box::new(model))));
        let [unlimited, louder] = amplified(&graph, gain, spec.params().context())?;
        let first = Vec::from_iter(
            signals
                .iter()
                .filter(|it| it.is_given == signals[0].is_given),
        );
        // The gain would magnify the trunk's rounding, so the limiter is held to the steps' own audio.
        let raw = streamed(&mut on_cpu(unlimited)?, &first, steps.period)?;
        driven = compare(on_cpu(louder)?, &first, &|at| Ok(raw[at].clone()))?;
    }
    if is_narrow || loader.runs_engines() {
        own = compare(loader.decoder(model, &[])?, &all, &of_one_call)?;
    }
    Ok(DecoderSteps {
        exact: compare(loader.decoder_on_cpu(&wide)?, &all, &of_one_call)?,
        may_attend: may_attend(model)?,
        driven,
        own,
    })
}

/// The user's own signal is taken whole. A built-in one outlasts all that the state holds, and then
/// come signals that end before their first audio is out.
fn lengths(
    decoder: &Scheduler,
    steps: &Steps,
    example: &Latent,
    is_given: bool,
) -> Result<Vec<usize>> {
    let (lengths, reach) = (
        decoder.geometry(None)?.lengths,
        decoder.spec.codec.context(Kind::Dec),
    );
    let late = steps.first + steps.delay * steps.period / steps.frames;
    let reach = reach.and_then(|it| it.reach());
    let long = late + steps.period + reach.map_or(WITHOUT_A_REACH, |it| it.past + BEYOND_THE_REACH);
    let least = lengths.least().max(steps.shortest_signal);
    let wanted = match is_given {
        true => Vec::from_iter(Some(example.length()).filter(|&it| it >= least)),
        false => vec![
            long.min(MOST_LATENTS),
            least,
            least + lengths.step,
            late + 1,
        ],
    };
    Ok(wanted
        .into_iter()
        .map(|it| lengths.nearest(it.max(least)))
        .collect())
}

/// With a gain after its last layer: once with no limiter but for its delay, and once whole.
fn amplified(model: &Model, gain: f32, delay: usize) -> Result<[Model; 2]> {
    let splice = Record::find(&model.graph)
        .context("the step graph has no limiter")?
        .splice;
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(model, "gain/"));
    let audio = model
        .graph
        .output
        .first()
        .and_then(|it| index.producer(it.name()));
    let (writer, audio) = index
        .producer(&splice)
        .zip(audio)
        .context("the step graph has no splice point")?;
    let gain = patch.scalar("gain", gain);
    let scaled = patch.op("Mul", &[writer.input_at(0), &gain]);
    patch.bind(&scaled, &splice);
    let mut louder = model.clone();
    patch.apply(&mut louder)?;

    let (mut unlimited, mut patch) = (louder.clone(), Patch::new(&louder, "raw/"));
    let due = patch.slice(&splice, 1, delay as i64, -(delay as i64));
    patch.nodes.push(Node {
        input: vec![due],
        ..audio.clone()
    });
    patch.outputs[0].set_element_type(DataType::F32);
    patch.apply(&mut unlimited)?;
    Ok([unlimited, louder])
}

/// Each signal starts a round after the one before it, so that streams of all ages share calls.
fn streamed(decoder: &mut Scheduler, signals: &[&Signal], period: usize) -> Result<Vec<Vec<f32>>> {
    let mut streams = Vec::from_iter(signals.iter().map(|_| StreamState::default()));
    let (mut audio, mut taken) = (vec![Vec::new(); signals.len()], vec![0; signals.len()]);
    for (round, periods) in CHUNKS.into_iter().cycle().enumerate() {
        let is_due = |at: usize| at <= round && taken[at] < signals[at].latent.length();
        let due = Vec::from_iter((0..signals.len()).filter(|&at| is_due(at)));
        if due.is_empty() && round >= signals.len() {
            break;
        }
        let mut chunks = Vec::new();
        for &at in &due {
            let (latent, start) = (&signals[at].latent, taken[at]);
            taken[at] = latent.length().min(start + periods * period);
            chunks.push(Latent::copy_of(latent, start..taken[at])?);
        }
        let chunks = Vec::from_iter(chunks.iter().map(|it| it as &dyn Sequence));
        let own = streams
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| due.contains(at));
        let mut own = Vec::from_iter(own.map(|(_, stream)| stream));
        let outcomes = decoder.push(&mut own, &chunks, |at, piece| {
            piece.append(&mut audio[due[at]], 1.0)
        });
        outcomes?.into_iter().collect::<Result<()>>()?;
    }
    for (stream, audio) in streams.iter_mut().zip(&mut audio) {
        decoder.flush(stream, |piece| piece.append(audio, 1.0))?;
    }
    Ok(audio)
}

pub struct EncoderSteps {
    pub emits_codes: bool,
    /// Whether it computes in less than float32, or on a GPU.
    pub is_noisy: bool,
    pub gap: Gap,
}

/// `models` are the encoder and its step graph. The signal is noise, of more than one step.
pub fn of_encoder(loader: &Loader, models: [&Runnable; 2]) -> Result<EncoderSteps> {
    let (codec, mut signal, mut emits_codes) = (loader.spec().codec, None, false);
    let mut encode = |model: &Runnable| {
        let mut encoder = loader.encoder(model)?;
        if signal.is_none() {
            let length = encoder
                .geometry(None)?
                .lengths
                .nearest(codec.window + BEYOND_THE_REACH);
            let shape = (encoder.channels(), length * codec.samples_per_latent);
            let noise = Tensor::noise(&[shape.0 * shape.1], 0)?.into_values();
            signal = Some(Latent::of(Array2::from_shape_vec(shape, noise)? * 0.2));
        }
        (encoder.chunking, emits_codes) = (Chunking::OneCall, encoder.emits_codes());
        let latent = encoder.encode(signal.as_ref().context("there is no signal")?, None)?;
        latent.read(0..latent.rows())
    };
    let (mut wanted, mut found) = (encode(models[0])?, encode(models[1])?);
    if !emits_codes {
        // A latent has no full scale, so its peak stands for that.
        let peak = wanted
            .iter()
            .fold(f32::MIN_POSITIVE, |peak, it| peak.max(it.abs()));
        (found.iter_mut().chain(&mut wanted)).for_each(|value| *value = *value / peak * FULL_SCALE);
    }
    Ok(EncoderSteps {
        emits_codes,
        is_noisy: loader.runs_engines() || in_float32(models[1], &None)?.is_some(),
        gap: Gap::between(&found, &wanted, &[]),
    })
}
