//! Adds an inverse STFT to a vocoder that emits a spectrum. It computes what `torch.istft` does.

use super::MOVES;
use crate::onnx::{DataType, Dim, Graph, Index, Model, Patch, TensorProto, ValueInfo};
use crate::passes::lower::{self, BASIS};
use crate::passes::overlap::{MOST_PIECES, Overlap};
use crate::passes::tail;
use crate::remedy::Remedy;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::f64::consts::TAU;

/// PyTorch refuses a window whose squares overlap to less.
const LEAST_ENVELOPE: f64 = 1e-11;
/// Audio with more than 8 channels is surround or ambisonic, or comes from a power of two of tracks.
const MANY_CHANNELS: [usize; 8] = [12, 16, 24, 25, 32, 36, 49, 64];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Istft {
    pub n_fft: u32,
    pub hop_length: u32,
    pub win_length: Option<u32>,
    pub window: Window,
    /// Whether half a frame is cut from each end, which it is by default.
    pub center: Option<bool>,
    /// Cuts half of what frames overlap by instead, so that each gives one hop, as in Vocos.
    pub same: bool,
    pub normalized: bool,
    /// None where the graph shows it.
    pub form: Option<SpectrumForm>,
}

/// The window of an inverse STFT. Each is periodic, as PyTorch makes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Window {
    /// `torch.hann_window`.
    #[default]
    Hann,
    /// `torch.hamming_window`.
    Hamming,
    /// `torch.blackman_window`.
    Blackman,
    /// All ones, which is what `torch.istft` takes where it is given none.
    Rectangular,
}

/// The parts that a spectrum comes in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SpectrumForm {
    /// The phase is in radians.
    MagnitudePhase,
    /// The same with the magnitude's natural logarithm.
    LogMagnitudePhase,
    /// The magnitude, and the cosine and the sine of the phase.
    MagnitudeCosSin,
    /// The two parts of a complex number.
    RealImag,
}

/// Whether so many rows are likelier to be bins than channels.
pub fn are_bins(rows: usize) -> bool {
    rows > 8 && !MANY_CHANNELS.contains(&rows)
}

/// The rows of the outputs, if each of them is a spectrum by its shape.
pub fn rows_of_spectrum(graph: &Graph, output: Option<&str>) -> Option<usize> {
    let (index, outputs) = (Index::new(graph), spectra(graph, output).ok()?);
    let rows = |output: &&ValueInfo| {
        let sizes = index.sizes(output.name()).filter(|sizes| sizes.len() > 2)?;
        let has_length = sizes[1..].contains(&None);
        let rows = *sizes[1..].iter().flatten().max()? as usize;
        (has_length && are_bins(rows)).then_some(rows)
    };
    outputs.iter().map(rows).collect::<Option<Vec<_>>>()?.pop()
}

fn spectra<'a>(graph: &'a Graph, output: Option<&str>) -> Result<Vec<&'a ValueInfo>> {
    let all = graph
        .output
        .iter()
        .filter(|it| !graph.is_state_output(it.name()));
    match output {
        Some(_) => Ok(vec![tail::choose_output(graph, output)?]),
        None => Ok(all.collect()),
    }
}

fn has_in_its_name(output: &ValueInfo, words: &[&str]) -> bool {
    let name = output.name().to_lowercase();
    words.iter().any(|word| name.contains(word))
}

fn is_never_negative(index: &Index, tensor: &str) -> bool {
    let bounded = [&MOVES[..], &["Clip", "Concat", "Min"]].concat();
    let source = index.producer(index.source_through(tensor, &bounded));
    source.is_some_and(|it| ["Abs", "Exp", "Relu", "Softplus", "Sqrt"].contains(&it.standard_op()))
}

