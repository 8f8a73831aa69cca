//! Latents in files, which are read and written a stretch at a time.

use super::sequence::{Latent, Sequence};
use super::tracks::{Track, Tracks};
use crate::backend::arrays::{self, Array};
use crate::backend::{Tensor, Tensors};
use crate::files::AtomicFile;
use crate::inspect::contract::Size;
use crate::onnx::{DataType, Dim};
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, Axis, CowArray, Ix2, concatenate};
use std::collections::BTreeMap;
use std::io::Seek;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

/// What the latent is called in a file with several arrays, if not as the model's input.
const NAMES: [&str; 4] = ["latent", "latents", "codes", "audio_codes"];
const WRITTEN_AT_ONCE: usize = 1 << 20;

/// One entry of a batch.
pub struct Entry {
    parts: Rc<[Part]>,
    number: usize,
    held: Tensors,
}

/// The array of an input that runs along time.
struct Part {
    array: Box<dyn Array>,
    batch_axis: Option<usize>,
    time_axis: usize,
    rate: usize,
}

/// Each entry of the file's batch, checked against the decoder's inputs.
pub fn open(path: &Path, tracks: &Tracks) -> Result<Vec<Entry>> {
    let entries = entries(arrays::open(path)?, tracks);
    entries.with_context(|| format!("cannot use {} as a latent", path.display()))
}

/// The same for arrays by name, wherever they are.
pub fn entries(
    mut arrays: BTreeMap<String, impl Array + 'static>,
    tracks: &Tracks,
) -> Result<Vec<Entry>> {
    let entries = take_entries(&mut arrays, tracks)?;
    if !arrays.is_empty() {
        log::warn!("the decoder has no use for the arrays {:?}", arrays.keys());
    }
    Ok(entries)
}

fn take_entries(
    arrays: &mut BTreeMap<String, impl Array + 'static>,
    tracks: &Tracks,
) -> Result<Vec<Entry>> {
    let names = match arrays.contains_key("") {
        true => "only one with no name, where an .npz could hold several".into(),
        false => format!("{:?}", arrays.keys()),
    };
    let (mut starts, mut lengths) = (Vec::new(), Vec::new());
    for track in &tracks.state {
        let given = arrays
            .remove(&track.name)
            .map(|it| it.whole())
            .transpose()?;
        starts.extend(given.map(|value| (track, value)));
    }
    for (name, signal) in &tracks.lengths {
        let given = arrays.remove(name).map(|it| it.whole()).transpose()?;
        lengths.extend(given.map(|value| (name, signal, value)));
    }
    let is_left_out = |track: &&Track| track.fill.is_some() && !arrays.contains_key(&track.name);
    let (left_out, given): (Vec<_>, Vec<_>) = tracks.timed.iter().partition(is_left_out);
    let signals = given.iter().filter(|it| it.fill.is_none()).count();
    let mut take = |track: &Track| {
        let own = track.name.as_str();
        let may_differ = signals == 1 && track.time_axis().is_some();
        let name = match may_differ && !arrays.contains_key(own) {
            true => name_for(track, arrays),
            false => Some(own.into()),
        };
        name.and_then(|name| arrays.remove(&name))
            .with_context(|| match tracks.only() {
                Some(_) => format!(
                    "expected one array of the shape {}, or one named \"latent\", found {names}",
                    listed(&track.sizes)
                ),
                None => format!("expected an array for the input {own:?}, found {names}"),
            })
    };
    let held = tracks
        .held
        .iter()
        .map(|track| Ok((track, take(track)?.whole()?)));
    let mut held: Vec<(&Track, Tensor)> = held.collect::<Result<_>>()?;
    held.extend(starts);
    let mut parts = BTreeMap::new();
    // Masks go first, so that the signal is found among what is left.
    for &track in given
        .iter()
        .filter(|it| it.fill.is_some())
        .chain(given.iter().filter(|it| it.fill.is_none()))
    {
        let part = Part::of(Box::new(take(track)?), track);
        let part = match tracks.only() {
            Some(_) => part,
            None => part.with_context(|| format!("{:?}", track.name)),
        };
        parts.insert(&track.name, part?);
    }
    let first = &given.first().context("it has only masks")?.name;
    let [batch, length] = [parts[first].batch(), parts[first].length()];
    for (name, part) in &parts {
        ensure!(
            [part.batch(), part.length()] == [batch, length],
            "{first:?} has {length} latents in a batch of {batch}, so {name:?} needs {} steps in such a batch, but its shape is {:?}",
            length * part.rate,
            part.array.shape()
        );
    }
    for (name, signal, value) in lengths {
        let steps = length * parts.get(signal).map_or(1, |part| part.rate);
        if let Some(other) = value.to_f64().into_iter().find(|&it| it != steps as f64) {
            bail!(
                "{name:?} is {other}, but {signal:?} has {steps} steps; give each signal without its padding"
            );
        }
    }
    for track in left_out {
        parts.insert(&track.name, Part::open_mask(track, batch, length)?);
    }
    let parts: Rc<[Part]> = tracks
        .timed
        .iter()
        .filter_map(|it| parts.remove(&it.name))
        .collect();
    let entry = |number| {
        let own = |(track, value): &(&Track, Tensor)| {
            let value = held_value(track, value, number, batch);
            Ok((
                track.name.clone(),
                value.with_context(|| format!("{:?}", track.name))?,
            ))
        };
        let (parts, held) = (parts.clone(), held.iter().map(own).collect::<Result<_>>()?);
        let entry = Entry {
            parts,
            number,
            held,
        };
        match tracks.check(&entry) {
            Err(error) if batch > 1 => Err(error.context(format!("batch entry {number}"))),
            checked => checked.map(|()| entry),
        }
    };
    (0..batch).map(entry).collect()
}

