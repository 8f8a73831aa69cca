//! The inputs that show how one model behaves by itself.

use super::call::{Call, replaced};
use super::material::Material;
use crate::backend::{Tensor, Tensors};
use crate::codec::{Lengths, Scheduler};
use anyhow::{Context, Result};

pub struct Stimuli {
    pub profile: Option<usize>,
    pub long: Tensors,
    /// None where the inputs' shapes cannot be varied.
    pub short: Option<Tensors>,
    /// Other values in the shapes of `long`, if there are any.
    pub other: Option<Tensors>,
}

/// For each profile. They are like the first of `calls`, which the decoder has taken.
pub fn for_decoder(
    material: &Material,
    decoder: &Scheduler,
    calls: &[&Call],
) -> Result<Vec<Stimuli>> {
    let Some(example) = calls.first() else {
        return Ok(Vec::new());
    };
    let Some(own) = example.case.latent() else {
        let inputs = decoder.session.fit(example.inputs()?)?;
        return Ok(vec![forwards_and_backwards(inputs, example.profile)]);
    };
    // A decoder may refuse what is shorter than everything that it has taken.
    let of_latents = calls.iter().filter(|call| call.case.latent().is_some());
    let shortest = of_latents.map(|call| call.window.span.len()).min();
    let least = shortest.filter(|_| material.has_all_cases()).unwrap_or(1);
    at_two_lengths(material, decoder, least, |length, seed| {
        let mut latent = decoder.random_latent(own.width(), length, seed)?;
        latent.held = own.held().clone();
        decoder.tracks()?.inputs(&latent, 0..length)
    })
}

pub fn for_encoder(material: &Material, encoder: &Scheduler) -> Result<Vec<Stimuli>> {
    let codec = encoder.spec.codec;
    at_two_lengths(material, encoder, 1, |length, seed| {
        let noise = Tensor::noise(
            &[1, codec.channels, length * codec.samples_per_latent],
            seed,
        )?;
        Ok([(String::new(), noise)].into())
    })
}

/// `make` takes a length in latents and a seed.
fn at_two_lengths(
    material: &Material,
    model: &Scheduler,
    least: usize,
    make: impl Fn(usize, u64) -> Result<Tensors>,
) -> Result<Vec<Stimuli>> {
    let usual = if material.is_nightly() {
        model.spec.codec.window
    } else {
        6
    };
    let in_profile = |profile| {
        let Lengths { ranges, step } = model.geometry(profile)?.lengths;
        let first = ranges
            .first()
            .context("no profile takes a whole number of latents")?;
        let taken = |length: usize| {
            length
                .next_multiple_of(step)
                .clamp(*first.start(), *first.end())
        };
        let short = taken(least);
        let long = taken(usual.max(short + 1));
        let short = (short < long).then(|| make(short, 2)).transpose()?;
        Ok(Stimuli {
            profile,
            long: make(long, 1)?,
            short,
            other: Some(make(long, 3)?),
        })
    };
    material
        .profiles_of(&model.session)?
        .into_iter()
        .map(in_profile)
        .collect()
}

fn forwards_and_backwards(long: Tensors, profile: Option<usize>) -> Stimuli {
    // The largest input may be an empty cache, which is the same backwards.
    let reversed = long
        .iter()
        .map(|(name, value)| (name.clone(), value.clone().reversed()));
    let changed = reversed
        .filter(|(name, value)| *value != long[name])
        .max_by_key(|(_, value)| value.bytes().len());
    let other = changed.map(|changed| replaced(&long, [changed]));
    Stimuli {
        profile,
        long,
        short: None,
        other,
    }
}
