//! Cargo's build script. With the feature `shims` it compiles the shim for each TensorRT-RTX that
//! the program downloads, so that a release's users need no compiler. Otherwise it does nothing.

#[path = "../src/backend/native/header_crate.rs"]
mod header_crate;
#[path = "../src/backend/tensorrt/shim_source.rs"]
mod shim_source;

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn run(command: &mut Command) -> Result<(), String> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        outcome => Err(format!("{command:?} failed: {outcome:?}")),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/backend/tensorrt/shim.cpp");
    if env::var_os("CARGO_FEATURE_SHIMS").is_none() {
        return Ok(());
    }
    if header_crate::unpacked().is_none() {
        let mut cargo = Command::new(env::var("CARGO")?);
        run(cargo
            .current_dir(env::temp_dir())
            .args(["info", header_crate::HEADER_CRATE]))?;
    }
    let sets = header_crate::unpacked().ok_or("cargo did not unpack TensorRT's headers")?;
    let (out, mut list) = (PathBuf::from(env::var("OUT_DIR")?), String::new());
    for set in ["TRT-RTX-1.6", "TRT-RTX-1.7"] {
        let (headers, folder) = (sets.join(set), out.join(set));
        let mut compiler = Command::new(env::var_os("CXX").unwrap_or("c++".into()));
        fs::create_dir_all(&folder)?;
        shim_source::prepare(&mut compiler, &headers, &folder)?;
        run(&mut compiler)?;
        let (version, library) = (
            headers.join("NvInferVersion.h"),
            folder.join(shim_source::LIBRARY),
        );
        list += &format!("(include_str!({version:?}), include_bytes!({library:?})),");
    }
    Ok(fs::write(out.join("shims.rs"), format!("&[{list}]"))?)
}
