use crate::support::*;
use std::process::Command;

#[test]
fn build_makes_a_real_plan_with_two_profiles_and_their_scratch() {
    let folder = Folder::new();
    folder
        .run(&format!("build {SAME_L} -o a.trt"))
        .exits(2, &["samel::diff_attn_swa node", "--lower"]);
    folder.ok(&format!("graft {SAME_L} m.onnx --lower --ceiling-input"));
    let manifest = folder.ok("build m.onnx -o a.trt --sm 89 --json").json();
    let scratch = [0, 1].map(|profile| {
        manifest["profiles"][profile]["scratch_bytes"]
            .as_u64()
            .unwrap()
    });
    assert!(
        scratch[0] > 1 << 20 && scratch[1] > 10 * scratch[0],
        "{scratch:?}"
    );
    assert_eq!(
        manifest["profiles"][1]["opt"]["latent"],
        serde_json::json!([1, 256, 1024])
    );
    assert_eq!(
        (&manifest, manifest["file"]["bytes"].as_u64()),
        (
            &folder.json("a.trt.json"),
            Some(folder.read("a.trt").len() as u64)
        )
    );

    let shapes = "--minShapes=latent:1x256x2 --optShapes=latent:1x256x4 --maxShapes=latent:1x256x8";
    folder
        .run(&format!(
            "build m.onnx -o a.trt --sm 89 {shapes} --workspace 1G --tf32"
        ))
        .exits(0, &["profile 0: latent:1x256x2 to latent:1x256x8"]);
    folder
        .run("build m.onnx -o a.trt --opt-shapes latent:1x64x2")
        .exits(2, &["expected the shape", "[1, 64, 2]"]);
    folder
        .run("build m.onnx -o a.trt --plugin p.so")
        .exits(2, &["has no plugins"]);
    folder
        .run("verify --limited a.trt --noclip a.trt")
        .exits(2, &["needs a GPU"]);

    folder.ok(&format!("graft {SAME_L} raw.onnx --lower --noclip"));
    folder
        .run("build raw.onnx -o dec_fp16_chunkable_limiter.trt")
        .exits(2, &["must not be named"]);
    folder.edit("raw.onnx", "odd.onnx", |graph| {
        graph
            .node
            .iter_mut()
            .find(|node| node.op_type() == "Tanh")
            .unwrap()
            .op_type = Some("Det".into())
    });
    folder
        .run("build odd.onnx -o b.trt --sm 89")
        .exits(2, &["cannot parse Det node"]);
    assert!(!folder.path("b.trt").exists());
}

/// Libraries that know their version and nothing else.
fn fake_tensorrt(folder: &Folder, libraries: &str, [major, minor]: [u32; 2]) {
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

#[test]
fn standard_tensorrt_is_found_in_order_and_needs_matching_headers() {
    let folder = Folder::new();
    fake_tensorrt(&folder, "named/lib", [10, 15]);
    fake_tensorrt(&folder, "root/lib", [11, 0]);
    fake_tensorrt(
        &folder,
        "venv/lib/python3.12/site-packages/tensorrt_libs",
        [10, 16],
    );
    fake_tensorrt(&folder, "old/lib", [10, 3]);
    let with = |line: &str, variables: &[(&str, &str)]| {
        Ran::of(
            folder.command(line).envs(
                variables
                    .iter()
                    .map(|(name, path)| (name, folder.path(path))),
            ),
        )
    };
    let both = [("TENSORRT_ROOT", "root"), ("VIRTUAL_ENV", "venv")];
    with("doctor --tensorrt named", &both).exits(
        0,
        &[
            "TensorRT 10.15.1.29 at",
            "plans built here have its TensorRT version",
        ],
    );
    with("doctor", &both).exits(0, &["TensorRT 11.0.1.29 at"]);
    with("doctor", &both[1..]).exits(0, &["TensorRT 10.16.1.29 at", "cannot build without a GPU"]);

    folder.ok(&format!("graft {SAME_L} m.onnx --lower"));
    let build = |root: &str| folder.run(&format!("build m.onnx -o a.trt --tensorrt {root}"));
    build("named").exits(
        2,
        &[
            "no headers",
            "git clone --depth 1 --branch release/10.15",
            "TENSORRT_INCLUDE",
        ],
    );
    let defines = [("MAJOR", 10), ("MINOR", 14), ("PATCH", 1), ("BUILD", 48)]
        .map(|(part, value)| format!("#define NV_TENSORRT_{part} {value}\n"));
    folder.write("named/include/NvInferVersion.h", defines.concat());
    build("named").exits(
        2,
        &["are for TensorRT 10.14.1.48", "is TensorRT 10.15.1.29"],
    );
    build("old").exits(2, &["10.15 or newer"]);
    build("fixtures").exits(2, &["no libnvinfer"]);
}
