//! Finds which outputs feed which inputs on the next call, and names each `next_<input>`.
//!
//! A cache or a hidden state is handed on by a chain of operators that starts at its input. Any
//! other pair of one shape is state only if its names say so, and is otherwise asked about.

use super::{MOVES, replace_input};
use crate::onnx::{DataType, Dim, Index, Model, Node, ValueInfo, axis_in, state_output_for};
use crate::remedy::Remedy;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

/// Each input with the output that feeds it. An empty name says that the input is no state.
pub type Pairs = BTreeMap<String, String>;

/// What exporters add to a name to tell the two ends of a pair apart.
#[rustfmt::skip]
const END_WORDS: [&str; 17] = [
    "in", "input", "out", "output", "past", "present", "prev", "previous", "old", "new", "next",
    "initial", "init", "final", "updated", "key", "values",
];
const TAKES_A_PART: [&str; 4] = ["Gather", "Pad", "Slice", "Split"];

/// Returns the pairs that it has renamed. `is_open` is false for a binding that is known to be no
/// state.
pub fn name(model: &mut Model, stated: &Pairs, is_open: impl Fn(&str) -> bool) -> Result<Pairs> {
    let pairs = find(model, stated, is_open)?;
    let taken = model.graph.all_names();
    let mut names = std::collections::HashMap::new();
    for (input, output) in &pairs {
        let wanted = state_output_for(input);
        if *output != wanted && taken.contains(&wanted) {
            names.insert(wanted.clone(), format!("{wanted}/own"));
        }
        names.insert(output.clone(), wanted);
    }
    model.graph.rename(&names);
    Ok(pairs)
}

fn find(model: &Model, stated: &Pairs, is_open: impl Fn(&str) -> bool) -> Result<Pairs> {
    let (graph, index) = (&model.graph, Index::new(&model.graph));
    let (mut inputs, mut outputs) = (graph.fed_inputs(), Vec::from_iter(&graph.output));
    let mut pairs = Pairs::new();
    for (input, output) in stated {
        let input = remove(&mut inputs, input).context("a state is named by its input")?;
        if !output.is_empty() {
            let output = remove(&mut outputs, output).context("a state is fed by an output")?;
            ensure!(
                can_feed(&index, output, input),
                "{:?} cannot feed {:?}: their types or shapes differ",
                output.name(),
                input.name()
            );
            pairs.insert(input.name().into(), output.name().into());
        }
    }
    inputs.retain(|it| !graph.is_state_input(it.name()));
    outputs.retain(|it| !graph.is_state_output(it.name()));
    type Test = fn(&Index, &str, &str) -> bool;
    let alike: Test =
        |index, output, input| stem(output) == stem(input) && may_be_state(index, output, input);
    // Beside an input of a fixed size, an output of an open one is more audio.
    let doubtful: Test = |index, output, input| {
        index.sizes(output) == index.sizes(input) && may_be_state(index, output, input)
    };
    for (test, is_proof) in [
        (is_handed_on as Test, true),
        (alike, true),
        (doubtful, false),
    ] {
        let all = inputs
            .iter()
            .flat_map(|&it| outputs.iter().map(move |&own| (it, own)));
        let passes = |(input, output): &(&ValueInfo, &ValueInfo)| {
            [input, output].iter().all(|it| is_open(it.name()))
                && can_feed(&index, output, input)
                && test(&index, output.name(), input.name())
        };
        let found = Vec::from_iter(all.filter(passes).map(|it| (it.0.name(), it.1.name())));
        for &(input, output) in &found {
            // A signal and its audio must be left.
            if inputs.len() < 2 || outputs.len() < 2 {
                return Ok(pairs);
            }
            if !is_proof {
                bail!(Remedy::NameState.cures(format!(
                    "the output {output:?} has the shape of the input {input:?}; does it feed that on the next call?"
                )));
            }
            let rivals = found.iter().filter(|it| it.0 == input || it.1 == output);
            if rivals.count() == 1 {
                remove(&mut inputs, input)?;
                remove(&mut outputs, output)?;
                pairs.insert(input.into(), output.into());
            }
        }
    }
    Ok(pairs)
}

