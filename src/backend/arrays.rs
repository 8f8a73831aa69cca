//! Files of arrays: NumPy's `.npy` and `.npz`, and safetensors.

use super::{Tensor, Tensors};
use crate::files::{self, AtomicFile};
use crate::onnx::DataType;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, Dimension, Slice};
use ndarray_npy::npy::header::{Header, Layout};
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;

/// For an array that is held in memory or unpacked from an archive.
const MAX_BYTES: u64 = 4 << 30;
/// NumPy's code after the byte-order mark, and the safetensors name. NumPy has no bfloat16, and
/// saves the one that `ml_dtypes` adds as two opaque bytes.
const TYPES: [(&str, Dtype, DataType); 13] = [
    ("f4", Dtype::F32, DataType::F32),
    ("f2", Dtype::F16, DataType::F16),
    ("V2", Dtype::BF16, DataType::BF16),
    ("f8", Dtype::F64, DataType::F64),
    ("u1", Dtype::U8, DataType::U8),
    ("u2", Dtype::U16, DataType::U16),
    ("u4", Dtype::U32, DataType::U32),
    ("u8", Dtype::U64, DataType::U64),
    ("i1", Dtype::I8, DataType::I8),
    ("i2", Dtype::I16, DataType::I16),
    ("i4", Dtype::I32, DataType::I32),
    ("i8", Dtype::I64, DataType::I64),
    ("b1", Dtype::BOOL, DataType::BOOL),
];
/// NumPy itself reads no longer header.
const MOST_HEADER_BYTES: u64 = 10_000;
const PYTORCH: &str = "it is a PyTorch file or another pickle, which is never run; save the tensor with \
    `numpy.save(\"latent.npy\", tensor.detach().float().cpu().numpy())`";
const KNOWN_TYPES: &str = "float16, bfloat16, float32, float64, an integer or bool";

/// An array that stays in its file, and is read a part at a time.
pub struct Stored {
    pub data_type: DataType,
    pub shape: Vec<usize>,
    /// The first axis varies fastest.
    pub is_fortran: bool,
    is_big_endian: bool,
    /// Its type, if that cannot be read. Such an array may lie beside the one that is wanted.
    unknown_type: Option<String>,
    file: Arc<File>,
    offset: u64,
}

/// An array that can be read in parts, whether it is in a file or in memory.
pub trait Array {
    fn shape(&self) -> &[usize];

    fn data_type(&self) -> DataType;

    fn whole(&self) -> Result<Tensor>;

    /// Those within a range on each axis. `long_axis` is the one whose whole may not fit in memory.
    fn values(&self, ranges: &[Range<usize>], long_axis: usize) -> Result<ArrayD<f32>>;
}

impl Array for Tensor {
    fn shape(&self) -> &[usize] {
        Tensor::shape(self)
    }

    fn data_type(&self) -> DataType {
        Tensor::data_type(self)
    }

    fn whole(&self) -> Result<Tensor> {
        Ok(self.clone())
    }

    fn values(&self, ranges: &[Range<usize>], _: usize) -> Result<ArrayD<f32>> {
        let part = self.within(ranges);
        Ok(ArrayD::from_shape_vec(
            part.shape().to_vec(),
            part.into_values(),
        )?)
    }
}

impl Array for Stored {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data_type(&self) -> DataType {
        self.data_type
    }

    fn whole(&self) -> Result<Tensor> {
        self.check_type()?;
        self.bytes_within_limit()?;
        let flat = self.read(0..self.shape.iter().product())?;
        if !self.is_fortran {
            return flat.reshaped(&self.shape);
        }
        Ok(flat
            .reshaped(&self.shape.iter().rev().copied().collect::<Vec<_>>())?
            .transposed())
    }

    fn values(&self, ranges: &[Range<usize>], long_axis: usize) -> Result<ArrayD<f32>> {
        let (mut shape, mut ranges, mut axis) = (self.shape.clone(), ranges.to_vec(), long_axis);
        if self.is_fortran {
            shape.reverse();
            ranges.reverse();
            axis = shape.len() - 1 - axis;
        }
        // Each run of the long axis is one read, with the whole of the axes after it.
        let (step, mut values): (usize, _) = (shape[axis + 1..].iter().product(), Vec::new());
        let outer = Vec::from_iter(ranges[..axis].iter().map(Range::len));
        for index in ndarray::indices(outer) {
            let places = index
                .slice()
                .iter()
                .zip(&ranges)
                .map(|(at, range)| range.start + at);
            let row = places
                .zip(&shape)
                .fold(0, |row, (at, size)| row * size + at)
                * shape[axis];
            let run = (row + ranges[axis].start) * step..(row + ranges[axis].end) * step;
            values.extend(self.read(run)?.into_values());
        }
        for (size, range) in shape.iter_mut().zip(&mut ranges).take(axis + 1) {
            (*size, *range) = (range.len(), 0..range.len());
        }
        let mut values = ArrayD::from_shape_vec(shape, values)?;
        values.slice_each_axis_inplace(|it| Slice::from(ranges[it.axis.index()].clone()));
        Ok(if self.is_fortran {
            values.reversed_axes()
        } else {
            values
        })
    }
}

