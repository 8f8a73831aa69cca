//! Named parts of an output's last axis, from the model's metadata.
//!
//! The key `output_slices` holds a JSON object for the first output, and `output_slices.NAME` one
//! for that output. Each value is `[start, stop]` or `"start:stop"`, with an optional step.

use crate::onnx::Model;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const KEY: &str = "output_slices";

/// The bounds are those of Python's `slice.indices`; None where they need a size that is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputSlice {
    pub name: String,
    pub output: String,
    pub start: Option<i64>,
    pub stop: Option<i64>,
    pub step: i64,
    pub length: Option<u64>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "[start, stop], \"start:stop\" or {\"start\": .., \"stop\": ..}"
)]
enum Written {
    List(Vec<Option<i64>>),
    Text(String),
    Fields {
        start: Option<i64>,
        #[serde(alias = "end")]
        stop: Option<i64>,
        step: Option<i64>,
    },
}

/// Takes each output's name and the size of its last axis.
pub fn read(model: &Model, outputs: &[(&str, Option<u64>)]) -> Result<Vec<OutputSlice>> {
    let mut slices = Vec::new();
    for entry in &model.header.metadata_props {
        let output = match entry
            .key()
            .strip_prefix(KEY)
            .map(|rest| (rest, rest.strip_prefix('.')))
        {
            Some(("", _)) => outputs.first(),
            Some((_, Some(name))) => outputs.iter().find(|(output, _)| *output == name),
            _ => continue,
        };
        let &(output, size) =
            output.with_context(|| format!("{:?} names no output", entry.key()))?;
        let size = size.and_then(|size| i64::try_from(size).ok());
        let written: serde_json::Map<String, serde_json::Value> =
            serde_json::from_slice(entry.value()).context("expected a JSON object")?;
        for (name, value) in written {
            let (start, stop, step) = parse(value)
                .and_then(|parts| resolve(&parts, size))
                .with_context(|| format!("slice {name:?}"))?;
            let length = start.zip(stop).map(|(start, stop)| {
                (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs())
            });
            slices.push(OutputSlice {
                name,
                output: output.into(),
                start,
                stop,
                step,
                length,
            });
        }
    }
    Ok(slices)
}

fn parse(value: serde_json::Value) -> Result<Vec<Option<i64>>> {
    Ok(match serde_json::from_value(value)? {
        Written::List(parts) => parts,
        Written::Fields { start, stop, step } => vec![start, stop, step],
        Written::Text(text) => text
            .split(':')
            .map(|part| {
                Some(part.trim())
                    .filter(|part| !part.is_empty())
                    .map(str::parse)
                    .transpose()
            })
            .collect::<Result<_, _>>()?,
    })
}

pub(super) fn resolve(
    parts: &[Option<i64>],
    size: Option<i64>,
) -> Result<(Option<i64>, Option<i64>, i64)> {
    ensure!(
        matches!(parts.len(), 2 | 3),
        "expected a start, a stop and perhaps a step, found {} parts",
        parts.len()
    );
    let step = parts.get(2).copied().flatten().unwrap_or(1);
    ensure!(step != 0, "the step is zero");
    // Any bound may be clamped to the size, so none is known without it.
    let Some(size) = size else {
        return Ok((None, None, step));
    };
    let (lowest, highest) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let bound = |part: Option<i64>, open: i64| {
        part.map_or(open, |at| {
            if at < 0 { at + size } else { at }.clamp(lowest, highest)
        })
    };
    let (first, last) = if step > 0 {
        (lowest, highest)
    } else {
        (highest, lowest)
    };
    Ok((
        Some(bound(parts[0], first)),
        Some(bound(parts[1], last)),
        step,
    ))
}