impl Istft {
    /// The spectrum is `output`, or else all the outputs. The audio takes that name, or is `audio`.
    pub fn append(&self, model: &mut Model, output: Option<&str>) -> Result<SpectrumForm> {
        ensure!(
            !model.graph.has_state(),
            "the decoder has state of its own, and frames would not overlap from one call to the next; export it without"
        );
        let (window, index) = (self.window()?, Index::new(&model.graph));
        let mut outputs = spectra(&model.graph, output)?;
        outputs.sort_by_key(|it| has_in_its_name(it, &["phase", "angle", "imag"]));
        let mut patch = Patch::new(model, "istft/");
        let name = output.unwrap_or("audio");
        let own = patch.fresh("spectrum");
        let mut parts = Vec::new();
        for spectrum in &outputs {
            let tensor = if spectrum.name() == name {
                &own
            } else {
                spectrum.name()
            };
            let split = self.split(&mut patch, &index, spectrum, tensor);
            parts.extend(split.with_context(|| format!("output {:?}", spectrum.name()))?);
        }
        patch.renames.insert(name.into(), own);
        let form = self
            .form
            .map_or_else(|| shown_form(&index, &outputs, parts.len()), Ok)?;
        let bins = complex(&mut patch, form, &parts)?;
        let audio = self.invert(&mut patch, &bins, &window)?;
        patch.bind(&audio, name);
        let batch = outputs[0].dims().filter(|dims| dims.len() > 2);
        let batch = batch.map_or(Dim::Fixed(1), |dims| dims[0].clone());
        let dims = [batch, Dim::Fixed(1), Dim::UNNAMED];
        patch.outputs = vec![ValueInfo::tensor(name, DataType::F32, Some(&dims))];
        patch.apply(model).map(|_| form)
    }

    fn overlap(&self) -> Overlap {
        Overlap {
            frame: self.n_fft.into(),
            hop: self.hop_length.into(),
        }
    }

    /// From each end of the audio.
    fn trimmed(&self) -> i64 {
        let Overlap { frame, hop } = self.overlap();
        match self.center {
            _ if self.same => (frame - hop) / 2,
            None | Some(true) => frame / 2,
            Some(false) => 0,
        }
    }

    /// In the middle of a frame.
    fn window(&self) -> Result<Vec<f64>> {
        let (frame, hop) = (self.n_fft as usize, self.hop_length as usize);
        let length = self.win_length.map_or(frame, |it| it as usize);
        ensure!(
            0 < hop && hop <= length && length <= frame && frame as i64 <= lower::MOST_POINTS,
            "expected 0 < hop_length <= win_length <= n_fft <= {}, found {hop}, {length} and {frame}",
            lower::MOST_POINTS
        );
        let pieces = self.overlap().pieces();
        ensure!(
            pieces <= MOST_PIECES,
            "{pieces} frames overlap, and up to {MOST_PIECES} may"
        );
        let [level, first, second] = match self.window {
            Window::Hann => [0.5, 0.5, 0.0],
            Window::Hamming => [0.54, 0.46, 0.0],
            Window::Blackman => [0.42, 0.5, 0.08],
            Window::Rectangular => [1.0, 0.0, 0.0],
        };
        let mut window = vec![0.0; frame];
        for (at, value) in window[(frame - length) / 2..][..length]
            .iter_mut()
            .enumerate()
        {
            let angle = TAU * at as f64 / length as f64;
            *value = level - first * angle.cos() + second * (2.0 * angle).cos();
        }
        let frames = 2 * pieces as usize;
        let mut envelope = vec![0.0; (frames - 1) * hop + frame];
        for start in (0..frames).map(|number| number * hop) {
            (envelope[start..].iter_mut().zip(&window)).for_each(|(sum, it)| *sum += it * it);
        }
        let kept = &envelope[self.trimmed() as usize..envelope.len() - self.trimmed() as usize];
        ensure!(
            kept.iter().all(|&sum| sum >= LEAST_ENVELOPE),
            "with this window, hop and centring some samples lie under no window, which torch.istft refuses too"
        );
        Ok(window)
    }

    /// The parts in one output, each as float32 `[batch, frames, bins]`.
    fn split(
        &self,
        patch: &mut Patch,
        index: &Index,
        output: &ValueInfo,
        tensor: &str,
    ) -> Result<Vec<String>> {
        let mut sizes = index.sizes(output.name()).context("it declares no shape")?;
        let (bins, declared) = (
            i64::from(self.n_fft / 2 + 1),
            output.dims().unwrap_or_default(),
        );
        let mut all = patch.convert(
            tensor,
            output.element_type().unwrap_or(DataType::F32),
            DataType::F32,
        );
        if sizes.len() == 2 {
            all = patch.op_ints("Unsqueeze", &all, &[&[0]]);
            sizes.insert(0, Some(1));
        }
        let mut parts = vec![all.clone()];
        if sizes.len() == 4
            && let Some(axis) = [3, 1].into_iter().find(|&axis| sizes[axis] == Some(2))
        {
            sizes.remove(axis);
            parts = Vec::from([0, 1].map(|at| {
                let part = patch.slice(&all, axis as i64, at, at + 1);
                patch.op_ints("Squeeze", &part, &[&[axis as i64]])
            }));
        }
        let count = |axis: usize| {
            Some((
                axis,
                sizes[axis].filter(|size| size % bins == 0 && size / bins < 4)? / bins,
            ))
        };
        let found = (sizes.len() == 3).then(|| count(1).or(count(2))).flatten();
        let (axis, count) = found.with_context(|| {
            format!(
                "an n_fft of {} has {bins} bins, which do not fit the shape {}",
                self.n_fft,
                Dim::list(&declared)
            )
        })?;
        let mut split = Vec::new();
        for part in parts {
            let rows = if axis == 1 {
                patch.transpose(&part, &[0, 2, 1])
            } else {
                part
            };
            split.extend((0..count).map(|at| patch.slice(&rows, 2, at * bins, (at + 1) * bins)));
        }
        Ok(split)
    }

