//! Arrays of any element type that a runner takes or returns.

use crate::audio::SampleFormat;
use crate::onnx::DataType;
use anyhow::{Result, bail, ensure};
use half::{bf16, f16};
use ndarray::{ArrayD, IxDyn, Slice};
use std::ops::Range;

pub type Tensors = std::collections::BTreeMap<String, Tensor>;

/// Arrays are always in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Tensor {
    F32(ArrayD<f32>),
    F16(ArrayD<f16>),
    F64(ArrayD<f64>),
    I16(ArrayD<i16>),
    I32(ArrayD<i32>),
    I64(ArrayD<i64>),
    Bool(ArrayD<bool>),
}

/// Evaluates `$body` with `$array` bound to the array inside, whatever its type.
macro_rules! with_array {
    ($tensor:expr, $array:ident => $body:expr) => {
        match $tensor {
            Tensor::F32($array) => $body,
            Tensor::F16($array) => $body,
            Tensor::F64($array) => $body,
            Tensor::I16($array) => $body,
            Tensor::I32($array) => $body,
            Tensor::I64($array) => $body,
            Tensor::Bool($array) => $body,
        }
    };
}
pub(super) use with_array;

fn flat<T>(array: &ArrayD<T>) -> &[T] {
    array.as_slice().expect("tensors are row-major")
}

impl Tensor {
    pub fn from_f32(shape: &[usize], values: Vec<f32>) -> Result<Self> {
        Ok(Self::F32(ArrayD::from_shape_vec(IxDyn(shape), values)?))
    }

    /// Seeded Gaussian noise.
    pub fn noise(shape: &[usize], seed: u64) -> Result<Self> {
        Self::from_f32(shape, crate::audio::gaussian(shape.iter().product(), seed))
    }

