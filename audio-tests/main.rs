//! End-to-end tests, which run the binary as a user would.

mod any_decoder;
mod arrays;
mod chromium;
mod decode;
mod download;
mod engines;
mod fallback;
mod faults;
mod formats;
mod graft;
mod graphs;
mod guides;
mod hub;
mod kernels;
mod lengths;
mod libraries;
mod limit;
mod listening;
mod listening_page;
mod migration;
mod modes;
mod options;
mod outputs;
mod pipeline;
mod precision;
#[allow(dead_code)]
#[path = "../src/onnx/proto.rs"]
mod proto;
mod rebuilds;
mod recipes;
mod report_page;
mod runtime;
mod sources;
mod stand_ins;
mod support;
mod tokens;
mod verdicts;
mod verify;
