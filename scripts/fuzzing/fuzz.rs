//! One libFuzzer target over the program's own modules. `FUZZ_TARGET` chooses `onnx`, `wav` or
//! `arrays`.

#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "only the readers of these modules are used"
)]

#[path = "../../src/audio/mod.rs"]
mod audio;
#[path = "../../src/backend"]
mod backend {
    pub mod arrays;
    mod tensor;

    pub use tensor::{Tensor, Tensors};
}
#[path = "../../src/cancel.rs"]
mod cancel;
#[path = "../../src/files/mod.rs"]
mod files;
#[path = "../../src/limiter/mod.rs"]
mod limiter;
#[path = "../../src/onnx/mod.rs"]
mod onnx;
#[path = "../../src/panics.rs"]
mod panics;
#[path = "../../src/passes/mod.rs"]
mod passes;
#[path = "../../src/remedy.rs"]
mod remedy;
#[path = "../../src/time/mod.rs"]
mod time;

use std::path::Path;

fn load_and_edit(path: &Path) {
    let Ok(model) = onnx::Model::load(path) else {
        return;
    };
    model.fingerprint();
    let _ = passes::graft::apply(&mut model.clone(), &passes::graft::Options::default());
    let _ = passes::lower::apply(&mut model.clone());
    let _ = passes::dither::remove(&mut model.clone());
    let _ = passes::batchnorm::fold(&mut model.clone());
    let _ = passes::precision::apply(&mut model.clone(), passes::precision::Precision::Fp16);
}

fn read_to_end(path: &Path) {
    let Ok(mut reader) = audio::Reader::open(path) else {
        return;
    };
    while let Ok(Some(_)) = reader.next_piece() {}
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = Path::new("input");
    std::fs::write(path, bytes).expect("the working folder is writable");
    match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("wav") => read_to_end(path),
        Ok("arrays") => drop(backend::arrays::load(path)),
        _ => load_and_edit(path),
    }
});