fn remove<'a>(bindings: &mut Vec<&'a ValueInfo>, name: &str) -> Result<&'a ValueInfo> {
    match bindings.iter().position(|it| it.name() == name) {
        Some(at) => Ok(bindings.remove(at)),
        None => {
            let names = Vec::from_iter(bindings.iter().map(|it| it.name()));
            bail!("expected one of {names:?}, found {name:?}")
        }
    }
}

fn can_feed(index: &Index, output: &ValueInfo, input: &ValueInfo) -> bool {
    let agree = |(a, b): (Option<i64>, Option<i64>)| a.zip(b).is_none_or(|(a, b)| a == b);
    let shapes = index.sizes(output.name()).zip(index.sizes(input.name()));
    output.element_type() == input.element_type()
        && shapes.is_none_or(|(a, b)| a.len() == b.len() && a.into_iter().zip(b).all(agree))
}

/// The tensor that a node updates or takes a part of, to give `output`.
fn updated<'a>(index: &Index, node: &'a Node, output: &str) -> Option<&'a str> {
    let is_count = |name: &str| {
        let source = index.source_through(name, &[&MOVES[..], &TAKES_A_PART].concat());
        index.constant(source).is_some() || index.written_by(source, "Shape").is_some()
    };
    let position = match node.standard_op() {
        // The hidden state, and an LSTM's cell.
        _ if node.is_recurrent() => {
            4 + node
                .output
                .iter()
                .position(|it| it == output)
                .filter(|&at| at > 0)?
        }
        "Add" if is_count(node.input_at(1)) => 0,
        "Add" if is_count(node.input_at(0)) => 1,
        "Concat" | "Mod" | "ScatterElements" | "ScatterND" => 0,
        op if MOVES.contains(&op) || TAKES_A_PART.contains(&op) => 0,
        _ => return None,
    };
    Some(node.input_at(position)).filter(|name| !name.is_empty())
}

/// From a tensor back to the first that it is an update or a part of.
fn chain<'a>(index: &'a Index, last: &'a str) -> impl Iterator<Item = &'a str> {
    std::iter::successors(Some(last), |it| updated(index, index.producer(it)?, it))
}

fn is_handed_on(index: &Index, output: &str, input: &str) -> bool {
    let changes = |tensor: &str| {
        let op = index.producer(tensor).map(Node::standard_op);
        op.is_some_and(|op| !MOVES.contains(&op) && !TAKES_A_PART.contains(&op))
    };
    let ends_there = |tensor: &str| chain(index, tensor).last() == Some(input);
    // Where a chunk is longer than the cache, the next cache is cut from the chunk alone.
    let follows_it = |tensor: &str| {
        let mut readers = index.consumers(tensor).iter();
        readers.any(|it| it.is("Concat") && it.input_at(1) == tensor && ends_there(it.input_at(0)))
    };
    let is_cut = index.written_by(index.source_through(output, &MOVES), "Slice");
    match ends_there(output) {
        true => chain(index, output).any(changes),
        false => is_cut.is_some_and(|slice| follows_it(slice.input_at(0))),
    }
}

/// Whether the output is computed from the input and from another, in a shape that has no length.
fn may_be_state(index: &Index, output: &str, input: &str) -> bool {
    let read = index.upstream([output], |it| index.written_by(it, "Shape").is_some());
    let inputs = index.graph.fed_inputs();
    let batches = Vec::from_iter(inputs.iter().filter_map(|it| {
        let dims = it.dims().filter(|dims| dims.len() > 1)?;
        Some(dims[0].clone())
    }));
    let dims = inputs.iter().find(|it| it.name() == input);
    let dims = dims.and_then(|it| it.dims()).unwrap_or_default();
    let has_length = dims
        .iter()
        .any(|it| it.fixed().is_none() && !batches.contains(it));
    let sources = inputs.iter().filter(|it| read.contains(it.name()));
    !has_length && read.contains(input) && sources.count() > 1
}

