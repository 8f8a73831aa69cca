//! A node to lower, and the patch that takes its body.

use crate::onnx::{DataType, Index, Node, Patch, Types};
use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Copy)]
pub struct Options {
    /// What sliding-window attention computes in: float32 or float16.
    pub attention_type: DataType,
    /// The longest call that the graph must run as an engine.
    pub most_latents: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            attention_type: DataType::F32,
            most_latents: 4096,
        }
    }
}

pub(super) struct Site<'a> {
    pub patch: &'a mut Patch,
    pub node: &'a Node,
    pub index: &'a Index<'a>,
    pub types: &'a Types,
    pub options: Options,
}

impl Site<'_> {
    /// For an operator that TensorRT-RTX fails on only after a recurrent layer.
    pub fn require_recurrence(&self) -> Result<()> {
        let earlier = self.index.upstream(self.node.inputs(), |_| false);
        let mut nodes = earlier.into_iter().filter_map(|it| self.index.producer(it));
        ensure!(nodes.any(Node::is_recurrent), "TensorRT builds it as it is");
        Ok(())
    }

    /// None for an omitted input.
    pub fn input_as(&mut self, position: usize, data_type: DataType) -> Option<String> {
        let name = Some(self.node.input_at(position)).filter(|name| !name.is_empty())?;
        Some(if self.types.of(name) == Some(data_type) {
            name.into()
        } else {
            self.patch.cast(name, data_type)
        })
    }

    pub fn float32_input(&mut self, position: usize) -> Option<String> {
        self.input_as(position, DataType::F32)
    }

    /// A required input in float32, if that is at least as precise as its own type.
    pub fn computed_input(&mut self, position: usize) -> Result<String> {
        match self.types.of(self.node.input_at(position)) {
            Some(DataType::F32 | DataType::F16 | DataType::BF16) => {
                Ok(self.float32_input(position).unwrap_or_default())
            }
            Some(other) => bail!("the lowering does not take {other}"),
            None => bail!("the graph does not show its input's type"),
        }
    }

    /// An optional input that must be one constant integer.
    pub fn integer(&self, position: usize, what: &str) -> Result<Option<i64>> {
        let value = |name| match self.index.list(name)?[..] {
            [value] => value,
            _ => None,
        };
        Some(self.node.input_at(position))
            .filter(|name| !name.is_empty())
            .map(|name| value(name).with_context(|| format!("its {what} is not constant")))
            .transpose()
    }

    /// A float32 result in the type of an input.
    pub fn typed_like(&mut self, position: usize, result: &str) -> String {
        let wanted = self.types.of(self.node.input_at(position));
        self.patch
            .convert(result, DataType::F32, wanted.unwrap_or(DataType::F32))
    }
}
