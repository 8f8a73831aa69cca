//! Takes away a Pad whose sizes only look dynamic, or makes it its convolution's own padding.
//!
//! TensorRT runs one with computed sizes as a scalar kernel, and fuses nothing across it.

use crate::onnx::{Attribute, DataType, Index, Model, Node, Patch, Sizes, axis_in};

pub fn patch(model: &Model) -> Patch {
    let (index, sizes) = (Index::new(&model.graph), Sizes::proven(&model.graph));
    let mut patch = Patch::new(model, "");
    for node in model.graph.node.iter().filter(|it| !it.is_in_limiter()) {
        patch.set_prefix(&format!("{}/folded/", node.display_name()));
        match node.standard_op() {
            "Pad" => fold(&index, &sizes, node, &mut patch),
            "Slice" => shorten(&index, &sizes, node, &mut patch),
            "Conv" => absorb(&index, &sizes, node, &mut patch),
            _ => None,
        };
    }
    patch
}

fn adds_a_constant(node: &Node) -> bool {
    node.is("Pad") && matches!(node.text("mode"), None | Some(b"constant"))
}

/// Before and after each axis, if that is the same at every length.
fn fixed_padding(sizes: &Sizes, pad: &Node) -> Option<Vec<[i64; 2]>> {
    let sides = sizes.padding(pad)?.into_iter();
    sides
        .map(|[before, after]| Some([before?.fixed()?, after?.fixed()?]))
        .collect()
}

/// Whether a list is computed from an open shape. TensorRT folds any other itself.
fn is_of_a_signal(index: &Index, sizes: &Sizes, list: &str) -> bool {
    let measured = |name: &str| Some(index.written_by(name, "Shape")?.input_at(0));
    let sources = index.upstream([list], |name| measured(name).is_some());
    let mut tensors = sources.into_iter().filter_map(measured);
    tensors.any(|tensor| sizes.dims(tensor).is_none())
}

fn fold(index: &Index, sizes: &Sizes, pad: &Node, patch: &mut Patch) -> Option<()> {
    let pads = sizes.integers(pad.input_at(1))?;
    if pads.iter().all(|&size| size == 0) {
        patch.pass_on(pad.input_at(0), pad.output_at(0));
    } else if is_of_a_signal(index, sizes, pad.input_at(1)) {
        let mut folded = pad.clone();
        folded.input[1] = patch.ints(&pads);
        patch.nodes.push(folded);
    }
    Some(())
}

/// A Slice that only takes back some of a Pad's end becomes a shorter Pad. TensorRT cannot tell that
/// such a Slice stays within its input, and then loses track of which sizes divide which.
fn shorten(index: &Index, sizes: &Sizes, slice: &Node, patch: &mut Patch) -> Option<()> {
    let pad = index.producer(slice.input_at(0))?;
    (adds_a_constant(pad) && index.only_consumer(pad.output_at(0)).is_some()).then_some(())?;
    let (padding, shape) = (fixed_padding(sizes, pad)?, sizes.shape(pad.input_at(0))?);
    let (axes, ends) = (
        sizes.integers(slice.input_at(3))?,
        sizes.list(slice.input_at(2))?,
    );
    let ([axis], [Some(end)]) = (&axes[..], &ends[..]) else {
        return None;
    };
    let axis = axis_in(shape.len(), *axis)?;
    let (span, [before, _]) = (sizes.spans(slice)?.get(axis)?.clone()?, *padding.get(axis)?);
    let is_prefix = span.start.is(0) && span.step == 1 && span.length == *end;
    (is_prefix && shape[axis].offset(before)?.is_at_most(end)).then_some(())?;

    let own = patch.op("Shape", &[pad.input_at(0)]);
    let own = patch.slice(&own, 0, axis as i64, axis as i64 + 1);
    let end = patch.cast(slice.input_at(2), DataType::I64);
    let added = patch.op("Sub", &[&end, &own]);
    let after = patch.op_ints("Sub", &added, &[&[before]]);
    let pads = [0, 1]
        .map(|side| Vec::from_iter(padding.iter().map(|sides| sides[side])))
        .concat();
    let place = padding.len() + axis;
    let (leading, trailing) = (patch.ints(&pads[..place]), &pads[place + 1..]);
    let mut parts = vec![leading, after];
    parts.extend((!trailing.is_empty()).then(|| patch.ints(trailing)));
    let pads = patch.concat(&Vec::from_iter(parts.iter().map(String::as_str)), 0);
    let shorter = patch.op("Pad", &[pad.input_at(0), &pads, pad.input_at(2)]);
    patch.bind(&shorter, slice.output_at(0));
    Some(())
}

fn absorb(index: &Index, sizes: &Sizes, conv: &Node, patch: &mut Patch) -> Option<()> {
    let (mut pad, mut casts) = (index.producer(conv.input_at(0))?, Vec::new());
    while pad.is_retyping() {
        casts.extend(pad.cast_target());
        pad = index.producer(pad.input_at(0))?;
    }
    let is_zero = |name: &str| name.is_empty() || index.scalar(name) == Some(0.0);
    (adds_a_constant(pad) && is_zero(pad.input_at(2))).then_some(())?;

    let (padding, weights) = (fixed_padding(sizes, pad)?, sizes.dims(conv.input_at(1))?);
    let ([[0, 0], [0, 0], added @ ..], [_, _, kernel @ ..]) = (&padding[..], &weights[..]) else {
        return None;
    };
    (added.len() == kernel.len()).then_some(())?;
    let mut pads = Vec::new();
    for side in 0..2 {
        for (axis, added) in added.iter().enumerate() {
            let own = conv.taps(axis, kernel.len(), kernel[axis])?.pads[side];
            // A negative size crops, which a convolution cannot do.
            pads.push(own + i64::from(u32::try_from(added[side]).ok()?));
        }
    }

    let mut padding_conv = conv.clone();
    padding_conv.attribute.retain(|it| it.name() != "auto_pad");
    padding_conv.set(Attribute::ints("pads", &pads));
    let cast = |tensor: String, to| patch.cast(&tensor, to);
    padding_conv.input[0] = casts.into_iter().rev().fold(pad.input_at(0).into(), cast);
    patch.nodes.push(padding_conv);
    Some(())
}
