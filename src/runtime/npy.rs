//! NumPy's `.npy` and `.npz` files.

use super::{Tensor, Tensors};
use crate::files::{self, AtomicFile};
use crate::onnx::DataType;
use anyhow::{Context, Result, bail, ensure};
use ndarray_npy::npy::header::{Header, Layout};
use std::io::{BufWriter, Read, Write};
use std::path::Path;

const MAX_BYTES: u64 = 4 << 30;
/// The type codes after the byte-order mark.
const CODES: [(&str, DataType); 7] = [
    ("f4", DataType::F32),
    ("f2", DataType::F16),
    ("f8", DataType::F64),
    ("i2", DataType::I16),
    ("i4", DataType::I32),
    ("i8", DataType::I64),
    ("b1", DataType::BOOL),
];

/// The arrays of an `.npz` by name, or the one array of an `.npy` under the empty name.
pub fn load(path: &Path) -> Result<Tensors> {
    let bytes = files::map(&files::open(path)?)?;
    let load = || {
        if !bytes.starts_with(b"PK") {
            return Ok(Tensors::from([(String::new(), read_array(&bytes[..])?)]));
        }
        let mut archive = zip::ZipArchive::new(std::io::Cursor::new(&bytes[..]))?;
        let count = archive.len();
        let entry = |at| {
            let entry = archive.by_index(at)?;
            let name = entry.name()?.trim_end_matches(".npy").to_owned();
            read_array(entry).with_context(|| format!("array {name:?}")).map(|array| (name, array))
        };
        (0..count).map(entry).collect::<Result<_>>()
    };
    load().with_context(|| format!("cannot read {} as .npy or .npz", path.display()))
}

pub fn is_numpy(path: &Path) -> Result<bool> {
    let bytes = files::map(&files::open(path)?)?;
    Ok(bytes.starts_with(b"PK") || bytes.starts_with(b"\x93NUMPY"))
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let header = Header::from_reader(&mut reader)?;
    let descriptor = header.type_descriptor.as_string().context("it holds records, not numbers")?;
    let Some(&(_, data_type)) = CODES.iter().find(|(code, _)| descriptor.get(1..) == Some(code)) else {
        bail!("its type {descriptor:?} is not float16, float32, float64, int16, int32, int64 or bool");
    };
    let count = header.shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size as u64));
    let size = count.and_then(|count| data_type.bytes_for(count)).filter(|&size| size <= MAX_BYTES);
    let size = size.with_context(|| format!("its shape {:?} is past the limit of 4 GiB", header.shape))?;
    let mut bytes = Vec::new();
    reader.take(size).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == size, "it is cut short: it has {} of {size} bytes", bytes.len());
    if descriptor.starts_with('>') {
        bytes.chunks_mut(data_type.bytes_for(1).unwrap_or(1) as usize).for_each(<[u8]>::reverse);
    }
    if header.layout == Layout::Standard {
        return Tensor::from_bytes(data_type, &header.shape, &bytes);
    }
    let reversed: Vec<usize> = header.shape.iter().rev().copied().collect();
    Ok(Tensor::from_bytes(data_type, &reversed, &bytes)?.transposed())
}

/// Writes an `.npy` if the name says so, which takes one array, and otherwise an `.npz`.
pub fn save(path: &Path, tensors: &Tensors) -> Result<()> {
    let out = AtomicFile::create(path)?;
    let mut writer = BufWriter::new(out.file());
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        ensure!(tensors.len() == 1, "{} can hold one array, not {}; name it .npz", path.display(), tensors.len());
        tensors.values().try_for_each(|tensor| write_array(&mut writer, tensor))?;
    } else {
        let mut archive = zip::ZipWriter::new(&mut writer);
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        for (name, tensor) in tensors {
            archive.start_file(format!("{name}.npy"), stored.large_file(tensor.bytes().len() >= 1 << 31))?;
            write_array(&mut archive, tensor)?;
        }
        archive.finish()?;
    }
    writer.flush()?;
    drop(writer);
    out.commit()
}

fn write_array(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    let (code, _) =
        CODES.iter().find(|(_, data_type)| *data_type == tensor.data_type()).context("NumPy has no such type")?;
    let descriptor = format!("'{}{code}'", if *code == "b1" { '|' } else { '<' });
    Header { type_descriptor: descriptor.parse()?, layout: Layout::Standard, shape: tensor.shape().into() }
        .write(&mut writer)?;
    Ok(writer.write_all(tensor.bytes())?)
}
