//! The three quantisers.

use super::pot5;
use crate::audio::distance::Distance;
use crate::onnx::DataType;
use crate::passes::layer::Layer;
use anyhow::{Result, ensure};
use bytes::Bytes;
use float8::F8E4M3;
use serde::Serialize;

/// A form of quantised weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tier {
    /// Symmetric, with a scale per output channel
    #[default]
    Int8,
    /// E4M3, with a scale per output channel
    Fp8,
    /// The levels -8, -1, 0, 1 and 8, with one scale per layer
    Pot5,
}

pub struct Quantised {
    pub data_type: DataType,
    /// A byte per weight, in the stored tensor's order.
    pub codes: Bytes,
    pub scales: Vec<f32>,
    pub packed: Option<Packed>,
}

pub struct Packed {
    /// Output channel by output channel.
    pub levels: Vec<i8>,
    pub bytes: Vec<u8>,
    pub forced_ones: u64,
}

const FP8_LARGEST: f64 = 448.0;

impl Tier {
    /// Also returns the distance from the original weights to those that the graph will compute
    /// with.
    pub fn quantise(self, layer: &Layer) -> Result<(Quantised, Distance)> {
        let weights = layer.weight.values()?;
        ensure!(
            weights.iter().all(|&weight| (weight as f32).is_finite()),
            "its weights hold NaN or infinity"
        );
        let quantised = match self {
            Self::Int8 => per_channel(layer, &weights, DataType::I8, 127.0, |value| {
                value.round_ties_even().clamp(-127.0, 127.0) as i8 as u8
            }),
            Self::Fp8 => per_channel(layer, &weights, DataType::FP8, FP8_LARGEST, to_e4m3),
            Self::Pot5 => five_levels(layer, &weights),
        };
        let (channel_of, computed_type) = (layer.channel_of(), layer.weight.element_type());
        let restored = quantised.codes.iter().enumerate().map(|(at, &code)| {
            let (value, channel) = match self {
                Self::Int8 => (f32::from(code as i8), channel_of(at)),
                Self::Fp8 => (from_e4m3(code), channel_of(at)),
                Self::Pot5 => (f32::from(code as i8), 0),
            };
            computed_type.cast((value * quantised.scales[channel]).into())
        });
        let mut distance = Distance::default();
        distance.add(weights, restored);
        Ok((quantised, distance))
    }
}

fn per_channel(
    layer: &Layer,
    weights: &[f64],
    data_type: DataType,
    largest: f64,
    encode: fn(f64) -> u8,
) -> Quantised {
    let (channel_of, mut peaks) = (layer.channel_of(), vec![0f64; layer.channels()]);
    weights
        .iter()
        .enumerate()
        .for_each(|(at, weight)| peaks[channel_of(at)] = peaks[channel_of(at)].max(weight.abs()));
    // TensorRT refuses a scale of zero.
    let scales: Vec<f32> = peaks
        .iter()
        .map(|peak| ((peak / largest) as f32).max(f32::MIN_POSITIVE))
        .collect();
    let codes = weights
        .iter()
        .enumerate()
        .map(|(at, weight)| encode(weight / f64::from(scales[channel_of(at)])))
        .collect::<Vec<u8>>()
        .into();
    Quantised {
        data_type,
        codes,
        scales,
        packed: None,
    }
}

fn five_levels(layer: &Layer, weights: &[f64]) -> Quantised {
    // The packed form runs output channel by output channel.
    let (channels, per_channel) = (layer.channels(), weights.len() / layer.channels());
    let inner = layer.dims()[layer.output_axis + 1..]
        .iter()
        .product::<i64>() as usize;
    let stored_at = |at: usize| {
        (at % per_channel / inner * channels + at / per_channel) * inner + at % per_channel % inner
    };
    let ordered: Vec<f32> = (0..weights.len())
        .map(|at| weights[stored_at(at)] as f32)
        .collect();
    let stream = if layer.node.is("Conv") {
        weights.len()
    } else {
        per_channel
    };

    let scale = pot5::best_scale(&ordered, stream);
    let (levels, forced_ones) = pot5::levels(&ordered, stream, scale);
    let mut codes = vec![0; weights.len()];
    levels
        .iter()
        .enumerate()
        .for_each(|(at, &level)| codes[stored_at(at)] = level as u8);
    let packed = Packed {
        bytes: pot5::pack(&levels, stream),
        levels,
        forced_ones,
    };
    Quantised {
        data_type: DataType::I8,
        codes: codes.into(),
        scales: vec![scale],
        packed: Some(packed),
    }
}

/// To nearest, ties to even, saturating.
pub(super) fn to_e4m3(value: f64) -> u8 {
    F8E4M3::from_f64(value).to_bits()
}

pub(super) fn from_e4m3(code: u8) -> f32 {
    F8E4M3::from_bits(code).to_f32()
}