    /// From `[batch, frames, 2 * bins]`, with the real parts first, to `[batch, 1, samples]`.
    fn invert(&self, patch: &mut Patch, bins: &str, window: &[f64]) -> Result<String> {
        let overlap = self.overlap();
        let scale = if self.normalized {
            f64::from(self.n_fft).sqrt()
        } else {
            1.0
        };
        let basis = lower::inverse_basis(overlap.frame)?;
        let windowed = basis.iter().zip(window.iter().cycle());
        let windowed =
            Vec::from_iter(windowed.map(|(&it, window)| (f64::from(it) * window * scale) as f32));
        let dims = [basis.len() as i64 / overlap.frame, overlap.frame];
        let basis = patch.constant(BASIS, TensorProto::from_f32(&dims, &windowed));
        let frames = patch.op("MatMul", &[bins, &basis]);
        let frames = patch.op_ints("Unsqueeze", &frames, &[&[2]]);

        let squares = Vec::from_iter(window.iter().map(|it| it * it));
        let squares = patch.floats(
            "squares",
            DataType::F32,
            &[1, 1, 1, overlap.frame],
            &squares,
        )?;
        let shape = patch.op("Shape", &[&frames]);
        let squares = patch.op("Expand", &[&squares, &shape]);
        let [sum, envelope] = [frames, squares].map(|rows| {
            let added = overlap.add(patch, &rows);
            patch.slice(
                &added,
                2,
                self.trimmed(),
                -self.trimmed() - overlap.surplus(),
            )
        });
        Ok(patch.op("Div", &[&sum, &envelope]))
    }
}

fn shown_form(index: &Index, outputs: &[&ValueInfo], parts: usize) -> Result<SpectrumForm> {
    let named = |words| outputs.iter().any(|it| has_in_its_name(it, words));
    let first = outputs[0].name();
    let is_complex = index
        .sizes(first)
        .is_some_and(|it| it.get(3) == Some(&Some(2)));
    Ok(match parts {
        3 if named(&["mag"]) || is_never_negative(index, first) => SpectrumForm::MagnitudeCosSin,
        _ if is_never_negative(index, first) => SpectrumForm::MagnitudePhase,
        _ if named(&["imag"]) || is_complex => SpectrumForm::RealImag,
        _ => bail!(Remedy::NameSpectrumForm.cures(
            "the graph does not show whether its spectrum is magnitude and phase, or real and imaginary parts; which is it?"
        )),
    })
}

/// The real parts, and after them the imaginary ones.
fn complex(patch: &mut Patch, form: SpectrumForm, parts: &[String]) -> Result<String> {
    let (magnitude, unit) = match (form, parts) {
        (SpectrumForm::RealImag, [real, imaginary]) => {
            return Ok(patch.concat(&[real, imaginary], 2));
        }
        (SpectrumForm::MagnitudeCosSin, [magnitude, cos, sin]) => {
            (magnitude, [cos.clone(), sin.clone()])
        }
        (SpectrumForm::MagnitudePhase | SpectrumForm::LogMagnitudePhase, [magnitude, phase]) => {
            (magnitude, ["Cos", "Sin"].map(|op| patch.op(op, &[phase])))
        }
        _ => bail!(
            "the spectrum has {} parts, which its form does not have",
            parts.len()
        ),
    };
    let magnitude = match form {
        SpectrumForm::LogMagnitudePhase => patch.op("Exp", &[magnitude]),
        _ => magnitude.clone(),
    };
    let [real, imaginary] = unit.map(|part| patch.op("Mul", &[&magnitude, &part]));
    Ok(patch.concat(&[&real, &imaginary], 2))
}
