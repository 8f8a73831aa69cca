//! Runs the encoder, which also turns the signals into the decoders' cases.

use super::behaviour::{self, Behaviour};
use super::derived::AtBounds;
use super::graphs::in_float32;
use super::loader::Loader;
use super::seams::{self, EncoderSeams};
use crate::artifacts::Kind;
use crate::backend::{Runnable, Tensor};
use crate::codec::{Latent, Scheduler, Sequence};
use crate::files::Spool;
use crate::refusal::Refusal;
use crate::verify::cases::call::{Case, Input, Origin};
use crate::verify::cases::material::Material;
use crate::verify::cases::suite::Route;
use crate::verify::cases::{stimuli, variations};
use crate::verify::subject::Subject;
use anyhow::Result;
use std::collections::BTreeSet;
use std::rc::Rc;

pub struct Encoding {
    /// What the decoders get.
    pub cases: Vec<Case>,
    /// A built-in case that no profile takes.
    pub left_out: Option<String>,
    pub emits_codes: bool,
    pub behaviour: Vec<Behaviour>,
    pub bounds: AtBounds,
    pub seams: EncoderSeams,
    /// Empty unless the encoder is narrow.
    pub against_float32: Vec<AgainstFloat32>,
    /// In the latents of the user's audio, where no decoder will show them.
    pub non_finite_values: Option<usize>,
}

/// The latents of one signal of the user's, or of the built-in ones together.
pub struct AgainstFloat32 {
    pub input: String,
    pub float32: Vec<f32>,
    pub narrow: Vec<f32>,
}

/// A signal, and what the encoder under test has made of it.
struct Encoded {
    name: String,
    origin: Origin,
    audio: Rc<Spool>,
    latent: Rc<Spool>,
}

pub fn gather(
    loader: &Loader,
    material: &Material,
    subject: &Subject,
    model: &Runnable,
) -> Result<Encoding> {
    let mut encoder = loader.encoder(model)?;
    let (has_decoders, emits_codes) = (subject.decoders.is_some(), encoder.emits_codes());
    let stimuli = stimuli::for_encoder(material, &encoder)?;
    let behaviour = behaviour::gather(
        loader,
        &mut encoder.session,
        Some((model, Kind::Enc)),
        &stimuli,
    )?;
    let profile = chosen_profile(material, &encoder)?;
    let (encoded, left_out) = encode(material, &mut encoder, has_decoders)?;
    let bounds = match material.has_all_cases() {
        true => at_bounds(material, &mut encoder, &encoded)?,
        false => AtBounds::default(),
    };
    let own = Vec::from_iter(encoded.iter().filter(|it| it.origin == Origin::Given));
    // Rounding is no seam, so the windows of a narrow encoder are judged on its float32 form.
    let wide = in_float32(model, &subject.encoder32)?;
    let mut found = Vec::new();
    if let Some(wide) = &wide {
        drop(encoder);
        encoder = loader.encoder(wide)?;
        found = against_float32(&mut encoder, &encoded, profile)?;
    }
    let longest = own.iter().max_by_key(|it| it.audio.rows());
    let longest = longest.map(|it| (&*it.name, &*it.audio));
    let seams = seams::of_encoder(material, encoder, wide.as_ref().unwrap_or(model), longest)?;
    let counts = own.iter().map(|it| non_finite_values(&*it.latent));
    let non_finite_values = (!has_decoders && !own.is_empty() && !emits_codes)
        .then(|| counts.sum::<Result<usize>>())
        .transpose()?;
    Ok(Encoding {
        cases: into_cases(encoded),
        left_out,
        emits_codes,
        behaviour,
        bounds,
        seams,
        against_float32: found,
        non_finite_values,
    })
}

/// Only what the decoders get.
pub(super) fn cases(loader: &Loader, material: &Material, model: &Runnable) -> Result<Vec<Case>> {
    Ok(into_cases(
        encode(material, &mut loader.encoder(model)?, true)?.0,
    ))
}

fn into_cases(encoded: Vec<Encoded>) -> Vec<Case> {
    let chosen = encoded
        .into_iter()
        .filter(|it| it.origin != Origin::Fallback);
    chosen
        .map(|it| Case {
            name: it.name,
            input: Input::Latent(it.latent),
            origin: it.origin,
        })
        .collect()
}

fn chosen_profile(material: &Material, encoder: &Scheduler) -> Result<Option<usize>> {
    let first = material.profiles_of(&encoder.session)?[0];
    Ok(material.selection.profile.and(first))
}

