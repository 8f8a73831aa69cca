//! Inputs that are derived from a case's own, so that no input and no open axis has only one value
//! and each profile is tried at its bounds.

use super::call::replaced;
use super::material::Material;
use crate::backend::profile::Shapes;
use crate::backend::{Tensor, Tensors};
use crate::codec::Session;
use anyhow::Result;
use std::cmp::Reverse;

/// The deviations of the noise that overdrives a decoder.
pub const DRIVES: [f32; 4] = [1.0, 4.0, 16.0, 64.0];
const MOST_DRIVEN_INPUTS: usize = 4;

/// An axis of an input.
pub type Place<'n> = (&'n str, usize);

/// Other values to try in place of these, the likeliest to be valid first.
pub fn other_values(value: &Tensor) -> Vec<Tensor> {
    let shifted = |step: f64| {
        let values = value
            .to_f64()
            .into_iter()
            .map(|value| (value + step) as f32)
            .collect();
        Tensor::from_f32(value.shape(), values)
            .and_then(|floats| floats.converted(value.data_type()))
    };
    let steps = if value.data_type().is_float() {
        [0.5, -0.5]
    } else {
        [-1.0, 1.0]
    };
    let all = std::iter::once(value.altered()).chain(steps.into_iter().flat_map(shifted));
    all.filter(|other| other != value).collect()
}

pub fn open_axes<'n>(session: &Session, example: &'n Tensors) -> Vec<Place<'n>> {
    let mut open = Vec::new();
    for (name, value) in example {
        let dims = session.input(name).map(|input| &input.dims);
        let is_open = |axis: &usize| dims.and_then(|dims| dims.get(*axis)?.fixed()).is_none();
        open.extend(
            (0..value.shape().len())
                .filter(is_open)
                .map(|axis| (name.as_str(), axis)),
        );
    }
    open
}

/// The inputs with another size on one of their `open` axes, the likeliest to be valid first.
pub fn other_sizes(example: &Tensors, open: &[Place], place: &Place) -> Result<Vec<Tensors>> {
    let size = |&(name, axis): &Place| example[name].shape()[axis];
    let &(name, axis) = place;
    // Inputs often share an axis, which shows in its size.
    let is_alike =
        |other: &&Place| size(other) == size(place) && (other.0 != name || *other == place);
    let alike: Vec<Place> = open.iter().filter(is_alike).copied().collect();
    let same_place: Vec<Place> = alike
        .iter()
        .filter(|other| other.1 == axis)
        .copied()
        .collect();
    let mut attempts = Vec::new();
    for new_size in [size(place) + 1, size(place) * 2, size(place) - 1]
        .into_iter()
        .filter(|&size| size > 0)
    {
        for places in [&same_place[..], &alike, &[*place]] {
            let attempt = resized(example, places.iter().map(|&place| (place, new_size)))?;
            attempts.extend((!attempts.contains(&attempt)).then_some(attempt));
        }
    }
    Ok(attempts)
}

fn resized<'n>(
    example: &Tensors,
    sizes: impl IntoIterator<Item = (Place<'n>, usize)>,
) -> Result<Tensors> {
    let mut inputs = example.clone();
    for ((name, axis), size) in sizes {
        if let Some(value) = inputs
            .get_mut(name)
            .filter(|value| axis < value.shape().len())
        {
            *value = value.resized(axis, size)?;
        }
    }
    Ok(inputs)
}

pub fn with_shapes(example: &Tensors, shapes: &Shapes) -> Result<Tensors> {
    let sizes = shapes.0.iter().flat_map(|(name, sizes)| {
        sizes
            .iter()
            .enumerate()
            .map(move |(axis, &size)| ((name.as_str(), axis), size as usize))
    });
    resized(example, sizes)
}

/// The least, the optimum and in the nightly suite the largest shapes of the chosen profile, or of
/// all, each once.
pub fn bounds(
    material: &Material,
    session: &Session,
    chosen: Option<usize>,
) -> Vec<(String, Shapes)> {
    let mut all: Vec<(String, Shapes)> = Vec::new();
    for (number, profile) in (chosen.unwrap_or(0)..).zip(session.profiles_in(chosen)) {
        let largest = material.is_nightly().then_some(("largest", &profile.max));
        for (bound, shapes) in [("least", &profile.min), ("optimum", &profile.opt)]
            .into_iter()
            .chain(largest)
        {
            let is_wanted = material.selection.profile.is_none_or(|only| only == number);
            if is_wanted && !shapes.0.is_empty() && all.iter().all(|(_, known)| known != shapes) {
                all.push((format!("profile-{number}-{bound}"), shapes.clone()));
            }
        }
    }
    all
}

/// The inputs with ever louder noise in place of each of the largest that hold floats.
pub fn overdriven(example: &Tensors) -> Result<Vec<Tensors>> {
    let mut floats: Vec<_> = example
        .iter()
        .filter(|(_, value)| value.data_type().is_float())
        .collect();
    // A cache of each layer may be larger than the latent, but holds nothing at first.
    floats.sort_by_key(|(_, value)| {
        (
            value.bytes().iter().all(|&byte| byte == 0),
            Reverse(value.bytes().len()),
        )
    });
    let mut all = Vec::new();
    for (name, value) in floats.into_iter().take(MOST_DRIVEN_INPUTS) {
        for (seed, drive) in (0..).zip(DRIVES) {
            let noise = Tensor::noise(value.shape(), seed)?.into_f32()?;
            let loud = Tensor::from_f32(
                value.shape(),
                noise.into_iter().map(|value| value * drive).collect(),
            )?;
            all.push(replaced(example, [(name.clone(), loud)]));
        }
    }
    Ok(all)
}
