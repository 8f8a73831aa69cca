//! End-to-end tests, which run the binary as a user would.

mod any_decoder;
mod browser;
mod download;
mod engines;
mod graft;
mod listening;
mod pipeline;
#[allow(dead_code)]
#[path = "../src/onnx/proto.rs"]
mod proto;
mod support;
mod verify;
