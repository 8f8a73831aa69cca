//! End-to-end tests, which run the binary as a user would.

mod any_decoder;
mod arrays;
mod browser;
mod chromium;
mod decode;
mod download;
mod engines;
mod faults;
mod graft;
mod graphs;
mod guides;
mod hub;
mod libraries;
mod limit;
mod listening;
mod modes;
mod pipeline;
mod precision;
#[allow(dead_code)]
#[path = "../src/onnx/proto.rs"]
mod proto;
mod rebuilds;
mod recipes;
mod sources;
mod stand_ins;
mod support;
mod tokens;
mod verify;
