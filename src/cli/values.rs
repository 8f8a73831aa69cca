//! How the library's choices and quantities are spelt on the command line.

use crate::artifacts::Kind;
use crate::artifacts::recipe::check_error_bound;
use crate::audio::SampleFormat;
use crate::backend::BackendChoice;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use crate::transcode::limit::Quantiser;
use crate::verify::Level;
use crate::weights::Tier;
use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::builder::PossibleValue;
use std::ffi::OsString;

macro_rules! spelt {
    ($choice:ty { $($variant:ident: $name:literal $($help:literal)?,)* }) => {
        impl clap::ValueEnum for $choice {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($name)$(.help($help))?,)*
                })
            }
        }
    };
}

spelt!(BackendChoice {
    Auto: "auto" "TensorRT where there is a GPU for it, and otherwise the CPU",
    Cpu: "cpu" "The ONNX graphs in ONNX Runtime",
    TensorRt: "tensorrt" "The engines on the GPU, or else exit 2",
});
spelt!(Kind {
    Enc: "enc" "The encoder",
    Dec: "dec" "The limited decoder and its noclip twin",
});
spelt!(Level {
    Quick: "quick",
    Nightly: "nightly",
});
spelt!(Precision {
    Fp32: "fp32",
    Fp16: "fp16",
    Bf16: "bf16",
    Fp8: "fp8",
    Auto: "auto" "Float16 wherever the error on your audio stays within --max-error",
});
spelt!(Quantiser {
    Nearest: "nearest" "Round to nearest, ties to even",
    Truncate: "truncate" "Toward zero, as the published decoders do",
    Tpdf: "tpdf" "Triangular dither, then round",
});
spelt!(SampleFormat {
    S16: "s16",
    S24: "s24",
    F32: "f32",
});
spelt!(Tier {
    Int8: "int8" "Symmetric, with a scale per output channel",
    Fp8: "fp8" "E4M3, with a scale per output channel",
    Pot5: "pot5" "The levels -8, -1, 0, 1 and 8, with one scale per layer",
});
spelt!(Tuning {
    Exact: "exact" "Keep the source's types",
    Fast: "fast" "Run the attention and its projections in float16",
});

pub fn compute_capability(text: &str) -> Result<u32> {
    let digits = text
        .trim()
        .to_lowercase()
        .trim_start_matches(['s', 'm', '_'])
        .replace('.', "");
    digits.parse().ok().context("expected a number such as 89")
}

/// As in trtexec, every unit is binary and a bare number is MiB.
pub fn byte_size(text: &str) -> Result<u64> {
    let text = text.trim().to_uppercase();
    let with_prefix = text.trim_end_matches(['I', 'B']);
    let binary = match (
        with_prefix.ends_with(char::is_alphabetic),
        text.ends_with('B'),
    ) {
        (true, _) => format!("{with_prefix}iB"),
        (false, true) => text,
        (false, false) => format!("{text}MiB"),
    };
    Ok(binary
        .parse::<ByteSize>()
        .ok()
        .context("expected a size such as 512M or 16G")?
        .as_u64())
}

/// With or without their unit, and with either minus.
fn decibels(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase().replace('\u{2212}', "-");
    text.trim_end_matches("db").trim().parse().ok()
}

/// `--ceiling -1 dBTP`, typed without quotes, reaches the program as three words.
pub fn with_units_joined(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    for word in words {
        let is_unit = ["db", "dbfs", "dbtp"]
            .iter()
            .any(|unit| word.eq_ignore_ascii_case(unit));
        let ceiling = match &joined[..] {
            [.., flag, value] if flag == "--ceiling" => value.to_str(),
            [.., last] => last
                .to_str()
                .and_then(|last| last.strip_prefix("--ceiling=")),
            [] => None,
        };
        let lacks_unit = ceiling.is_some_and(|value| !value.ends_with(char::is_alphabetic));
        match joined.last_mut() {
            Some(last) if is_unit && lacks_unit => last.push(word),
            _ => joined.push(word),
        }
    }
    joined
}

pub fn gain(text: &str) -> Result<f64> {
    let level = decibels(text).filter(|level| level.abs() <= 120.0);
    level.context("expected decibels from -120 to 120")
}

pub fn error_bound(text: &str) -> Result<f64> {
    check_error_bound(decibels(text).context("expected decibels, such as -40dB")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelt() {
        for text in [
            "512",
            "512M",
            "512 mb",
            "512MiB",
            "0.5G",
            "524288k",
            "536870912B",
        ] {
            assert_eq!(byte_size(text).unwrap(), 1 << 29, "{text}");
        }
        assert!(
            ["", "-1G", "large", "5X"]
                .into_iter()
                .all(|text| byte_size(text).is_err())
        );
    }
}