    /// Of the types that no runner takes, bfloat16 becomes float32, and integers become int64.
    pub fn from_bytes(data_type: DataType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        fn array<T: bytemuck::Pod>(shape: &[usize], bytes: &[u8]) -> Result<ArrayD<T>> {
            Ok(ArrayD::from_shape_vec(
                IxDyn(shape),
                bytemuck::pod_collect_to_vec(bytes),
            )?)
        }
        Ok(match data_type {
            DataType::F32 => Self::F32(array(shape, bytes)?),
            DataType::F16 => Self::F16(array(shape, bytes)?),
            DataType::BF16 => Self::F32(array::<bf16>(shape, bytes)?.mapv(bf16::to_f32)),
            DataType::F64 => Self::F64(array(shape, bytes)?),
            DataType::I16 => Self::I16(array(shape, bytes)?),
            DataType::I32 => Self::I32(array(shape, bytes)?),
            DataType::I64 => Self::I64(array(shape, bytes)?),
            DataType::I8 => Self::I64(array::<i8>(shape, bytes)?.mapv(i64::from)),
            DataType::U8 => Self::I64(array::<u8>(shape, bytes)?.mapv(i64::from)),
            DataType::U16 => Self::I64(array::<u16>(shape, bytes)?.mapv(i64::from)),
            DataType::U32 => Self::I64(array::<u32>(shape, bytes)?.mapv(i64::from)),
            DataType::U64 => Self::I64(
                array::<u64>(shape, bytes)?.mapv(|value| value.try_into().unwrap_or(i64::MAX)),
            ),
            DataType::BOOL => Self::Bool(array::<u8>(shape, bytes)?.mapv(|byte| byte != 0)),
            other => bail!("{other} tensors are not supported as inputs or outputs"),
        })
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::F32(_) => DataType::F32,
            Self::F16(_) => DataType::F16,
            Self::F64(_) => DataType::F64,
            Self::I16(_) => DataType::I16,
            Self::I32(_) => DataType::I32,
            Self::I64(_) => DataType::I64,
            Self::Bool(_) => DataType::BOOL,
        }
    }

    pub fn shape(&self) -> &[usize] {
        with_array!(self, array => array.shape())
    }

    /// The shape as profiles and contracts hold it.
    pub fn sizes(&self) -> Vec<u64> {
        self.shape().iter().map(|&size| size as u64).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        with_array!(self, array => bytemuck::cast_slice(flat(array)))
    }

    pub fn reshaped(mut self, shape: &[usize]) -> Result<Self> {
        with_array!(&mut self, array => *array = std::mem::take(array).into_shape_with_order(shape)?);
        Ok(self)
    }

    /// With its axes in reverse order.
    pub fn transposed(mut self) -> Self {
        with_array!(&mut self, array => *array = array.t().as_standard_layout().into_owned());
        self
    }

    /// The elements within a range on each axis.
    pub fn within(&self, ranges: &[Range<usize>]) -> Self {
        fn cut<T: Clone>(array: &ArrayD<T>, ranges: &[Range<usize>]) -> ArrayD<T> {
            let part = array.slice_each_axis(|it| Slice::from(ranges[it.axis.index()].clone()));
            part.as_standard_layout().into_owned()
        }
        match self {
            Self::F32(array) => Self::F32(cut(array, ranges)),
            Self::F16(array) => Self::F16(cut(array, ranges)),
            Self::F64(array) => Self::F64(cut(array, ranges)),
            Self::I16(array) => Self::I16(cut(array, ranges)),
            Self::I32(array) => Self::I32(cut(array, ranges)),
            Self::I64(array) => Self::I64(cut(array, ranges)),
            Self::Bool(array) => Self::Bool(cut(array, ranges)),
        }
    }

    pub fn part(&self, axis: usize, range: Range<usize>) -> Self {
        let mut ranges = Vec::from_iter(self.shape().iter().map(|&size| 0..size));
        ranges[axis] = range;
        self.within(&ranges)
    }

    /// Tensors of one type and shape, one after another along an axis.
    pub fn joined(parts: &[&Self], axis: usize) -> Result<Self> {
        let (mut shape, mut bytes) = (parts[0].shape().to_vec(), Vec::new());
        let row = shape[axis..].iter().product::<usize>() * parts[0].data_type().size();
        for start in (0..parts[0].bytes().len()).step_by(row.max(1)) {
            parts
                .iter()
                .for_each(|part| bytes.extend_from_slice(&part.bytes()[start..][..row]));
        }
        shape[axis] *= parts.len();
        Self::from_bytes(parts[0].data_type(), &shape, &bytes)
    }

    /// With its elements in reverse order.
    pub fn reversed(mut self) -> Self {
        with_array!(&mut self, array => array.as_slice_mut().into_iter().for_each(|values| values.reverse()));
        self
    }

    /// Other values of the same kind: reversed, and a tenth the size if they are floats. A limiter
    /// would undo a small change of level.
    pub fn altered(&self) -> Self {
        match self.clone().reversed() {
            Self::F32(array) => Self::F32(array / 10.0),
            Self::F16(array) => Self::F16(array.mapv(|value| value / f16::from_f32(10.0))),
            Self::F64(array) => Self::F64(array / 10.0),
            other => other,
        }
    }

    /// Cut to `size` along an axis, or lengthened with altered copies of itself.
    pub fn resized(&self, axis: usize, size: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        if shape.contains(&0) {
            shape[axis] = size;
            return Self::zeros(self.data_type(), &shape);
        }
        let (period, altered) = (shape[axis], self.altered());
        let outer: usize = shape[..axis].iter().product();
        let (own, other) = (self.bytes(), altered.bytes());
        let (row, mut bytes) = (own.len() / outer, Vec::new());
        for (own, other) in own.chunks(row).zip(other.chunks(row)) {
            let end = bytes.len() + row / period * size;
            [own, other]
                .into_iter()
                .cycle()
                .take(size.div_ceil(period))
                .for_each(|part| bytes.extend_from_slice(part));
            bytes.truncate(end);
        }
        shape[axis] = size;
        Self::from_bytes(self.data_type(), &shape, &bytes)
    }

    pub fn zeros(data_type: DataType, shape: &[usize]) -> Result<Self> {
        let bytes = shape.iter().product::<usize>() * data_type.size();
        Self::from_bytes(data_type, shape, &vec![0; bytes])
    }

    pub fn filled(data_type: DataType, shape: &[usize], value: f32) -> Result<Self> {
        match value {
            0.0 => Self::zeros(data_type, shape),
            _ => Self::F32(ArrayD::from_elem(shape, value)).converted(data_type),
        }
    }

    /// With the bytes that `write` puts in it, which are aligned for the type.
    pub fn written(
        data_type: DataType,
        shape: &[usize],
        write: &dyn Fn(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let bytes = shape.iter().product::<usize>() * data_type.size();
        let mut words = vec![0u64; bytes.div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..bytes];
        write(bytes)?;
        Self::from_bytes(data_type, shape, bytes)
    }

    /// Converts between float types, or between integer types where every value fits. NumPy's
    /// defaults are float64 and int64, whatever the model takes.
    pub fn converted(&self, to: DataType) -> Result<Self> {
        let from = self.data_type();
        if from == to {
            return Ok(self.clone());
        }
        let values = ArrayD::from_shape_vec(IxDyn(self.shape()), self.to_f64())?;
        let converted = match to {
            DataType::F32 => Self::F32(values.mapv(|value| value as f32)),
            DataType::F16 => Self::F16(values.mapv(f16::from_f64)),
            DataType::F64 => Self::F64(values.clone()),
            DataType::I32 => Self::I32(values.mapv(|value| value as i32)),
            DataType::I64 => Self::I64(values.mapv(|value| value as i64)),
            DataType::BOOL => Self::Bool(values.mapv(|value| value != 0.0)),
            _ => bail!("expected {to}, found {from}"),
        };
        ensure!(
            to.is_float() || converted.to_f64() == flat(&values),
            "expected {to}, found {from} values that do not fit it"
        );
        Ok(converted)
    }

    pub fn to_f64(&self) -> Vec<f64> {
        match self {
            Self::F32(array) => array.iter().map(|&value| value.into()).collect(),
            Self::F16(array) => array.iter().map(|&value| value.into()).collect(),
            Self::F64(array) => flat(array).into(),
            Self::I16(array) => array.iter().map(|&value| value.into()).collect(),
            Self::I32(array) => array.iter().map(|&value| value.into()).collect(),
            Self::I64(array) => array.iter().map(|&value| value as f64).collect(),
            Self::Bool(array) => array.iter().map(|&value| value.into()).collect(),
        }
    }

    pub fn into_f32(self) -> Result<Vec<f32>> {
        match self {
            Self::F32(array) => Ok(array.into_raw_vec_and_offset().0),
            Self::F16(array) => Ok(array.iter().map(|value| value.to_f32()).collect()),
            other => bail!("expected float32, found {}", other.data_type()),
        }
    }

    /// As float32, whatever its type. Codes are small enough to be exact in that.
    pub fn into_values(self) -> Vec<f32> {
        match self {
            Self::F32(array) => array.into_raw_vec_and_offset().0,
            other => other
                .to_f64()
                .into_iter()
                .map(|value| value as f32)
                .collect(),
        }
    }

    /// A limited decoder's output, which must have the type of its format.
    pub fn into_emitted(self, format: SampleFormat) -> Result<Vec<f32>> {
        if format == SampleFormat::F32 {
            return self.into_f32();
        }
        Ok(self
            .into_pcm()?
            .into_iter()
            .map(|steps| steps as f32)
            .collect())
    }

    /// The reverse of `into_emitted`.
    pub fn from_emitted(format: SampleFormat, shape: &[usize], values: Vec<f32>) -> Result<Self> {
        let values = ArrayD::from_shape_vec(IxDyn(shape), values)?;
        Ok(match format {
            SampleFormat::F32 => Self::F32(values),
            _ => Self::I32(values.mapv(|steps| steps as i32)),
        })
    }

    pub fn into_pcm(self) -> Result<Vec<i32>> {
        match self {
            Self::I32(array) => Ok(array.into_raw_vec_and_offset().0),
            Self::I16(array) => Ok(array.iter().map(|&value| value.into()).collect()),
            other => bail!("expected int32 PCM, found {}", other.data_type()),
        }
    }
}
