use super::proto::{Entry, Function};
use super::*;
use crate::files;
use crate::testing::*;
use proptest::prelude::*;
use prost::Message;
use std::fs;
use std::path::Path;

fn encoded(model: &Model) -> Vec<u8> {
    ModelProto {
        graph: Some(model.graph.clone()),
        ..model.header.clone()
    }
    .encode_to_vec()
}

fn load_bytes(bytes: &[u8]) -> anyhow::Result<Model> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.onnx"), bytes).unwrap();
    Model::load(&folder.path().join("m.onnx"))
}

fn add_weights() -> Model {
    let vector = |name| binding(name, DataType::F32, &[20_000]);
    model(17, vec![vector("x")], vector("y"), |patch| {
        let weights = patch.constant(
            "w",
            TensorProto::from_f32(
                &[20_000],
                &(0..20_000).map(|at| at as f32).collect::<Vec<_>>(),
            ),
        );
        patch.op("Add", &["x", &weights])
    })
}

fn body(node: Node) -> Attribute {
    let output = vec![binding(node.output_at(0), DataType::F32, &[1])];
    let graph = Graph {
        name: Some("body".into()),
        node: vec![node],
        output,
        ..Graph::default()
    };
    Attribute {
        name: Some("then_branch".into()),
        kind: Some(5),
        g: Some(Box::new(graph)),
        ..Attribute::default()
    }
}

#[test]
fn a_load_and_save_is_byte_identical() {
    let folder = tempfile::tempdir().unwrap();
    let stand_ins = ["l/dec_fp16", "l/enc_fp16", "s/dec_bf16", "s/enc_bf16"]
        .map(|name| format!("audio-tests/fixtures/same-{name}.onnx"));
    for path in stand_ins
        .iter()
        .map(String::as_str)
        .chain(["limiter/exported.onnx"])
        .map(in_repository)
    {
        Model::load(&path)
            .unwrap()
            .save(&folder.path().join("copy"))
            .unwrap();
        assert!(
            fs::read(&path).unwrap() == fs::read(folder.path().join("copy")).unwrap(),
            "{path:?}"
        );
    }
}

#[test]
fn damaged_and_foreign_files_are_refused_with_the_cause() {
    let whole = encoded(&add_weights());
    assert_refused(load_bytes(&whole[..whole.len() / 2]), &["cut short"]);
    assert_refused(load_bytes(&whole[..whole.len() - 6]), &["cut short"]);
    assert_refused(load_bytes(b""), &["empty"]);
    assert_refused(load_bytes(b"<!doctype html>"), &["not an ONNX file"]);
    assert_refused(
        load_bytes(b"version https://git-lfs.github.com/spec/v1\n"),
        &["git lfs pull"],
    );
    assert_refused(
        load_bytes(&[&whole[..], &[0xF8, 0x06, 1]].concat()),
        &["unknown field 111"],
    );

    let edited = |edit: fn(&mut Graph)| {
        let mut model = add_weights();
        edit(&mut model.graph);
        load_bytes(&encoded(&model))
    };
    assert_refused(
        edited(|graph| graph.initializer[0].dims = vec![3]),
        &["takes 12 bytes, but holds 80000"],
    );
    assert_refused(
        edited(|graph| graph.initializer[0].dims = vec![i64::MAX, 9]),
        &["impossible shape"],
    );
    assert_refused(
        edited(|graph| graph.node[0].input[0] = "y".into()),
        &["cycle", "t/Add"],
    );
    assert_refused(
        edited(|graph| graph.node[0].input[0] = "lost".into()),
        &["t/Add", "\"lost\""],
    );
    assert_refused(
        edited(|graph| graph.input[0].set_element_type(DataType::F16)),
        &["t/Add", "float16", "float32"],
    );
    assert_refused(
        edited(|graph| {
            (0..40).for_each(|_| {
                graph.node[0] = Node {
                    attribute: vec![body(graph.node[0].clone())],
                    ..Node::new("If", "if", &["x"], &["y"])
                }
            })
        }),
        &["nested"],
    );
}

#[test]
fn a_large_model_gets_a_side_file_and_never_overwrites_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut model) = (folder.path().join("m.onnx"), add_weights());
    let names = || {
        files::entries(folder.path())
            .iter()
            .map(|path| files::name_of(path))
            .collect::<Vec<_>>()
    };
    model.stage_within(&path, 1000).unwrap().commit().unwrap();
    Model::load(&path)
        .unwrap()
        .stage_within(&path, 1000)
        .unwrap()
        .commit()
        .unwrap();
    assert_eq!(names(), ["m.onnx", "m.onnx.data"]);
    assert_eq!(Model::load(&path).unwrap().graph, model.graph);

    model.graph.initializer[0].raw_data = Some(vec![1; 80_000].into());
    model.stage_within(&path, 1000).unwrap().commit().unwrap();
    assert_eq!(names(), ["m.onnx", "m.onnx.1.data", "m.onnx.data"]);
    assert_eq!(Model::load(&path).unwrap().graph, model.graph);
}

fn with_external(location: &str, offset: u64) -> Vec<u8> {
    let mut model = add_weights();
    let entry = |key: &str, value: String| Entry {
        key: Some(key.into()),
        value: Some(value.into()),
    };
    let tensor = &mut model.graph.initializer[0];
    (tensor.raw_data, tensor.data_location) = (None, Some(1));
    tensor.external_data = vec![
        entry("location", location.into()),
        entry("offset", offset.to_string()),
    ];
    encoded(&model)
}

