//! What a report says beside its checks.

use super::cases::material::Selection;
use super::checks::exactness::Tally;
use super::checks::true_peak;
use super::evidence::graphs::Graphs;
use super::evidence::raw::RawAudio;
use super::subject::Subject;
use crate::audio::quantise::Rounding;
use crate::limiter::Ceiling;
use crate::onnx::Model;
use crate::passes::precision::Precision;
use crate::passes::precision::shares::{Shares, untrue_name};
use crate::passes::record::{Mode, Record};
use crate::report::Run;
use anyhow::Result;

/// How the run was narrowed, and a limiter of the user's.
pub fn scope(subject: &Subject, selection: &Selection, record: Option<&Record>) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(
        (!selection.only.is_empty())
            .then(|| format!("Narrowed to the cases {}.", selection.only.join(", "))),
    );
    lines.extend(
        selection
            .profile
            .map(|number| format!("Narrowed to profile {number}.")),
    );
    match (&subject.decoders, &subject.encoder) {
        (None, _) => lines.push("Narrowed to the encoder.".into()),
        (_, None) if subject.spec.recipe.encoder.is_some() => {
            lines.push("Narrowed to the decoders.".into())
        }
        _ => {}
    }
    if record.is_some_and(|record| record.mode == Mode::Custom) {
        let file = subject
            .spec
            .limiter_file
            .as_ref()
            .map(|file| file.display().to_string());
        lines.push(format!(
            "The limiter is {}, and not the built-in one.",
            file.unwrap_or("a graph of your own".into())
        ));
    }
    lines
}

pub fn add_weights(subject: &Subject, graphs: Option<&Graphs>, run: &mut Run) -> Result<()> {
    let encoder = subject
        .encoder
        .as_ref()
        .and_then(|encoder| encoder.graph.as_ref());
    let encoder = encoder.map(|graph| graph.load()).transpose()?;
    // Auto leaves an encoder in float32, since no audio shows its error.
    let named_for = subject
        .spec
        .has_recipe
        .then_some(subject.spec.names.precision);
    let encoder_name = named_for.filter(|&named| named != Precision::Auto);
    let models = [
        ("decoder", graphs.map(|graphs| &graphs.limited), named_for),
        ("encoder", encoder.as_ref(), encoder_name),
    ];
    for (role, model, named) in models {
        let Some(Model { graph, .. }) = model else {
            continue;
        };
        run.weights.insert(role.into(), Shares::of(graph));
        if let Some(problem) = named.and_then(|named| untrue_name(graph, named)) {
            log::warn!("the {role} {problem}");
            run.notes.push(format!("the {role} {problem}"));
        }
    }
    run.weights.retain(|_, shares| !shares.is_empty());
    Ok(())
}

/// A likely reason for a failure: the graph was grafted with other settings than are expected.
/// `command` gives the command that verifies it with those.
pub fn disagreement(
    record: &Record,
    subject: &Subject,
    command: impl Fn(&[String]) -> String,
) -> Option<String> {
    let mut flags = Vec::new();
    if let Some(params) = record.limiter {
        let (own, held) = (params.ceiling, subject.spec.params().ceiling);
        if own.is_true_peak() != held.is_true_peak() || own != held && !record.ceiling_input {
            flags.push(format!("--ceiling={}", params.ceiling));
        }
        if params.reach() != subject.spec.params().reach() {
            flags.push(format!("--sample-rate {}", params.sample_rate()));
        }
    }
    if record.sample_format != subject.spec.output().format {
        flags.push(format!("--format {}", record.sample_format));
    }
    if record.rounding == Some(Rounding::Truncate)
        && subject.spec.output().rounding == Rounding::Nearest
    {
        flags.push("--no-round".into());
    }
    (!flags.is_empty()).then(|| {
        format!(
            "the graph was grafted with other settings; if that is meant, use `{}`",
            command(&flags)
        )
    })
}

/// The built-in cases prove the limiter all the same, but the user may expect their own input to.
pub fn never_engaged(ceiling: Ceiling, raw: &RawAudio) -> Option<String> {
    let given = raw
        .calls
        .iter()
        .filter(|recorded| recorded.call.case.is_given());
    let peak = given.map(|recorded| recorded.peak).reduce(f32::max)?;
    (peak <= ceiling.linear())
        .then(|| format!("your own input peaks at {peak:.4}, so the limiter never engaged on it; a gain makes audio files louder"))
}

/// The check's bound is that of the worst signal, but the user's own is what they deliver.
pub fn past_the_usual_true_peak(raw: &RawAudio, tally: &Tally) -> Option<String> {
    let is_given = |name: &str| {
        raw.cases
            .iter()
            .any(|case| case.is_given() && case.name == name)
    };
    let (excess, case) = tally.true_peaks.as_ref()?.excess_db(is_given)?;
    (excess > true_peak::USUAL_DB).then(|| {
        format!("the true peak of {case:?} is {excess:.2} dB over the ceiling, as happens with noise near half the sample rate; lower the ceiling by that much")
    })
}