impl Stored {
    /// A run of elements, in the order that they are stored.
    fn read(&self, elements: Range<usize>) -> Result<Tensor> {
        self.check_type()?;
        let width = self.data_type.size();
        let mut bytes = vec![0; elements.len() * width];
        self.file
            .read_exact_at(&mut bytes, self.offset + (elements.start * width) as u64)?;
        if self.is_big_endian {
            bytes.chunks_mut(width).for_each(<[u8]>::reverse);
        }
        Tensor::from_bytes(self.data_type, &[elements.len()], &bytes)
    }

    fn check_type(&self) -> Result<()> {
        match &self.unknown_type {
            Some(name) => bail!("its type {name} is not {KNOWN_TYPES}"),
            None => Ok(()),
        }
    }

    fn bytes(&self) -> Result<u64> {
        let count = self
            .shape
            .iter()
            .try_fold(1u64, |count, &size| count.checked_mul(size as u64));
        let bytes = count.and_then(|count| self.data_type.bytes_for(count));
        bytes.with_context(|| format!("its shape {:?} is impossibly large", self.shape))
    }

    fn bytes_within_limit(&self) -> Result<u64> {
        let (bytes, shape) = (self.bytes()?, &self.shape);
        ensure!(
            bytes <= MAX_BYTES,
            "its shape {shape:?} is past the limit of 4 GiB"
        );
        Ok(bytes)
    }

    fn check_present(self) -> Result<Self> {
        let present = self.file.metadata()?.len().saturating_sub(self.offset);
        let wanted = self.bytes()?;
        ensure!(
            present >= wanted,
            "it is cut short: it has {present} of {wanted} bytes"
        );
        Ok(self)
    }
}

#[derive(Clone, Copy)]
enum Container {
    Npy,
    Npz,
    Safetensors,
    Pickle,
}

fn container(mut file: &File) -> Result<Option<Container>> {
    let mut start = Vec::new();
    file.take(9).read_to_end(&mut start)?;
    file.rewind()?;
    Ok(match &start[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some(Container::Npy),
        [_, _, _, _, 0, 0, 0, 0, b'{'] => Some(Container::Safetensors),
        [b'P', b'K', ..] => Some(Container::Npz),
        [0x80, 2..=5, ..] => Some(Container::Pickle),
        _ => None,
    })
}

pub fn holds_arrays(path: &Path) -> Result<bool> {
    Ok(container(&files::open(path)?)?.is_some())
}

/// A pipe goes through a temporary file, since an array is read in any order.
fn seekable(path: &Path) -> Result<File> {
    let mut pipe: Box<dyn Read> = match path.metadata() {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        Ok(kind) if kind.file_type().is_fifo() => Box::new(File::open(path)?),
        _ => return files::open(path),
    };
    let mut file = tempfile::tempfile()?;
    let length = io::copy(&mut pipe.by_ref().take(MAX_BYTES + 1), &mut file)?;
    ensure!(
        length > 0,
        "nothing came through the pipe {}",
        path.display()
    );
    ensure!(
        length <= MAX_BYTES,
        "a pipe may bring up to 4 GiB; name a file"
    );
    Ok(file.rewind().map(|()| file)?)
}

