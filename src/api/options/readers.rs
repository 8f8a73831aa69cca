//! How the library's choices and quantities are written as text.

use super::flag::{Reader, Values};
use crate::audio::SampleFormat;
use crate::backend::BackendChoice;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::str::FromStr;

pub fn switch() -> Reader<bool> {
    Reader::new(|_| Ok(true)).with(|it| it.values = Values::None)
}

pub fn path() -> Reader<PathBuf> {
    Reader::new(|word| {
        ensure!(!word.is_empty(), "expected a path");
        Ok(word.into())
    })
    .with(|it| it.is_path = true)
}

pub fn read_by<T: 'static>(read: impl Fn(&str) -> Result<T> + 'static) -> Reader<T> {
    Reader::new(move |word| read(word.to_str().context("expected UTF-8")?))
}

pub fn text() -> Reader<String> {
    number()
}

pub fn number<T: FromStr<Err: Into<anyhow::Error>> + 'static>() -> Reader<T> {
    read_by(|text| text.parse::<T>().map_err(Into::into))
}

/// With or without their unit, and with either minus.
pub fn decibels() -> Reader<f64> {
    let read = |text: &str| {
        let text = text.trim().to_lowercase().replace('\u{2212}', "-");
        let level = text.trim_end_matches("db").trim().parse().ok();
        level.context("expected decibels, such as -40dB")
    };
    read_by(read).signed()
}

/// Each choice has its name, its value and its help.
pub fn one_of<T: Copy>(choices: &'static [(&str, T, &str)]) -> Reader<T> {
    let read = move |text: &str| {
        let names = Vec::from_iter(choices.iter().map(|it| it.0)).join(", ");
        let chosen = choices.iter().find(|it| it.0 == text);
        Ok(chosen.context(format!("expected one of {names}"))?.1)
    };
    read_by(read).with(|it| it.choices = Vec::from_iter(choices.iter().map(|it| (it.0, it.2))))
}

pub fn backends() -> Reader<BackendChoice> {
    use BackendChoice::*;
    one_of(&[
        (
            "auto",
            Auto,
            "TensorRT where there is a GPU for it, and otherwise the CPU",
        ),
        ("cpu", Cpu, "The ONNX graphs in ONNX Runtime"),
        (
            "tensorrt",
            TensorRt,
            "The engines on the GPU, or else exit 2",
        ),
    ])
}

pub fn formats() -> Reader<SampleFormat> {
    use SampleFormat::*;
    one_of(&[("s16", S16, ""), ("s24", S24, ""), ("f32", F32, "")])
}

pub fn precisions() -> Reader<Precision> {
    use Precision::*;
    one_of(&[
        ("fp32", Fp32, ""),
        ("fp16", Fp16, ""),
        ("bf16", Bf16, ""),
        ("fp8", Fp8, ""),
        (
            "auto",
            Auto,
            "Float16 wherever the error on your audio stays within --max-error",
        ),
    ])
}

pub fn tunings() -> Reader<Tuning> {
    use Tuning::*;
    one_of(&[
        ("exact", Exact, "Only lower what TensorRT cannot build"),
        (
            "layout",
            Layout,
            "Also rewrite layers for better kernels, in the source's types",
        ),
        (
            "fast",
            Fast,
            "Also run the attention and its projections in float16",
        ),
    ])
}

pub fn compute_capability(text: &str) -> Result<u32> {
    let digits = text
        .trim()
        .to_lowercase()
        .trim_start_matches(['s', 'm', '_'])
        .replace('.', "");
    digits.parse().ok().context("expected a number such as 89")
}