/// Also names a built-in signal that no profile takes.
fn encode(
    material: &Material,
    encoder: &mut Scheduler,
    has_decoders: bool,
) -> Result<(Vec<Encoded>, Option<String>)> {
    log::info!("encoding");
    let (codec, params) = (encoder.spec.codec, encoder.spec.params());
    let (profile, mut encoded, mut left_out) =
        (chosen_profile(material, encoder)?, Vec::new(), None);
    let chosen = material.on(Route::Codec).filter(|signal| signal.is_audio());
    let mut signals = Vec::from_iter(chosen.map(|signal| (signal, signal.origin())));
    // A narrow encoder needs some signal, whichever cases were chosen.
    if signals.is_empty() {
        signals.extend(material.sweep().map(|signal| (signal, Origin::Fallback)));
    }
    for (signal, origin) in signals {
        let Some(audio) = signal.audio(&codec, &params)? else {
            continue;
        };
        let (name, is_given) = (signal.name.clone(), origin == Origin::Given);
        // With no decoder to feed, the long built-in signals would only cost time.
        let is_long = encoder.length_for(audio.rows()) > codec.window / 2;
        if is_long && !has_decoders && !is_given && material.has_all_cases() {
            continue;
        }
        match encoder.encode(&*audio, profile).map(Rc::new) {
            Ok(latent) => encoded.push(Encoded {
                name,
                origin,
                audio,
                latent,
            }),
            Err(error) if error.is::<Refusal>() && !is_given => left_out = Some(name),
            Err(error) => return Err(error.context(format!("cannot encode {name:?}"))),
        }
    }
    Ok((encoded, left_out))
}

/// A bound that a signal has had, with finite latents, is not run again.
fn at_bounds(
    material: &Material,
    encoder: &mut Scheduler,
    encoded: &[Encoded],
) -> Result<AtBounds> {
    let (codec, mut sound, mut found) = (encoder.spec.codec, BTreeSet::new(), AtBounds::default());
    for Encoded { latent, .. } in encoded {
        if !encoder.emits_codes() && non_finite_values(&**latent)? == 0 {
            let profile = chosen_profile(material, encoder)?;
            let windows = encoder.windows(latent.rows(), profile)?;
            sound.extend(
                windows
                    .iter()
                    .map(|it| (profile, it.span.len() * codec.samples_per_latent)),
            );
        }
    }
    let session = &mut encoder.session;
    for profile in material.profiles_of(session)? {
        for (_, shapes) in variations::bounds(material, session, profile) {
            found.tried += 1;
            let has_run = |sizes: &Vec<u64>| matches!(sizes[..], [1, _, frames] if sound.contains(&(profile, frames as usize)));
            if shapes.0.values().all(has_run) {
                continue;
            }
            let noise = |(name, sizes): (&String, &Vec<u64>)| {
                let shape: Vec<usize> = sizes.iter().map(|&size| size as usize).collect();
                Ok((name.clone(), Tensor::noise(&shape, 1)?))
            };
            let problem = match session
                .run_for_first(shapes.0.iter().map(noise).collect::<Result<_>>()?, profile)
            {
                Ok(latent) if invalid_values(&latent, codec.codebook_size) > 0 => {
                    Some("its latent is not valid".into())
                }
                outcome => outcome.err().map(|error| format!("{error:#}")),
            };
            found
                .problems
                .extend(problem.map(|problem| format!("a profile takes {shapes}, but {problem}")));
        }
    }
    Ok(found)
}

fn against_float32(
    float32: &mut Scheduler,
    encoded: &[Encoded],
    profile: Option<usize>,
) -> Result<Vec<AgainstFloat32>> {
    log::info!("encoding in float32, for comparison");
    let empty = |input| AgainstFloat32 {
        input,
        float32: Vec::new(),
        narrow: Vec::new(),
    };
    let (mut all, mut built_in) = (Vec::new(), empty("the built-in cases".into()));
    let most = float32.spec.codec.window / 2;
    for Encoded {
        name,
        origin,
        audio,
        latent,
    } in encoded
    {
        let mut add_to = |both: &mut AgainstFloat32| {
            let wanted = Latent::copy_of(&float32.encode(&**audio, profile)?, 0..latent.rows())?;
            both.float32
                .extend(wanted.values.into_raw_vec_and_offset().0);
            both.narrow.extend(latent.stretch(0..latent.rows())?.iter());
            anyhow::Ok(())
        };
        if *origin == Origin::Given {
            let mut own = empty(format!("{name:?}"));
            add_to(&mut own)?;
            all.push(own);
        } else if latent.rows() <= most && built_in.float32.len() <= most * latent.width() {
            add_to(&mut built_in)?;
        }
    }
    all.extend((!built_in.float32.is_empty()).then_some(built_in));
    Ok(all)
}

/// The floats that are not finite, or the codes that are outside the codebook.
pub fn invalid_values(latent: &Tensor, codebook_size: Option<u32>) -> usize {
    let valid = match latent.data_type().is_float() {
        true => f64::MIN..f64::INFINITY,
        false => 0.0..codebook_size.map_or(f64::INFINITY, f64::from),
    };
    latent
        .to_f64()
        .iter()
        .filter(|value| !valid.contains(value))
        .count()
}

fn non_finite_values(latent: &dyn Sequence) -> Result<usize> {
    let in_step = |step| {
        Ok(latent
            .stretch(step..step + 1)?
            .iter()
            .filter(|value| !value.is_finite())
            .count())
    };
    (0..latent.length()).map(in_step).sum()
}