#[test]
fn side_files_load_past_4_gib_and_through_the_hub_caches_links() {
    use std::os::unix::fs::{FileExt, symlink};
    let (folder, offset) = (tempfile::tempdir().unwrap(), 5 << 30);
    let at = |name: &str| folder.path().join(name);
    files::write(&at("blobs/a"), with_external("m.data", offset)).unwrap();
    fs::File::create(at("blobs/b"))
        .unwrap()
        .write_all_at(add_weights().graph.initializer[0].raw_data(), offset)
        .unwrap();
    fs::create_dir(at("snapshot")).unwrap();
    symlink("../blobs/a", at("snapshot/m.onnx"))
        .and_then(|()| symlink("../blobs/b", at("snapshot/m.data")))
        .unwrap();
    Model::load(&at("snapshot/m.onnx"))
        .unwrap()
        .save(&at("copy.onnx"))
        .unwrap();
    assert_eq!(fs::read(at("copy.onnx")).unwrap(), encoded(&add_weights()));

    fs::File::options()
        .write(true)
        .open(at("blobs/b"))
        .unwrap()
        .set_len(offset + 5)
        .unwrap();
    assert_refused(
        Model::load(&at("snapshot/m.onnx")),
        &["m.data", "cut short"],
    );
    for location in ["/etc/hostname", "../m.data", "a/../../m.data"] {
        assert_refused(
            load_bytes(&with_external(location, 0)),
            &[location, "relative path"],
        );
    }
    assert_refused(Model::load(Path::new("/")), &["folder"]);
}

#[test]
fn a_patch_prunes_what_it_orphans_and_keeps_everything_else() {
    let scalar = |name| binding(name, DataType::F32, &[1]);
    let mut model = model(
        17,
        vec![scalar("x"), binding("flag", DataType::BOOL, &[])],
        scalar("y"),
        |patch| {
            let (captured, orphaned) =
                (patch.scalar("captured", 1.0), patch.scalar("orphaned", 2.0));
            let attribute = vec![body(Node::new("Neg", "inner", &[&captured], &["negated"]))];
            patch.nodes.push(Node {
                attribute,
                ..Node::new("If", "if", &["flag"], &["chosen"])
            });
            let sum = patch.op("Sum", &["x", &captured, &orphaned]);
            patch.op("Add", &[&sum, "chosen"])
        },
    );
    model
        .graph
        .node
        .push(Node::new("Abs", "unused", &["x"], &["never_read"]));
    model.graph.value_info = vec![scalar("t/Sum"), scalar("chosen")];
    model.header.functions.push(Function {
        name: Some("f".into()),
        ..Function::default()
    });
    model.header.metadata_props.push(Entry {
        key: Some("k".into()),
        value: Some("v".into()),
    });
    let header = model.header.clone();

    let mut patch = Patch::new(&model, "p/");
    let result = patch.op("Abs", &["chosen"]);
    patch.bind(&result, "y");
    let changes = patch.apply(&mut model).unwrap();
    assert_eq!(
        changes.removed,
        ["Sum node \"t/Sum\"", "Add node \"t/Add\""]
    );
    assert_eq!(
        model.graph.node.iter().map(Node::name).collect::<Vec<_>>(),
        ["if", "p/Abs", "unused"]
    );
    assert_eq!(model.graph.stored().collect::<Vec<_>>(), ["t/captured"]);
    assert_eq!(model.graph.value_info, [scalar("chosen")]);
    assert_eq!(load_bytes(&encoded(&model)).unwrap().header, header);
}

#[test]
fn a_bad_patch_changes_nothing() {
    let mut model = add_weights();
    let mut patch = Patch::new(&model, "p/");
    let narrow = patch.cast("x", DataType::F16);
    patch.bind(&narrow, "y");
    assert_refused(
        patch.apply(&mut model),
        &["declared float32 but computed as float16"],
    );
    assert_eq!(model.graph, add_weights().graph);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_file_is_refused_or_survives_every_pass(cut in 0usize..6000, flips in prop::collection::vec((0usize..3033, any::<u8>()), 0..4)) {
        let mut bytes = fs::read(in_repository("limiter/exported.onnx")).unwrap();
        flips.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(cut);
        if let Ok(mut model) = load_bytes(&bytes) {
            prop_assert_eq!(&load_bytes(&encoded(&model)).unwrap().graph, &model.graph);
            if crate::passes::graft::apply(&mut model, &Default::default()).is_ok() {
                prop_assert!(load_bytes(&encoded(&model)).is_ok());
            }
        }
    }

    #[test]
    fn a_random_graph_in_any_order_loads_sorted_and_whole(links in prop::collection::vec(any::<(usize, usize, u16)>(), 1..40)) {
        let name = |at: usize| format!("v{at}");
        let mut nodes: Vec<(u16, Node)> = (1..).zip(&links).map(|(at, &(a, b, place))| (place, Node::new("Add", &name(at), &[&name(a % at), &name(b % at)], &[&name(at)]))).collect();
        nodes.sort_by_key(|(place, _)| *place);
        let mut model = Model::blank("random", 17, vec![binding("v0", DataType::F32, &[1])]);
        model.graph.node = nodes.into_iter().map(|(_, node)| node).collect();
        model.graph.output = vec![binding(&name(links.len()), DataType::F32, &[1])];

        let mut loaded = load_bytes(&encoded(&model)).unwrap();
        Patch::new(&loaded, "").apply(&mut loaded).unwrap();
        let mut defined = vec!["v0"];
        for node in &loaded.graph.node {
            prop_assert!(node.input.iter().all(|input| defined.contains(&input.as_str())));
            defined.push(node.output_at(0));
        }
        prop_assert_eq!(defined.len(), links.len() + 1);
    }
}
