//! Triton's `config.pbtxt` for a decoder.

use crate::audio::SampleFormat;
use crate::codec::{Scheduler, Track};
use crate::inspect::contract::Size;
use anyhow::Result;

const SEQUENCES: &str = r#"sequence_batching {
  max_sequence_idle_microseconds: 60000000
  oldest { max_candidate_sequences: 1024 }
  control_input { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
  control_input { name: "END" control { kind: CONTROL_SEQUENCE_END int32_false_true: [0, 1] } }
}
"#;

pub fn whole(decoder: &Scheduler) -> Result<String> {
    Ok(bindings(decoder)? + "dynamic_batching {}\n")
}

pub fn streamed(decoder: &Scheduler) -> Result<String> {
    Ok(bindings(decoder)? + SEQUENCES)
}

fn bindings(decoder: &Scheduler) -> Result<String> {
    let (tracks, rate) = (decoder.tracks()?, decoder.spec.params().sample_rate());
    let inputs = String::from_iter(tracks.timed.iter().chain(&tracks.held).map(input));
    let samples = match decoder.format() {
        SampleFormat::S16 => "INT16",
        SampleFormat::S24 => "INT32",
        SampleFormat::F32 => "FP32",
    };
    let (batch, channels) = (decoder.most_batch()?, decoder.channels());
    Ok(format!(
        r#"backend: "python"
max_batch_size: {batch}
{inputs}output {{ name: "audio" data_type: TYPE_{samples} dims: [-1, {channels}] }}
parameters {{ key: "sample_rate" value {{ string_value: "{rate}" }} }}
"#
    ))
}

/// Triton puts the batch axis first, and leaves it out of `dims`.
fn input(track: &Track) -> String {
    let own = track
        .sizes
        .iter()
        .enumerate()
        .filter(|(axis, _)| Some(*axis) != track.batch_axis());
    let dims = Vec::from_iter(own.map(|(_, size)| match *size {
        Size::Fixed(size) => size as i64,
        _ => -1,
    }));
    let shape = match dims.is_empty() {
        true => "dims: [1] reshape { shape: [] }".into(),
        false => format!("dims: {dims:?} allow_ragged_batch: true"),
    };
    let (name, values) = (
        track.name.as_bytes().escape_ascii(),
        if track.is_integer { "INT64" } else { "FP32" },
    );
    format!("input {{ name: \"{name}\" data_type: TYPE_{values} {shape} }}\n")
}
