//! What speed has cost: the raw audio against that of the same decoder before a step that narrows
//! it.

use super::loader::Loader;
use super::raw::{self, RawAudio, Recorded};
use crate::artifacts::Codec;
use crate::audio::distance::Distance;
use crate::backend::Runnable;
use crate::progress;
use anyhow::Result;
use std::collections::BTreeMap;

pub struct Worst<'r> {
    pub error_db: f64,
    /// A call of the input that has this error.
    pub call: &'r Recorded,
}

/// The user's inputs whole, about half a window of the built-in cases, and whatever is not finite.
pub fn compared_calls<'r>(codec: &Codec, raw: &'r RawAudio) -> Vec<&'r Recorded> {
    let mut built_in_latents = 0;
    let is_compared = |recorded: &&Recorded| {
        let (is_given, window) = (recorded.call.case.is_given(), codec.window);
        let with_this = built_in_latents + recorded.call.window.span.len();
        let has_room =
            built_in_latents == 0 || built_in_latents < window / 2 && with_this <= window;
        let counts = recorded.is_heard && (is_given || has_room);
        if counts && !is_given {
            built_in_latents = with_this;
        }
        counts || recorded.peak.is_nan()
    };
    raw.calls.iter().filter(is_compared).collect()
}

pub fn input_name(recorded: &Recorded) -> String {
    let case = &recorded.call.case;
    if case.is_given() {
        format!("{:?}", case.name)
    } else {
        "the built-in cases".into()
    }
}

/// The distance between `raw` and what `other` makes of the same calls. Each input of the user's is
/// measured by itself, so that a loud one cannot hide another.
pub fn worst_error<'r>(
    loader: &Loader,
    other: &Runnable,
    raw: &RawAudio,
    calls: &[&'r Recorded],
) -> Result<Option<Worst<'r>>> {
    let mut decoder = loader.decoder(other, &raw.cases)?;
    let mut by_input: BTreeMap<String, (Distance, &Recorded)> = BTreeMap::new();
    for (done, &call) in calls.iter().enumerate() {
        progress::step("decoding for comparison", done, calls.len());
        let (others, own) = (
            raw::run(&call.call, &mut decoder)?.into_f32()?,
            call.audio.read()?,
        );
        if others.len() != own.len() || call.peak.is_nan() {
            return Ok(Some(Worst {
                error_db: f64::NAN,
                call,
            }));
        }
        let (distance, loudest) = by_input
            .entry(input_name(call))
            .or_insert((Distance::default(), call));
        distance.add(others, own);
        if call.peak > loudest.peak {
            *loudest = call;
        }
    }
    let severity = |worst: &Worst| {
        if worst.error_db.is_nan() {
            f64::INFINITY
        } else {
            worst.error_db
        }
    };
    let errors = by_input.into_values().map(|(distance, call)| Worst {
        error_db: distance.error_to_signal_db(),
        call,
    });
    Ok(errors.max_by(|a, b| severity(a).total_cmp(&severity(b))))
}
