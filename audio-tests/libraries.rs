//! Finding the native libraries, and saying what is missing.

use crate::support::*;
use std::process::Command;

const ROOT: (&str, &str) = ("TENSORRT_ROOT", "root");
const VENV: (&str, &str) = ("VIRTUAL_ENV", "venv");
const EMPTY_CACHE: (&str, &str) = ("ENGINE_BUILD_CACHE", "cache");

/// Libraries that know their version and nothing else.
pub fn fake_tensorrt(folder: &Folder, libraries: &str, [major, minor]: [u32; 2]) {
    let parts = [
        ("Major", major),
        ("Minor", minor),
        ("Patch", 1),
        ("Build", 29),
    ];
    folder.write(
        "fake.c",
        parts
            .map(|(part, value)| {
                format!("int getInferLib{part}Version(void) {{ return {value}; }}\n")
            })
            .concat(),
    );
    folder.write(&format!("{libraries}/libnvonnxparser.so.{major}"), "");
    let library = folder.path(&format!("{libraries}/libnvinfer.so.{major}"));
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(library)
            .arg(folder.path("fake.c"))
            .status()
            .unwrap()
            .success()
    );
}

fn with_three_installations() -> Folder {
    let folder = Folder::new();
    fake_tensorrt(&folder, "named/lib", [10, 15]);
    fake_tensorrt(&folder, "root/lib", [11, 0]);
    fake_tensorrt(
        &folder,
        "venv/lib/python3.12/site-packages/tensorrt_libs",
        [10, 16],
    );
    folder
}

/// Each variable names a path in the folder.
fn run_with(folder: &Folder, line: &str, variables: &[(&str, &str)]) -> Ran {
    let variables = variables
        .iter()
        .map(|(name, path)| (name, folder.path(path)));
    Ran::of(folder.command(line).envs(variables))
}

fn build_with(folder: &Folder, tensorrt: &str) -> Ran {
    folder.ok(&format!("graft {SAME_L} m.onnx --lower"));
    folder.run(&format!("build m.onnx -o a.trt --tensorrt {tensorrt}"))
}

#[test]
fn the_flag_comes_before_both_variables() {
    run_with(
        &with_three_installations(),
        "doctor --tensorrt named",
        &[ROOT, VENV],
    )
    .exits(
        0,
        &[
            "TensorRT 10.15.1.29 at",
            "plans built here have its TensorRT version",
        ],
    );
}

#[test]
fn tensorrt_root_comes_before_a_virtual_environment() {
    run_with(&with_three_installations(), "doctor", &[ROOT, VENV])
        .exits(0, &["TensorRT 11.0.1.29 at"]);
}

#[test]
fn a_wheel_is_found_in_a_virtual_environment() {
    run_with(&with_three_installations(), "doctor", &[VENV])
        .exits(0, &["TensorRT 10.16.1.29 at", "cannot build without a GPU"]);
}

#[test]
fn missing_headers_are_refused_with_the_way_to_get_them() {
    let folder = Folder::new();
    fake_tensorrt(&folder, "named/lib", [10, 15]);
    build_with(&folder, "named").exits(
        2,
        &[
            "no headers",
            "git clone --depth 1 --branch release/10.15",
            "TENSORRT_INCLUDE",
        ],
    );
}

#[test]
fn headers_of_another_version_are_refused() {
    let folder = Folder::new();
    fake_tensorrt(&folder, "named/lib", [10, 15]);
    let defines = [("MAJOR", 10), ("MINOR", 14), ("PATCH", 1), ("BUILD", 48)]
        .map(|(part, value)| format!("#define NV_TENSORRT_{part} {value}\n"));
    folder.write("named/include/NvInferVersion.h", defines.concat());
    build_with(&folder, "named").exits(
        2,
        &["are for TensorRT 10.14.1.48", "is TensorRT 10.15.1.29"],
    );
}

#[test]
fn an_old_tensorrt_is_refused() {
    let folder = Folder::new();
    fake_tensorrt(&folder, "old/lib", [10, 3]);
    build_with(&folder, "old").exits(2, &["10.15 or newer"]);
}

#[test]
fn a_folder_without_tensorrt_is_refused() {
    build_with(&Folder::new(), "fixtures").exits(2, &["no libnvinfer"]);
}

#[test]
fn offline_a_missing_library_is_refused_with_its_size() {
    run_with(&Folder::new(), "--offline", &[EMPTY_CACHE]).exits(2, &["offline forbids", "95 MB"]);
}

#[test]
fn doctor_says_what_is_missing() {
    run_with(&Folder::new(), "doctor", &[EMPTY_CACHE]).exits(
        0,
        &[
            "missing  ONNX Runtime",
            "MIT licence",
            "tensorrt-rtx-cu13-libs",
            "missing  GPU",
        ],
    );
}