/// `past_key_values.0.key` and `present.0.key` have the same, as have `h0` and `hn`.
fn stem(name: &str) -> String {
    let name = name.to_lowercase();
    let short = name.strip_suffix(['0', 'n']).filter(|rest| rest.len() < 3);
    let words = short
        .unwrap_or(&name)
        .split(|it: char| !it.is_alphanumeric());
    String::from_iter(words.filter(|word| !END_WORDS.contains(word)))
}

/// The open axis of a state that no Concat lengthens.
fn batch_axis(index: &Index, state: &str, dims: &[Dim]) -> Option<usize> {
    let output = state_output_for(state);
    let joins = chain(index, &output).filter_map(|it| index.written_by(it, "Concat"));
    let joins = joins.filter(|it| {
        index
            .rank(it.output_at(0))
            .is_none_or(|it| it == dims.len())
    });
    let grown = Vec::from_iter(joins.filter_map(|it| axis_in(dims.len(), it.int("axis")?)));
    let signals = index.graph.fed_inputs().into_iter();
    let signals = signals.filter(|it| !index.graph.is_state_input(it.name()));
    let named = Vec::from_iter(signals.filter_map(|it| it.dims()).flatten());
    let open =
        (0..dims.len()).filter(|&axis| dims[axis].fixed().is_none() && !grown.contains(&axis));
    open.min_by_key(|&axis| !named.contains(&dims[axis]))
}

/// A runner keeps the batch of a state on its first axis. Where a call takes one signal, a batch on
/// another axis stays there, with a size of 1.
pub fn put_batches_first(model: &mut Model, takes_batch: bool) -> Result<()> {
    let index = Index::new(&model.graph);
    let states = model.graph.input.iter();
    let states = states.filter(|it| model.graph.is_state_input(it.name()));
    let misplaced = Vec::from_iter(states.filter_map(|state| {
        let dims = state
            .dims()
            .filter(|it| it.first().is_some_and(|it| it.fixed().is_some()))?;
        let axis = batch_axis(&index, state.name(), &dims)?;
        Some((state.name().to_owned(), state.element_type()?, dims, axis))
    }));
    for (input, data_type, mut dims, axis) in misplaced {
        if takes_batch {
            move_to_the_front(model, &input, data_type, dims, axis)?;
            continue;
        }
        dims[axis] = Dim::Fixed(1);
        for own in model.graph.input.iter_mut().filter(|it| it.name() == input) {
            *own = ValueInfo::tensor(&input, data_type, Some(&dims));
        }
    }
    Ok(())
}

fn move_to_the_front(
    model: &mut Model,
    input: &str,
    data_type: DataType,
    mut dims: Vec<Dim>,
    axis: usize,
) -> Result<()> {
    let [mut forth, mut back] = [(); 2].map(|()| Vec::from_iter(0..dims.len() as i64));
    forth[..=axis].rotate_right(1);
    back[..=axis].rotate_left(1);
    dims[..=axis].rotate_right(1);
    let (output, moved) = (
        state_output_for(input),
        ValueInfo::tensor(input, data_type, Some(&dims)),
    );
    replace_input(model, input, vec![moved], |patch| {
        let own = patch.fresh("next");
        patch.renames.insert(output.clone(), own.clone());
        let next = patch.transpose(&own, &forth);
        patch.bind(&next, &output);
        dims[1..]
            .iter_mut()
            .filter(|it| it.fixed().is_none())
            .for_each(|it| *it = Dim::UNNAMED);
        for declared in patch.outputs.iter_mut().filter(|it| it.name() == output) {
            *declared = ValueInfo::tensor(&output, data_type, Some(&dims));
        }
        Ok(patch.transpose(input, &back))
    })
}