/// The one array that fits, whatever lies beside it. Otherwise a usual name decides.
fn name_for(track: &Track, arrays: &BTreeMap<String, impl Array>) -> Option<String> {
    let fits = |name: &&String| {
        let array = &arrays[*name];
        let is_of_its_kind = !track.is_integer || !array.data_type().is_float();
        is_of_its_kind && track.axes_in(array.shape(), array.data_type()).is_ok()
    };
    let mut candidates = Vec::from_iter(arrays.keys().filter(fits));
    if candidates.is_empty() {
        candidates.extend(arrays.keys());
    }
    match candidates[..] {
        [only] => Some(only.clone()),
        _ => NAMES
            .into_iter()
            .find(|usual| candidates.iter().any(|name| name == usual))
            .map(String::from),
    }
}

impl Tracks {
    /// The first signal among values for the model's inputs.
    pub fn latent(&self, mut values: Tensors) -> Result<Latent> {
        let entry = take_entries(&mut values, self)?.swap_remove(0);
        Latent::copy_of(&entry, 0..entry.length())
    }
}

/// A batch may share one value, and its axis may be left out, or lie where the source has it.
pub(super) fn held_value(
    track: &Track,
    value: &Tensor,
    entry: usize,
    batch: usize,
) -> Result<Tensor> {
    let as_given = with_batch_in_place(track, value, entry, batch);
    let moved = |axis: usize| {
        let size = value.shape()[axis];
        let at = if size == batch { entry } else { 0 };
        let own = [1, batch]
            .contains(&size)
            .then(|| value.part(axis, at..at + 1))?;
        let mut shape = own.shape().to_vec();
        shape.remove(axis);
        with_batch_in_place(track, &own.reshaped(&shape).ok()?, 0, 1).ok()
    };
    as_given.or_else(|error| (0..value.shape().len()).find_map(moved).ok_or(error))
}

fn with_batch_in_place(
    track: &Track,
    value: &Tensor,
    entry: usize,
    batch: usize,
) -> Result<Tensor> {
    let (mut shape, wanted) = (value.shape().to_vec(), &track.sizes);
    let axis = track
        .batch_axis()
        .or((wanted[..] == [Size::Fixed(1)]).then_some(0));
    match axis {
        Some(axis) if shape.len() + 1 == wanted.len() => shape.insert(axis, 1),
        Some(axis) if batch > 1 && shape.get(axis) == Some(&batch) => {
            return with_batch_in_place(track, &value.part(axis, entry..entry + 1), 0, 1);
        }
        _ => {}
    }
    let fits = |(&size, wanted): (&usize, &Size)| match *wanted {
        Size::Fixed(wanted) => size as u64 == wanted,
        Size::Batch => size == 1,
        _ => true,
    };
    ensure!(
        shape.len() == wanted.len() && shape.iter().zip(wanted).all(fits),
        "expected the shape {}, found {:?}",
        listed(wanted),
        value.shape()
    );
    value.clone().reshaped(&shape)
}

fn listed(sizes: &[Size]) -> String {
    let dim = |size: &Size| match size {
        Size::Any => Dim::Open("channels".into()),
        Size::Batch => Dim::Fixed(1),
        size => size.clone().into(),
    };
    Dim::list(&Vec::from_iter(sizes.iter().map(dim)))
}

