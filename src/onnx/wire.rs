//! A walk over a file's framing before it is decoded.
//!
//! `prost` drops fields that it does not know and allocates for every message it meets, so unknown
//! fields, absurd nesting and absurd counts are refused here first.

use anyhow::{Result, bail, ensure};
use prost::encoding::decode_varint;

const MAX_DEPTH: usize = 96;
const MAX_FIELDS: usize = 20_000_000;
const MAX_MESSAGES: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Model,
    Opset,
    Entry,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    ValueType,
    TensorType,
    Shape,
    Dimension,
    Function,
    /// A field that is kept as it is, without looking inside.
    Leaf,
}

fn field_kind(parent: Kind, number: u64) -> Option<Kind> {
    use Kind::*;
    Some(match (parent, number) {
        (Model, 7) | (Attribute, 6 | 11) => Graph,
        (Model, 8) | (Function, 9) => Opset,
        (Model, 14) | (Tensor, 13) => Entry,
        (Model, 25) => Function,
        (Graph, 1) | (Function, 7) => Node,
        (Graph, 5) | (Attribute, 5 | 10) | (SparseTensor, 1 | 2) => Tensor,
        (Graph, 11..=13) | (Function, 12) => ValueInfo,
        (Graph, 15) | (Attribute, 22 | 23) => SparseTensor,
        (Node, 5) | (Function, 11) => Attribute,
        (ValueInfo, 2) => ValueType,
        (ValueType, 1) => TensorType,
        (TensorType, 2) => Shape,
        (Shape, 1) => Dimension,
        (Model, 1..=6 | 20 | 26)
        | (Opset | Entry, 1 | 2)
        | (Graph, 2 | 10 | 14 | 16)
        | (Node, 1..=10)
        | (Attribute, 1..=9 | 13..=15 | 20 | 21)
        | (Tensor, 1..=14 | 16)
        | (SparseTensor | Dimension, 1..=3)
        | (ValueInfo, 1..=4)
        | (ValueType, 4..=9)
        | (TensorType, 1)
        | (Function, 1 | 4..=14) => Leaf,
        _ => return None,
    })
}

pub fn check(file: &[u8]) -> Result<()> {
    ensure!(!file.is_empty(), "the file is empty");
    ensure!(
        !file.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, not the model; run `git lfs pull`"
    );
    // Every writer starts with the IR version, field 1.
    ensure!(
        file[0] == 0x08,
        "it is not an ONNX file: it starts with \"{}\"",
        file[..file.len().min(8)].escape_ascii()
    );
    Walk {
        fields: 0,
        messages: 0,
    }
    .message(Kind::Model, file, 0)
}

struct Walk {
    fields: usize,
    messages: usize,
}

impl Walk {
    fn message(&mut self, kind: Kind, mut rest: &[u8], depth: usize) -> Result<()> {
        self.messages += 1;
        ensure!(
            depth <= MAX_DEPTH,
            "its messages are nested more than {MAX_DEPTH} deep"
        );
        ensure!(
            self.messages <= MAX_MESSAGES,
            "it holds more than {MAX_MESSAGES} nodes, tensors and attributes"
        );
        let fault = if kind == Kind::Model {
            "it is cut short"
        } else {
            "it is damaged"
        };
        let varint = |rest: &mut &[u8]| match decode_varint(rest) {
            Ok(value) => Ok(value),
            Err(_) => bail!("{fault}: a number in a {kind:?} message does not end"),
        };
        while !rest.is_empty() {
            self.fields += 1;
            ensure!(
                self.fields <= MAX_FIELDS,
                "it holds more than {MAX_FIELDS} fields"
            );
            let key = varint(&mut rest)?;
            let (number, wire_type) = (key >> 3, key & 7);
            let length = match wire_type {
                0 => varint(&mut rest).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut rest)?,
                5 => 4,
                _ => bail!(
                    "it is damaged or not ONNX: field {number} of a {kind:?} message has wire type {wire_type}"
                ),
            };
            let Some(child) = field_kind(kind, number) else {
                bail!(
                    "a {kind:?} message has the unknown field {number}: the file is damaged, or from a newer ONNX"
                );
            };
            ensure!(
                length <= rest.len() as u64,
                "{fault}: field {number} of a {kind:?} message declares {length} bytes, and {} follow",
                rest.len()
            );
            let (body, after) = rest.split_at(length as usize);
            if child != Kind::Leaf {
                self.message(child, body, depth + 1)?;
            }
            rest = after;
        }
        Ok(())
    }
}
