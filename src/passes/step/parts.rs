//! What a step graph has so far, beside its nodes.

use crate::onnx::{DataType, Extent};
use std::collections::BTreeMap;

/// What many nodes share.
#[derive(Default)]
pub struct Made {
    /// Rows: the periods before this step, and the variable of the formulas for lengths.
    pub periods_before: String,
    pub variable: String,
    /// `[1]`: the periods of this step, and its signals.
    pub periods: String,
    pub signals: String,
    pub lengths: BTreeMap<Extent, String>,
    /// By operator and inputs.
    pub nodes: BTreeMap<(&'static str, Vec<String>), String>,
    pub lists: BTreeMap<Vec<i64>, String>,
}

/// One part of the state.
pub struct Kept {
    /// The tensors that hold it at the start of a step and at its end.
    pub old: String,
    pub new: String,
    /// For one signal.
    pub dims: Vec<i64>,
    pub batch: Option<usize>,
    pub data_type: DataType,
}
