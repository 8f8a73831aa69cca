//! Array files, written here by hand so that the program's own writer is not the judge of its reader.

use half::{bf16, f16};
use serde_json::json;
use std::io::{Cursor, Write};

#[derive(Clone, Copy, Debug)]
pub enum Element {
    F32,
    F16,
    Bf16,
    I64,
}

impl Element {
    /// As NumPy and safetensors name it. NumPy stores bfloat16 as two opaque bytes.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::F32 => ("<f4", "F32"),
            Self::F16 => ("<f2", "F16"),
            Self::Bf16 => ("<V2", "BF16"),
            Self::I64 => ("<i8", "I64"),
        }
    }

    pub fn bytes(self, values: &[f32]) -> Vec<u8> {
        let bytes = |&value: &f32| match self {
            Self::F32 => value.to_le_bytes().to_vec(),
            Self::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            Self::Bf16 => bf16::from_f32(value).to_le_bytes().to_vec(),
            Self::I64 => (value as i64).to_le_bytes().to_vec(),
        };
        values.iter().flat_map(bytes).collect()
    }
}

/// The values are in C order.
#[derive(Clone)]
pub struct Array {
    pub element: Element,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    /// Multiples of 1/32 from -2 to 2, which every float type holds exactly.
    pub fn random(shape: &[usize]) -> Self {
        let mut state = 1u32;
        let mut next = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 25) as f32 / 32.0 - 2.0
        };
        let values = (0..shape.iter().product()).map(|_: usize| next()).collect();
        Self {
            element: Element::F32,
            shape: shape.into(),
            values,
        }
    }

    pub fn npy(&self) -> Vec<u8> {
        self.npy_of(&self.values, "False")
    }

    pub fn fortran_npy(&self) -> Vec<u8> {
        // In Fortran order the first axis varies fastest.
        let value_at = |mut rest: usize| {
            let mut c_position = 0;
            for size in &self.shape {
                c_position = c_position * size + rest % size;
                rest /= size;
            }
            self.values[c_position]
        };
        let values: Vec<f32> = (0..self.values.len()).map(value_at).collect();
        self.npy_of(&values, "True")
    }

    fn npy_of(&self, values: &[f32], is_fortran: &str) -> Vec<u8> {
        let (descr, _) = self.element.names();
        let sizes: Vec<String> = self.shape.iter().map(|size| format!("{size},")).collect();
        let fields = format!(
            "{{'descr': '{descr}', 'fortran_order': {is_fortran}, 'shape': ({})}}",
            sizes.join(" ")
        );
        let header = format!("{fields:117}\n");
        let length = (header.len() as u16).to_le_bytes();
        [
            &b"\x93NUMPY\x01\x00"[..],
            &length,
            header.as_bytes(),
            &self.element.bytes(values),
        ]
        .concat()
    }

    pub fn npz(&self) -> Vec<u8> {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        archive.start_file("arr_0.npy", stored).unwrap();
        archive.write_all(&self.npy()).unwrap();
        archive.finish().unwrap().into_inner()
    }

    pub fn safetensors(&self) -> Vec<u8> {
        let ((_, dtype), data) = (self.element.names(), self.element.bytes(&self.values));
        let entry = json!({ "dtype": dtype, "shape": self.shape, "data_offsets": [0, data.len()] });
        let header = json!({ "z": entry }).to_string();
        let length = (header.len() as u64).to_le_bytes();
        [&length, header.as_bytes(), &data].concat()
    }
}

/// The header of an `.npy` file without its spaces, and the data.
pub fn split_npy(file: &[u8]) -> (String, &[u8]) {
    let length = u16::from_le_bytes([file[8], file[9]]);
    let (header, data) = file[10..].split_at(length.into());
    (String::from_utf8_lossy(header).replace(' ', ""), data)
}
