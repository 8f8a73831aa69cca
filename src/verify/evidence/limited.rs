//! The second half of the codec route: the same calls go through the limited decoder.

use super::behaviour::{self, Behaviour};
use super::loader::{Loader, check_streams, noise_in};
use super::noclip::{Noclip, RawStream};
use super::raw::{self, Others, RawAudio, Recorded};
use super::seams::{self, DecoderSeams};
use super::store::{AtCeiling, Emitted, Store, Stored};
use super::tail::Tail;
use crate::audio::SampleFormat;
use crate::backend::call::State;
use crate::codec::Scheduler;
use crate::progress;
use crate::verify::cases::call::Origin;
use crate::verify::cases::material::Material;
use crate::verify::cases::{edges, stimuli};
use crate::verify::subject::Pair;
use anyhow::{Context, Result, ensure};

#[derive(Default)]
pub struct Limited {
    /// One for each call of the noclip decoder.
    pub calls: Vec<Emitted>,
    /// For each call in which the twins share a further output: its case, and those outputs.
    pub shared_outputs: Vec<(String, Vec<SharedOutput>)>,
    pub behaviour: Vec<Behaviour>,
    /// For each profile, if the decoder takes its ceiling at run time.
    pub other_ceilings: Vec<(Option<usize>, Vec<AtCeiling>)>,
    /// For each of the noclip decoder's streams: every chunk's output, and what flushing gave.
    pub streams: Vec<Vec<f32>>,
    /// A wrong decoder may emit what `decode` refuses, so an error is evidence too.
    pub seams: Option<Result<DecoderSeams>>,
    pub own_noise: Option<OwnNoise>,
}

/// An output beside the audio, against the noclip twin's.
pub struct SharedOutput {
    pub name: String,
    pub is_identical: bool,
    /// NaN if the limited decoder lacks it, or gives it another size.
    pub error_db: f64,
}

/// One call of the twins as they are shipped. Every other call has noise from a seed.
pub struct OwnNoise {
    /// The first random operator.
    pub node: String,
    pub shape: [usize; 3],
    /// The raw audio with repeatable noise.
    pub repeatable: Stored,
    pub limited: Stored,
    pub noclip: Stored,
}

/// `tail` stands in for the limited decoder in the calls at a profile's bounds.
pub fn gather(
    loader: &Loader,
    material: &Material,
    pair: &Pair,
    noclip: &Noclip,
    mut tail: Option<Tail>,
) -> Result<Limited> {
    let (raw, store, mut found) = (&noclip.raw, &Store::new()?, Limited::default());
    let Some(typical) = raw.typical(loader.spec().params().ceiling) else {
        return Ok(found);
    };
    log::info!("decoding with the limiter");
    let mut limited = loader.decoder(&pair.limited, &raw.cases)?;
    let profiles = limited.session.profile_choices().len();
    ensure!(
        profiles == raw.profile_count,
        "the limited engine has {profiles} profiles, and its twin {}",
        raw.profile_count
    );
    check_streams(loader.spec(), &limited.session)?;

    for (done, recorded) in raw.calls.iter().enumerate() {
        progress::step("decoding with the limiter", done, raw.calls.len());
        // One trunk makes the same audio twice, so a long derived call needs only the tail.
        let case = &recorded.call.case;
        let is_long = case.origin == Origin::ProfileBound && recorded.shape[0] == 1;
        let by_tail = tail
            .as_mut()
            .filter(|_| is_long)
            .map(|tail| tail.run_in_any_profile(&recorded.audio.read()?));
        let pcm = match by_tail.transpose()?.flatten() {
            Some(pcm) => pcm,
            None => {
                let (pcm, others) = pcm_of(recorded, &mut limited)?;
                let shared = shared_outputs(recorded, &others, &limited);
                found
                    .shared_outputs
                    .extend((!shared.is_empty()).then(|| (case.name.clone(), shared)));
                pcm
            }
        };
        found.calls.push(emitted(recorded, store.keep(&pcm)?));
    }
    // ONNX Runtime keeps much of its longest call's memory.
    drop(tail);
    let stimuli = stimuli::for_decoder(material, &limited, &raw.all_calls())?;
    found.behaviour = behaviour::gather(loader, &mut limited.session, None, &stimuli)?;
    if limited.session.takes_ceiling() {
        for profile in raw.profiles() {
            let calls = at_other_ceilings(&mut limited, raw, profile, store)?;
            found.other_ceilings.push((profile, calls));
        }
    }
    for (profile, stream) in &noclip.streams {
        let emitted = stream
            .as_ref()
            .ok()
            .map(|stream| streamed(&mut limited, *profile, stream));
        found.streams.push(emitted.transpose()?.unwrap_or_default());
    }
    if let Some(node) = noise_in(&pair.limited)? {
        let as_shipped = |model| {
            let mut decoder = loader.as_shipped(model, &raw.cases)?;
            let audio = decoder.call(typical.call.decoder_inputs()?, typical.call.profile)?;
            store.keep(&audio.into_values())
        };
        found.own_noise = Some(OwnNoise {
            node,
            shape: typical.shape,
            repeatable: typical.audio.clone(),
            limited: as_shipped(&pair.limited)?,
            noclip: as_shipped(&pair.noclip)?,
        });
    }
    found.seams = Some(seams::of_decoder(
        (loader, material),
        limited,
        &pair.limited,
        raw,
    ));
    Ok(found)
}

