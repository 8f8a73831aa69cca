//! Arrays in by DLPack, and out as NumPy's.

use crate::backend::Tensor;
use crate::onnx::DataType;
use numpy::{IntoPyArray, PyArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::borrow::Cow;
use std::slice;

/// The kinds of device whose memory the host can read: the CPU, and CUDA's pinned memory.
const ON_THE_HOST: [i32; 2] = [1, 3];
/// For a copy, which a broadcast view of a few values could otherwise make as large as it likes.
const MOST_BYTES: usize = 64 << 30;

/// DLPack's `DLTensor`.
#[repr(C)]
struct Described {
    data: *const u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    profile_choices: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// A caller's array, whose capsule keeps it alive.
pub struct Lent<'py> {
    pub shape: Vec<usize>,
    data_type: DataType,
    start: *const u8,
    /// In elements. None for row-major order.
    strides: Option<Vec<isize>>,
    _capsule: Bound<'py, PyCapsule>,
}

impl<'py> Lent<'py> {
    pub fn of(array: &Bound<'py, PyAny>) -> PyResult<Self> {
        let capsule = array.call_method0("__dlpack__")?.cast_into::<PyCapsule>()?;
        let pointer = capsule.pointer_checked(Some(c"dltensor"))?;
        // SAFETY: a capsule of this name points to a `DLManagedTensor`, which starts with this.
        let own = unsafe { pointer.cast::<Described>().as_ref() };
        let by_axis = |sizes: *const i64| match own.rank {
            // SAFETY: DLPack gives one for each axis.
            rank @ 1.. if !sizes.is_null() => unsafe {
                slice::from_raw_parts(sizes, rank as usize)
            },
            _ => &[],
        };
        let data_type = match (own.code, own.bits, own.profile_choices) {
            (0, 8, 1) => DataType::I8,
            (0, 16, 1) => DataType::I16,
            (0, 32, 1) => DataType::I32,
            (0, 64, 1) => DataType::I64,
            (1, 8, 1) => DataType::U8,
            (1, 16, 1) => DataType::U16,
            (1, 32, 1) => DataType::U32,
            (1, 64, 1) => DataType::U64,
            (2, 16, 1) => DataType::F16,
            (2, 32, 1) => DataType::F32,
            (2, 64, 1) => DataType::F64,
            (4, 16, 1) => DataType::BF16,
            (6, 8, 1) => DataType::BOOL,
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "expected floats of 16 to 64 bits or integers, found {}",
                    array.getattr("dtype")?
                )));
            }
        };
        if !ON_THE_HOST.contains(&own.device[0]) {
            return Err(PyTypeError::new_err(format!(
                "expected an array on the host, found DLPack's device type {}",
                own.device[0]
            )));
        }
        let shape = Vec::from_iter(by_axis(own.shape).iter().map(|&size| size as usize));
        if shape
            .iter()
            .try_fold(data_type.size(), |bytes, &size| bytes.checked_mul(size))
            .is_none_or(|bytes| bytes > MOST_BYTES)
        {
            return Err(PyValueError::new_err(format!(
                "the shape {shape:?} is past the limit of 64 GiB"
            )));
        }
        let strides = Vec::from_iter(by_axis(own.strides).iter().map(|&stride| stride as isize));
        let is_row_major = |(axis, &stride): (usize, &isize)| {
            shape[axis] == 1 || stride as usize == shape[axis + 1..].iter().product::<usize>()
        };
        Ok(Self {
            strides: (!strides.iter().enumerate().all(is_row_major)).then_some(strides),
            start: own.data.wrapping_add(own.byte_offset as usize),
            _capsule: capsule,
            shape,
            data_type,
        })
    }

    /// In row-major order.
    fn bytes(&self) -> Cow<'_, [u8]> {
        let (count, size) = (self.shape.iter().product::<usize>(), self.data_type.size());
        // SAFETY: each use below is of elements within the shape and the strides that DLPack gave.
        let elements = |first: isize, count| unsafe {
            slice::from_raw_parts(self.start.offset(first * size as isize), count * size)
        };
        let strides = match &self.strides {
            _ if count == 0 => return Cow::Borrowed(&[]),
            None => return elements(0, count).into(),
            Some(strides) => strides,
        };
        let (last, mut bytes) = (strides.len() - 1, Vec::with_capacity(count * size));
        for row in ndarray::indices(&self.shape[..last]) {
            let first: isize = (0..last)
                .map(|axis| row[axis] as isize * strides[axis])
                .sum();
            (0..self.shape[last] as isize)
                .for_each(|at| bytes.extend_from_slice(elements(first + at * strides[last], 1)));
        }
        bytes.into()
    }

    pub fn tensor(&self) -> PyResult<Tensor> {
        let tensor = Tensor::from_bytes(self.data_type, &self.shape, &self.bytes());
        tensor.map_err(|error| PyValueError::new_err(error.to_string()))
    }

    /// As audio with full scale at 1. 16-bit integers count as they do in a WAV.
    pub fn samples(&self) -> PyResult<Cow<'_, [f32]>> {
        if self.data_type == DataType::F32
            && self.strides.is_none()
            && let Cow::Borrowed(bytes) = self.bytes()
            && let Ok(samples) = bytemuck::try_cast_slice(bytes)
        {
            return Ok(Cow::Borrowed(samples));
        }
        match self.data_type {
            DataType::I16 => Ok(self
                .tensor()?
                .into_values()
                .iter()
                .map(|step| step / 32768.0)
                .collect()),
            floats if floats.is_float() => Ok(self.tensor()?.into_values().into()),
            other => Err(PyTypeError::new_err(format!(
                "expected audio as floats or int16, found {other}"
            ))),
        }
    }
}

/// Values that become a NumPy array without a copy.
pub struct Array<T>(pub Vec<T>, pub [usize; 2]);

impl<'py, T: numpy::Element> IntoPyObject<'py> for Array<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(self.0.into_pyarray(py).reshape(self.1)?.into_any())
    }
}

/// `[frames, channels]` in a decoder's own format.
#[derive(IntoPyObject)]
pub enum Samples {
    S16(Array<i16>),
    S24(Array<i32>),
    F32(Array<f32>),
}
