//! Reading and making stored tensors.

use super::{DataType, TensorProto};
use anyhow::{Context, Result, bail, ensure};
use float8::F8E4M3;
use half::{bf16, f16};

/// None for a negative dimension or a product that overflows.
pub(super) fn element_count(dims: &[i64]) -> Option<u64> {
    dims.iter().try_fold(1u64, |count, &dim| {
        count.checked_mul(u64::try_from(dim).ok()?)
    })
}

/// An axis counted from the front.
pub fn axis_in(rank: usize, axis: i64) -> Option<usize> {
    let rank = rank as i64;
    (-rank..rank)
        .contains(&axis)
        .then(|| axis.rem_euclid(rank) as usize)
}

impl TensorProto {
    pub fn from_bytes(data_type: DataType, dims: &[i64], bytes: Vec<u8>) -> Self {
        Self {
            dims: dims.into(),
            data_type: Some(data_type.0),
            raw_data: Some(bytes.into()),
            ..Self::default()
        }
    }

    pub fn from_i64(dims: &[i64], values: &[i64]) -> Self {
        Self::from_bytes(DataType::I64, dims, bytemuck::cast_slice(values).into())
    }

    pub fn from_f32(dims: &[i64], values: &[f32]) -> Self {
        Self::from_bytes(DataType::F32, dims, bytemuck::cast_slice(values).into())
    }

    /// Rounds `values` once, to a floating-point type.
    pub fn from_floats(data_type: DataType, dims: &[i64], values: &[f64]) -> Result<Self> {
        let values = values.iter().copied();
        let bytes = match data_type {
            DataType::F64 => values.flat_map(f64::to_le_bytes).collect(),
            DataType::F32 => values
                .flat_map(|value| (value as f32).to_le_bytes())
                .collect(),
            DataType::F16 => values
                .flat_map(|value| f16::from_f64(value).to_le_bytes())
                .collect(),
            DataType::BF16 => values
                .flat_map(|value| bf16::from_f64(value).to_le_bytes())
                .collect(),
            other => bail!("expected a floating-point type, found {other}"),
        };
        Ok(Self::from_bytes(data_type, dims, bytes))
    }

    pub fn element_type(&self) -> DataType {
        DataType(self.data_type())
    }

    pub fn element_count(&self) -> Option<u64> {
        element_count(&self.dims)
    }

    /// Checks that the stored data is as long as the shape says.
    pub fn check_size(&self) -> Result<()> {
        let (name, data_type, dims) = (self.name(), self.element_type(), &self.dims);
        let count = self
            .element_count()
            .with_context(|| format!("tensor {name:?} has the impossible shape {dims:?}"))?;
        let (expected, found, unit) = match (&self.raw_data, data_type) {
            _ if self.segment.is_some() || data_type.bytes_for(1).is_none() => return Ok(()),
            (Some(raw), _) => (
                data_type.bytes_for(count).unwrap_or(u64::MAX),
                raw.len(),
                "bytes",
            ),
            (None, DataType::F32) => (count, self.float_data.len(), "values"),
            (None, DataType::F64) => (count, self.double_data.len(), "values"),
            (None, DataType::I64) => (count, self.int64_data.len(), "values"),
            (None, DataType(2..=6 | 9 | 10 | 16..=20)) => (count, self.int32_data.len(), "values"),
            (None, _) => return Ok(()),
        };
        ensure!(
            expected == found as u64,
            "tensor {name:?} is {data_type} {dims:?}, which takes {expected} {unit}, but holds {found}"
        );
        Ok(())
    }

    /// The values of a floating-point, integer or boolean tensor.
    pub fn values(&self) -> Result<Vec<f64>> {
        fn each<const N: usize>(raw: &[u8], value: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            raw.as_chunks().0.iter().copied().map(value).collect()
        }
        let narrow = |value: fn(i32) -> f64| self.int32_data.iter().copied().map(value).collect();
        let values: Vec<f64> = match (&self.raw_data, self.element_type()) {
            (Some(raw), DataType::F32) => each(raw, |bytes| f32::from_le_bytes(bytes).into()),
            (Some(raw), DataType::F64) => each(raw, f64::from_le_bytes),
            (Some(raw), DataType::F16) => each(raw, |bytes| f16::from_le_bytes(bytes).into()),
            (Some(raw), DataType::BF16) => each(raw, |bytes| bf16::from_le_bytes(bytes).into()),
            (Some(raw), DataType::FP8) => each(raw, |[bits]| F8E4M3::from_bits(bits).to_f64()),
            (Some(raw), DataType::U8 | DataType::BOOL) => each(raw, |[byte]| byte.into()),
            (Some(raw), DataType::I8) => each(raw, |bytes| i8::from_le_bytes(bytes).into()),
            (Some(raw), DataType::I16) => each(raw, |bytes| i16::from_le_bytes(bytes).into()),
            (Some(raw), DataType::I32) => each(raw, |bytes| i32::from_le_bytes(bytes).into()),
            (Some(raw), DataType::I64) => each(raw, |bytes| i64::from_le_bytes(bytes) as f64),
            (None, DataType::F32) => self.float_data.iter().map(|&value| value.into()).collect(),
            (None, DataType::F64) => self.double_data.clone(),
            (None, DataType::F16) => narrow(|bits| f16::from_bits(bits as u16).into()),
            (None, DataType::BF16) => narrow(|bits| bf16::from_bits(bits as u16).into()),
            (None, DataType::FP8) => narrow(|bits| F8E4M3::from_bits(bits as u8).to_f64()),
            (
                None,
                DataType::BOOL | DataType::U8 | DataType::I8 | DataType::I16 | DataType::I32,
            ) => narrow(f64::from),
            (None, DataType::I64) => self.int64_data.iter().map(|&value| value as f64).collect(),
            (_, other) => bail!("cannot read the {other} values of tensor {:?}", self.name()),
        };
        ensure!(
            Some(values.len() as u64) == self.element_count(),
            "tensor {:?} is stored in parts",
            self.name()
        );
        Ok(values)
    }
}