fn emitted(recorded: &Recorded, pcm: Stored) -> Emitted {
    let (span, [_, frames, channels]) = (&recorded.call.window.span, recorded.shape);
    Emitted {
        case: recorded.call.case.name.clone(),
        first_frame: span.start * frames / span.len(),
        frames,
        channels,
        raw: recorded.audio.clone(),
        pcm,
    }
}

/// State must be in both twins.
fn shared_outputs(recorded: &Recorded, others: &Others, limited: &Scheduler) -> Vec<SharedOutput> {
    let shared = recorded.others.iter().filter_map(|(name, own)| {
        let (other, input) = (others.get(name), name.trim_start_matches("next_"));
        (other.is_some() || limited.session.input(input).is_some()).then(|| SharedOutput {
            name: name.clone(),
            is_identical: other.is_some_and(|other| own.is_identical(other)),
            error_db: other.map_or(f64::NAN, |other| own.error_db(other)),
        })
    });
    shared.collect()
}

fn at_other_ceilings(
    limited: &mut Scheduler,
    raw: &RawAudio,
    profile: Option<usize>,
    store: &Store,
) -> Result<Vec<AtCeiling>> {
    let (own, mut all) = (limited.session.ceiling, Vec::new());
    let typical = raw.typical_among(own, |recorded| recorded.call.profile == profile);
    for ceiling in edges::other_ceilings(own)? {
        limited.session.ceiling = ceiling;
        let run = |recorded| {
            Ok(emitted(
                recorded,
                store.keep(&pcm_of(recorded, limited)?.0)?,
            ))
        };
        let calls = typical.into_iter().map(run).collect::<Result<_>>()?;
        all.push(AtCeiling { ceiling, calls });
    }
    limited.session.ceiling = own;
    Ok(all)
}

/// A raw stream's calls, with its limiter's state carried.
fn streamed(limited: &mut Scheduler, profile: Option<usize>, raw: &RawStream) -> Result<Vec<f32>> {
    let (format, mut emitted) = (limited.spec.output().format, Vec::new());
    let state = &mut State::default();
    for call in &raw.calls {
        emitted.extend(
            limited
                .session
                .run_with_state(call.decoder_inputs()?, profile, state)?
                .into_emitted(format)?,
        );
    }
    if let Some(rest) = limited.held_audio(state)? {
        emitted.extend(rest.into_emitted(format)?);
    }
    Ok(emitted)
}

fn pcm_of(
    Recorded { call, shape, .. }: &Recorded,
    limited: &mut Scheduler,
) -> Result<(Vec<f32>, Others)> {
    let format = limited.spec.output().format;
    let (output, others) = raw::run_all(call, call.decoder_inputs(), limited)?;
    let found = output.shape().to_vec();
    let pcm = output
        .into_emitted(format)
        .context(match format {
            SampleFormat::F32 => "the limited decoder's output (`engine-build graft --format f32` makes floats)",
            _ => "the limited decoder's output (`engine-build graft --pcm` makes PCM, and `engine-build verify --format f32` expects floats)",
        })?;
    ensure!(
        found == shape,
        "{:?}: the limited decoder emits the shape {found:?}, and the noclip decoder {shape:?}",
        call.case.name
    );
    Ok((pcm, others))
}
