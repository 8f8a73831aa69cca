//! Making and editing ONNX graphs.

use crate::proto::{
    Attribute, Dimension, Graph, ModelProto, Node, Opset, Shape, TensorProto, TensorType,
    ValueInfo, ValueType,
};
use prost::Message;

pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const FLOAT16: i32 = 10;

pub fn integers(values: &[i64]) -> TensorProto {
    TensorProto {
        dims: vec![values.len() as i64],
        data_type: Some(INT64),
        int64_data: values.into(),
        ..Default::default()
    }
}

pub fn floats(dims: &[usize], values: Vec<f32>) -> TensorProto {
    TensorProto {
        dims: dims.iter().map(|&size| size as i64).collect(),
        data_type: Some(FLOAT),
        float_data: values,
        ..Default::default()
    }
}

pub fn scalar(value: f32) -> TensorProto {
    floats(&[], vec![value])
}

pub fn int(name: &str, value: i32) -> Attribute {
    Attribute {
        name: Some(name.into()),
        kind: Some(2),
        i: Some(value.into()),
        ..Default::default()
    }
}

/// Appends a node on `input` and constants, and returns its output's name.
pub fn append(
    graph: &mut Graph,
    op_type: &str,
    input: &str,
    constants: Vec<TensorProto>,
    attribute: Vec<Attribute>,
) -> String {
    let name = format!("added{}", graph.node.len());
    let mut input = vec![input.to_owned()];
    for tensor in constants {
        input.push(format!("{name}/{}", input.len()));
        graph.initializer.push(TensorProto {
            name: input.last().cloned(),
            ..tensor
        });
    }
    graph.node.push(Node {
        op_type: Some(op_type.into()),
        input,
        output: vec![name.clone()],
        attribute,
        ..Default::default()
    });
    name
}

/// Passes one input of a node through a new operator.
pub fn insert(
    graph: &mut Graph,
    (node, position): (usize, usize),
    op_type: &str,
    constants: Vec<TensorProto>,
    attribute: Vec<Attribute>,
) {
    let input = graph.node[node].input[position].clone();
    graph.node[node].input[position] = append(graph, op_type, &input, constants, attribute);
}

pub fn position(graph: &Graph, op_type: &str) -> Option<usize> {
    graph.node.iter().position(|node| node.op_type() == op_type)
}

pub fn initializer<'g>(graph: &'g mut Graph, name: &str) -> &'g mut TensorProto {
    graph
        .initializer
        .iter_mut()
        .find(|tensor| tensor.name() == name)
        .unwrap()
}

pub fn tensor_type(binding: &mut ValueInfo) -> &mut TensorType {
    let value_type = binding.value_type.as_mut().unwrap();
    value_type.tensor.as_mut().unwrap()
}

/// Makes the last node's output the graph's, under this name.
pub fn name_output(graph: &mut Graph, name: &str) {
    graph.node.last_mut().unwrap().output = vec![name.into()];
    graph.output[0].name = Some(name.into());
}

/// Of shape `[1, 1, length]`, with the length open.
pub fn mono(name: &str, element: i32) -> ValueInfo {
    let one = Dimension {
        value: Some(1),
        ..Default::default()
    };
    let length = Dimension {
        param: Some(format!("{name}_length")),
        ..Default::default()
    };
    let tensor = TensorType {
        elem_type: Some(element),
        shape: Some(Shape {
            dim: vec![one.clone(), one, length],
        }),
    };
    ValueInfo {
        name: Some(name.into()),
        value_type: Some(ValueType {
            tensor: Some(tensor),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn model_file(graph: Graph) -> Vec<u8> {
    let opset = Opset {
        domain: Some(String::new()),
        version: Some(17),
    };
    let model = ModelProto {
        ir_version: Some(8),
        opset_import: vec![opset],
        graph: Some(graph),
        ..Default::default()
    };
    model.encode_to_vec()
}