/// A file's arrays by name. The one array of an `.npy` has the empty name. `-` is standard input.
pub fn open(path: &Path) -> Result<BTreeMap<String, Stored>> {
    let file = Arc::new(seekable(path)?);
    let open = || match container(&file)?.context("it is not .npy, .npz or .safetensors")? {
        Container::Npy => {
            let array = described_by(&mut &*file, file.clone())?;
            array.check_type()?;
            Ok([(String::new(), array.check_present()?)].into())
        }
        Container::Npz => unpack(&file),
        Container::Pickle => bail!(PYTORCH),
        Container::Safetensors => safetensors_in(&file),
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

pub fn load(path: &Path) -> Result<Tensors> {
    let load = |(name, array): (String, Stored)| {
        let tensor = array
            .whole()
            .with_context(|| format!("cannot read the array {name:?} in {}", path.display()))?;
        Ok((name, tensor))
    };
    open(path)?.into_iter().map(load).collect()
}

/// Reads an `.npy` header. The data is taken to start where `file` then stands.
fn described_by(header: &mut impl Read, file: Arc<File>) -> Result<Stored> {
    let mut bytes = Vec::new();
    let mut more = |count| {
        let read = header.by_ref().take(count).read_to_end(&mut bytes)?;
        ensure!(read as u64 == count, "it ends inside its header");
        Ok(bytes[bytes.len() - read..].to_vec())
    };
    let length_bytes = if more(8)?[6] == 1 { 2 } else { 4 };
    let length = more(length_bytes)?
        .iter()
        .rfold(0, |length, &byte| length << 8 | u64::from(byte));
    ensure!(
        length <= MOST_HEADER_BYTES,
        "its header declares {length} bytes, past the limit of {MOST_HEADER_BYTES}"
    );
    // The parser's time doubles with each level of brackets.
    let brackets = more(length)?
        .into_iter()
        .filter(|byte| b"([{".contains(byte));
    if brackets.count() > 8 {
        return Ok(Stored {
            data_type: DataType::F32,
            unknown_type: Some("of records".into()),
            is_fortran: false,
            is_big_endian: false,
            shape: Vec::new(),
            offset: 0,
            file,
        });
    }
    let header = Header::from_reader(&mut &bytes[..])?;
    let descriptor = header
        .type_descriptor
        .as_string()
        .map_or("of records", String::as_str);
    let known = TYPES
        .iter()
        .find(|(code, ..)| descriptor.get(1..) == Some(code));
    Ok(Stored {
        data_type: known.map_or(DataType::F32, |known| known.2),
        unknown_type: known.is_none().then(|| format!("{descriptor:?}")),
        is_fortran: header.layout == Layout::Fortran,
        is_big_endian: descriptor.starts_with('>'),
        shape: header.shape,
        offset: (&*file).stream_position()?,
        file,
    })
}

/// An archive's entries may be compressed, so they go through a temporary file.
fn unpack(archive: &File) -> Result<BTreeMap<String, Stored>> {
    let mut archive = zip::ZipArchive::new(archive)?;
    let is_pickle = |name: std::borrow::Cow<str>| name.ends_with("/data.pkl");
    ensure!(!archive.file_names().flatten().any(is_pickle), PYTORCH);
    let unpacked = Arc::new(tempfile::tempfile()?);
    let mut arrays = BTreeMap::new();
    for at in 0..archive.len() {
        let mut entry = archive.by_index(at)?;
        let Some(name) = entry.name()?.strip_suffix(".npy").map(String::from) else {
            continue;
        };
        let array = described_by(&mut entry, unpacked.clone()).and_then(|array| {
            if array.unknown_type.is_some() {
                return Ok(array);
            }
            // Only a read that meets the entry's end checks its CRC.
            let bytes = array.bytes_within_limit()?;
            let copied =
                io::copy(&mut entry.take(bytes + 1), &mut &*unpacked).context("it is damaged")?;
            ensure!(
                copied <= bytes,
                "it is damaged: it holds more than its shape"
            );
            array.check_present()
        });
        let array = array.with_context(|| format!("array {name:?}"))?;
        arrays.insert(name, array);
    }
    Ok(arrays)
}

fn safetensors_in(file: &Arc<File>) -> Result<BTreeMap<String, Stored>> {
    let (header_bytes, contents) = SafeTensors::read_metadata(&files::map(file)?)?;
    let array = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let known = TYPES.iter().find(|(_, dtype, _)| *dtype == info.dtype);
        let offset = (size_of::<u64>() + header_bytes + info.data_offsets.0) as u64;
        let (shape, file) = (info.shape.clone(), file.clone());
        Ok((
            name,
            Stored {
                data_type: known.map_or(DataType::F32, |known| known.2),
                unknown_type: known.is_none().then(|| info.dtype.to_string()),
                shape,
                is_fortran: false,
                is_big_endian: false,
                file,
                offset,
            },
        ))
    };
    contents.tensors().into_iter().map(array).collect()
}

/// Writes an `.npy` if the name says so, which takes one array, and otherwise an `.npz`.
pub fn save(path: &Path, tensors: &Tensors) -> Result<()> {
    let out = AtomicFile::create(path)?;
    let mut writer = BufWriter::new(out.file());
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
    {
        ensure!(
            tensors.len() == 1,
            "{} can hold one array, not {}; name it .npz",
            path.display(),
            tensors.len()
        );
        tensors
            .values()
            .try_for_each(|tensor| write_array(&mut writer, tensor))?;
    } else {
        let mut archive = zip::ZipWriter::new(&mut writer);
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        for (name, tensor) in tensors {
            archive.start_file(
                format!("{name}.npy"),
                stored.large_file(tensor.bytes().len() >= 1 << 31),
            )?;
            write_array(&mut archive, tensor)?;
        }
        archive.finish()?;
    }
    writer.flush()?;
    drop(writer);
    out.commit()
}

fn write_array(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    write_header(&mut writer, tensor.data_type(), tensor.shape())?;
    Ok(writer.write_all(tensor.bytes())?)
}

/// The start of an `.npy` in row-major order.
pub fn write_header(writer: impl Write, data_type: DataType, shape: &[usize]) -> Result<()> {
    let (code, ..) = TYPES
        .iter()
        .find(|(.., known)| *known == data_type)
        .context("NumPy has no such type")?;
    let descriptor = format!("'{}{code}'", if *code == "b1" { '|' } else { '<' });
    Ok(Header {
        type_descriptor: descriptor.parse()?,
        layout: Layout::Standard,
        shape: shape.into(),
    }
    .write(writer)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_refused;

    fn npy(descriptor: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header =
            format!("{{'descr': {descriptor}, 'fortran_order': False, 'shape': {shape}}}\n");
        [
            &b"\x93NUMPY\x01\0"[..],
            &(header.len() as u16).to_le_bytes(),
            header.as_bytes(),
            data,
        ]
        .concat()
    }

    fn zipped(method: zip::CompressionMethod, entries: &[(&str, &[u8])]) -> Vec<u8> {
        let mut archive = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        for (name, bytes) in entries {
            archive
                .start_file(
                    name,
                    zip::write::SimpleFileOptions::default().compression_method(method),
                )
                .unwrap();
            archive.write_all(bytes).unwrap();
        }
        archive.finish().unwrap().into_inner()
    }

    fn opened(bytes: &[u8]) -> Result<BTreeMap<String, Stored>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(bytes)?;
        open(file.path())
    }

    #[test]
    fn every_integer_type_is_read() {
        for (code, width) in [("u1", 1), ("i1", 1), ("u2", 2), ("u4", 4), ("u8", 8)] {
            let data = [100u64, 7].map(|value| value.to_be_bytes()[8 - width..].to_vec());
            let array = opened(&npy(&format!("'>{code}'"), "(2,)", &data.concat())).unwrap()[""]
                .whole()
                .unwrap();
            assert_eq!(
                (array.data_type(), array.to_f64()),
                (DataType::I64, vec![100.0, 7.0])
            );
        }
    }

    #[test]
    fn a_changed_byte_in_an_archive_is_refused() {
        let array = npy("'<f4'", "(600,)", Tensor::noise(&[600], 1).unwrap().bytes());
        for method in [
            zip::CompressionMethod::Stored,
            zip::CompressionMethod::Deflated,
        ] {
            let mut archive = zipped(method, &[("z.npy", &array)]);
            assert!(opened(&archive).is_ok());
            archive[1500] ^= 0x10;
            assert_refused(opened(&archive), &["damaged"]);
        }
    }

    #[test]
    fn what_is_no_array_of_numbers_is_refused_by_its_cause() {
        let nested = format!("{}1{}", "(".repeat(3000), ")".repeat(3000));
        for (bytes, cause) in [
            (
                b"\x93NUMPY\x02\0\xf0\xff\xff\xff{".to_vec(),
                "past the limit",
            ),
            (npy("'<f4'", &nested, &[]), "records"),
            (npy("'<f4'", "(1000000000000,)", &[]), "cut short"),
            (
                zipped(
                    zip::CompressionMethod::Stored,
                    &[("z/data.pkl", b"\x80\x02")],
                ),
                "PyTorch",
            ),
            (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9".to_vec(), "numpy.save("),
        ] {
            assert_refused(opened(&bytes), &[cause]);
        }
    }

    #[test]
    fn an_array_of_another_type_fails_only_when_it_is_read() {
        let (text, numbers) = (npy("'<U2'", "()", &[0; 8]), npy("'<f4'", "(1,)", &[0; 4]));
        let fields = Vec::from_iter((0..9).map(|at| format!("('f{at}', '<f4')")));
        let records = npy(&format!("[{}]", fields.join(", ")), "()", &[0; 36]);
        let entries = [
            ("prompt.npy", &text[..]),
            ("settings.npy", &records),
            ("z.npy", &numbers),
            ("notes.txt", b"take 2"),
        ];
        let arrays = opened(&zipped(zip::CompressionMethod::Stored, &entries)).unwrap();
        assert_eq!(arrays["z"].whole().unwrap().to_f64(), [0.0]);
        assert_refused(arrays["prompt"].whole(), &["<U2"]);
    }
}
