//! ONNX files: messages, loading and saving, queries and checked edits.

mod constant;
mod data_type;
mod graph;
mod index;
mod load;
mod mapped;
mod model;
mod node;
mod patch;
mod proto;
mod save;
mod sizes;
mod taps;
mod tensor;
#[cfg(test)]
mod tests;
mod types;
mod validate;
mod wire;

pub use constant::{Constant, constant_value};
pub use data_type::DataType;
pub use graph::{Dim, state_output_for};
pub use index::Index;
pub use node::PLACED_NOISE;
pub use patch::{Changes, Patch};
#[cfg(test)]
pub use proto::Entry;
pub use proto::{Attribute, Graph, ModelProto, Node, Opset, TensorProto, ValueInfo};
pub use sizes::{BROADCASTING, ELEMENTWISE, Extent, Labels, Size, Sizes, keeps_shape};
pub use taps::Taps;
pub use tensor::axis_in;
pub use types::Types;

pub use model::Model;