impl Track {
    /// The batch axis and the time axis of an array, which has the input's axes, with or without a
    /// batch.
    pub fn axes_in(&self, found: &[usize], data_type: DataType) -> Result<(Option<usize>, usize)> {
        // A track with no name stands for any model.
        let takes_codes = self.is_integer
            || self.fill.is_some()
            || self.codebook.is_some()
            || self.name.is_empty();
        ensure!(
            takes_codes || data_type.is_float(),
            "expected floats, found {data_type}: integers are codes, and this decoder takes none"
        );
        let mut plain = self.sizes.clone();
        let own_axis = self.batch_axis().inspect(|&axis| _ = plain.remove(axis));
        let mut batched = plain.clone();
        batched.insert(own_axis.unwrap_or(0), Size::Batch);
        let expected = format!(
            "expected the shape {} or {}, found {found:?}",
            listed(&batched),
            listed(&plain)
        );
        let sizes = match found {
            _ if found.len() == plain.len() => plain,
            _ if found.len() == batched.len() => batched,
            // One row of codes, as `encode` writes it.
            [_, 1, _] if plain.len() == 1 => [Size::Batch, Size::Fixed(1)]
                .into_iter()
                .chain(plain)
                .collect(),
            _ => bail!(expected),
        };
        ensure!(!found.contains(&0), "{expected}, which is empty");
        let place = |is_it: fn(&Size) -> bool| sizes.iter().position(is_it);
        let time_axis = place(|size| matches!(size, Size::PerLatent(_))).unwrap_or(0);
        for (wanted, &size) in sizes.iter().zip(found) {
            match *wanted {
                Size::Fixed(width) if width == size as u64 => {}
                Size::Fixed(width) if width == found[time_axis] as u64 => {
                    bail!("{expected}; its last two axes look swapped")
                }
                Size::Fixed(width) => {
                    bail!("{expected}: the decoder takes {width} channels, found {size}")
                }
                Size::PerLatent(rate) => ensure!((size as u64).is_multiple_of(rate), expected),
                _ => {}
            }
        }
        Ok((place(|size| *size == Size::Batch), time_axis))
    }
}

impl Part {
    fn of(array: Box<dyn Array>, track: &Track) -> Result<Self> {
        let (batch_axis, time_axis) = track.axes_in(array.shape(), array.data_type())?;
        Ok(Self {
            batch_axis,
            time_axis,
            rate: track.rate(),
            array,
        })
    }

    fn open_mask(track: &Track, batch: usize, length: usize) -> Result<Self> {
        let mut shape = track.shape(1, length).to_vec();
        match track.batch_axis() {
            Some(axis) => shape[axis] = batch,
            None => shape.insert(0, batch),
        }
        let mask = Tensor::filled(DataType::F32, &shape, track.fill.unwrap_or(1.0))?;
        Self::of(Box::new(mask), track)
    }

    fn batch(&self) -> usize {
        self.batch_axis.map_or(1, |axis| self.array.shape()[axis])
    }

    fn length(&self) -> usize {
        self.array.shape()[self.time_axis] / self.rate
    }

    fn width(&self) -> usize {
        self.array.shape().iter().product::<usize>() / self.batch() / self.length()
    }

    fn stretch(&self, entry: usize, steps: Range<usize>) -> Result<Array2<f32>> {
        let mut ranges = Vec::from_iter(self.array.shape().iter().map(|&size| 0..size));
        ranges[self.time_axis] = steps.start * self.rate..steps.end * self.rate;
        if let Some(axis) = self.batch_axis {
            ranges[axis] = entry..entry + 1;
        }
        let outer: usize = ranges[..self.time_axis].iter().map(Range::len).product();
        let values = self.array.values(&ranges, self.time_axis)?;
        let by_step = values.to_shape((outer, steps.len(), self.width() / outer))?;
        Ok(by_step
            .permuted_axes([0, 2, 1])
            .to_shape((self.width(), steps.len()))?
            .into_owned())
    }
}

impl Sequence for Entry {
    fn width(&self) -> usize {
        self.parts.iter().map(Part::width).sum()
    }

    fn length(&self) -> usize {
        self.parts[0].length()
    }

    fn stretch(&self, steps: Range<usize>) -> Result<CowArray<'_, f32, Ix2>> {
        let parts = self
            .parts
            .iter()
            .map(|part| part.stretch(self.number, steps.clone()));
        Ok(
            match <[_; 1]>::try_from(parts.collect::<Result<Vec<_>>>()?) {
                Ok([only]) => only,
                Err(parts) => concatenate(
                    Axis(0),
                    &Vec::from_iter(parts.iter().map(|part| part.view())),
                )?,
            }
            .into(),
        )
    }

    fn held(&self) -> &Tensors {
        &self.held
    }
}

/// Writes an `.npy` of shape `[1, channels, length]`.
pub fn save(path: &Path, latent: &dyn Sequence, data_type: DataType) -> Result<()> {
    let (out, width, length) = (AtomicFile::create(path)?, latent.width(), latent.length());
    arrays::write_header(out.file(), data_type, &[1, width, length])?;
    let (data_start, at_once) = (
        out.file().stream_position()?,
        WRITTEN_AT_ONCE.div_ceil(width),
    );
    for start in (0..length).step_by(at_once) {
        for (channel, row) in latent
            .stretch(start..length.min(start + at_once))?
            .rows()
            .into_iter()
            .enumerate()
        {
            let offset = data_type
                .bytes_for((channel * length + start) as u64)
                .unwrap_or(0);
            let row = Tensor::F32(row.as_standard_layout().into_owned().into_dyn())
                .converted(data_type)?;
            out.file()
                .write_all_at(row.bytes(), data_start + offset)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    out.commit()
}
