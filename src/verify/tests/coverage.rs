//! Wrong pairs that only one part of the suite can show, and right ones that look odd.

use super::*;
use crate::backend::profile::Profile;
use crate::backend::{Tensor, arrays};
use crate::onnx::Node;
use crate::passes::limiter::CEILING_INPUT;
use crate::verify::Level;
use std::path::PathBuf;

fn node<'m>(model: &'m mut Model, name: &str) -> &'m mut Node {
    model
        .graph
        .node
        .iter_mut()
        .find(|node| node.name() == name)
        .unwrap()
}

/// Makes every reader of a tensor read a constant.
fn bake(model: &mut Model, tensor: &str, value: TensorProto) {
    let inputs = model.graph.node.iter_mut().flat_map(|node| &mut node.input);
    inputs
        .filter(|input| *input == tensor)
        .for_each(|input| *input = "baked".into());
    model.graph.initializer.push(TensorProto {
        name: Some("baked".into()),
        ..value
    });
}

fn given(folder: &tempfile::TempDir, values: &[(&str, Tensor)]) -> Selection {
    let path: PathBuf = folder.path().join("inputs.npz");
    let mut file = ndarray_npy::NpzWriter::new(std::fs::File::create(&path).unwrap());
    for (name, value) in values {
        let Tensor::F32(array) = value else {
            unreachable!()
        };
        file.add_array(*name, array).unwrap();
    }
    file.finish().unwrap();
    assert_eq!(arrays::load(&path).unwrap().len(), values.len());
    Selection {
        inputs: vec![path],
        ..Selection::default()
    }
}

fn with_profile(twins: [Model; 2], lengths: [u64; 3]) -> Subject {
    let [min, opt, max] = lengths.map(|length| format!("latent:1x4x{length}").parse().unwrap());
    let (mut subject, profiles) = (subject_of(twins), vec![Profile { min, opt, max }]);
    let pair = subject.decoders.as_mut().unwrap();
    (pair.limited.profiles, pair.noclip.profiles) = (profiles.clone(), profiles);
    subject
}

fn link_the_batch(limited: &mut Model) {
    let mut patch = Patch::new(limited, "linked/");
    let over_channels = patch.reduce("ReduceMax", "lim/Abs", &[1], false);
    let over_batch = patch.reduce("ReduceMax", &over_channels, &[0], true);
    patch.bind(&over_batch, "lim/ReduceMax");
    patch.apply(limited).unwrap();
}

fn case_names(run: &Run) -> Vec<&str> {
    run.cases.iter().map(|case| case.name.as_str()).collect()
}

#[test]
fn a_limiter_that_ignores_its_ceiling_input_fails_on_both_routes() {
    let mut twins = twins(
        &plain_decoder(),
        graft::Options {
            ceiling_input: true,
            ..Default::default()
        },
    );
    assert_passes(&verified(twins.clone()));
    bake(
        &mut twins[0],
        CEILING_INPUT,
        TensorProto::from_f32(&[], &[0.977]),
    );
    let run = verified(twins);
    assert_eq!(
        with_status(&run, Status::Fail),
        ["codec.ceiling-input", "tail.ceiling-input"]
    );
}

#[test]
fn a_limited_decoder_that_ignores_a_second_input_fails() {
    let source = decoder(
        vec![latent(), binding("gain", DataType::F32, &[1])],
        |patch| {
            let audio = upsampled(patch, "latent", HOP);
            patch.op("Mul", &[&audio, "gain"])
        },
    );
    let (folder, mut twins) = (tempfile::tempdir().unwrap(), ordinary(&source));
    let selection = given(
        &folder,
        &[
            ("latent", noise(&[1, 4, 8], 1)),
            ("gain", Tensor::from_f32(&[1], vec![2.0]).unwrap()),
        ],
    );
    assert_passes(&verified_with(&subject_of(twins.clone()), &selection).unwrap());
    bake(&mut twins[0], "gain", TensorProto::from_f32(&[1], &[2.0]));
    let run = verified_with(&subject_of(twins), &selection).unwrap();
    assert_has(&run, Status::Fail, "codec.exact-host");
    assert!(assert_has(&run, Status::Fail, "twins.trunk").contains("gain"));
    assert!(
        run.cases
            .iter()
            .any(|case| case.name == "derived/gain" && case.differing_samples > 0)
    );
}

#[test]
fn a_limiter_that_links_the_signals_of_a_batch_fails() {
    let source = decoder(
        vec![binding("latent", DataType::F32, &[-1, 4, -1])],
        |patch| upsampled(patch, "latent", HOP),
    );
    let mut twins = ordinary(&source);
    link_the_batch(&mut twins[0]);
    assert!(
        assert_has(&verified(twins), Status::Fail, "codec.exact-host")
            .contains("derived/latent-axis-0")
    );
}

#[test]
fn a_fault_in_a_ragged_block_fails_although_every_decode_fills_whole_blocks() {
    let mut twins = ordinary(&plain_decoder());
    twins[0].graph.initializer.push(TensorProto {
        name: Some("loud".into()),
        ..TensorProto::from_f32(&[], &[2.0])
    });
    node(&mut twins[0], "lim/Pad").input.push("loud".into());
    let run = verified(twins);
    assert_has(&run, Status::Pass, "codec.exact-host");
    assert!(assert_has(&run, Status::Fail, "tail.exact-host").contains("ragged-lengths"));
}

#[test]
fn given_inputs_add_to_the_built_in_cases() {
    let folder = tempfile::tempdir().unwrap();
    let selection = given(
        &folder,
        &[(
            "latent",
            Tensor::from_f32(&[1, 4, 2], vec![0.01; 8]).unwrap(),
        )],
    );
    let run = verified_with(&subject_of(ordinary(&plain_decoder())), &selection).unwrap();
    assert_passes(&run);
    assert!(
        ["inputs.npz", "random-latent/8", "levels"]
            .iter()
            .all(|name| case_names(&run).contains(name))
    );
    assert!(
        run.notes
            .iter()
            .any(|note| note.contains("never engaged on it"))
    );
    assert_eq!(run.quantiser.unwrap().samples, 2 * 2 * HOP as u64);
}

#[test]
fn a_clamp_that_no_operator_names_fails_by_its_behaviour() {
    let source = decoder(vec![latent()], |patch| {
        let audio = upsampled(patch, "latent", HOP);
        let (limit, magnitude, sign) = (
            patch.scalar("limit", 1.0),
            patch.op("Abs", &[&audio]),
            patch.op("Sign", &[&audio]),
        );
        let is_over = patch.op("Greater", &[&magnitude, &limit]);
        patch.op("Where", &[&is_over, &sign, &audio])
    });
    assert!(
        assert_has(
            &verified(ordinary(&source)),
            Status::Fail,
            "noclip.unclipped"
        )
        .contains("flat at 1")
    );
}

#[test]
fn a_decoder_that_ends_in_tanh_is_not_clipped() {
    let source = decoder(vec![latent()], |patch| {
        let audio = upsampled(patch, "latent", HOP);
        patch.op("Tanh", &[&audio])
    });
    assert_passes(&verified(ordinary(&source)));
}

#[test]
fn a_float_decoders_clamp_at_other_bounds_fails_and_is_named() {
    let source = decoder(vec![latent()], |patch| {
        let (audio, low, high) = (
            upsampled(patch, "latent", HOP),
            patch.scalar("low", -0.5),
            patch.scalar("high", 0.5),
        );
        let floored = patch.op("Max", &[&audio, &low]);
        patch.op("Min", &[&high, &floored])
    });
    let run = verified(twins(
        &source,
        graft::Options {
            time_axis: Some(2),
            ..Default::default()
        },
    ));
    assert!(assert_has(&run, Status::Fail, "noclip.unclipped").contains("t/Min"));
}

/// A bound that is None is left out.
fn clamped(patch: &mut Patch, input: &str, bounds: [Option<f32>; 2]) -> String {
    let [low, high] = bounds.map(|it| it.map_or(String::new(), |it| patch.scalar("bound", it)));
    patch.op("Clip", &[input, &low, &high])
}

fn clamped_before_a_filter(channels: i64, bounds: [Option<f32>; 2]) -> Run {
    verified(ordinary(&decoder(vec![latent()], |patch| {
        let audio = upsampled(patch, "latent", HOP);
        let mixed = convolved(patch, &audio, [2, channels], [0, 0]);
        let clipped = clamped(patch, &mixed, bounds);
        convolved(patch, &clipped, [channels, 2], [15, 15])
    })))
}

#[test]
fn a_clamp_before_a_filter_fails_whatever_its_channels_and_sides() {
    let (low, high) = (Some(-1.0), Some(1.0));
    for (channels, bounds) in [
        (2, [low, high]),
        (1, [low, high]),
        (4, [low, high]),
        (2, [None, high]),
        (2, [low, None]),
    ] {
        let run = clamped_before_a_filter(channels, bounds);
        assert!(assert_has(&run, Status::Fail, "noclip.unclipped").contains("t/Clip"));
    }
}

#[test]
fn an_activation_and_a_clamp_on_the_latent_are_no_clip() {
    assert_passes(&clamped_before_a_filter(16, [Some(0.0), Some(6.0)]));
    assert_passes(&clamped_before_a_filter(2, [Some(0.0), None]));
    let guarded = decoder(vec![latent()], |patch| {
        let bounded = clamped(patch, "latent", [Some(-1.0), Some(1.0)]);
        upsampled(patch, &bounded, HOP)
    });
    assert_passes(&verified(ordinary(&guarded)));
}

/// Reflects three latents at each end, and so needs four.
fn needing_four_latents() -> [Model; 2] {
    ordinary(&decoder(vec![latent()], |patch| {
        let pads = patch.ints(&[0, 0, 3, 0, 0, 3]);
        let padded = patch.op_with(
            "Pad",
            &["latent", &pads],
            [Attribute::text("mode", "reflect")],
        );
        let kernel = weights(patch, &[4, 4, 7], 0.2);
        let mixed = patch.op("Conv", &[&padded, &kernel]);
        upsampled(patch, &mixed, HOP)
    }))
}

#[test]
fn each_profile_is_tried_at_its_bounds_and_nothing_outside_them() {
    let subject = with_profile(needing_four_latents(), [5, 17, 300]);
    let frames = |level, name: &str| {
        let run = verified_with(
            &subject,
            &Selection {
                level,
                ..Selection::default()
            },
        )
        .unwrap();
        assert_passes(&run);
        run.cases
            .iter()
            .find(|case| case.name == format!("derived/profile-0-{name}"))
            .map(|case| case.samples as usize / 2)
    };
    assert_eq!(
        ["least", "optimum", "largest"].map(|name| frames(Level::Quick, name)),
        [Some(5 * HOP), Some(17 * HOP), None]
    );
    assert_eq!(frames(Level::Nightly, "largest"), Some(300 * HOP));
}

#[test]
fn the_quick_suite_runs_the_tail_at_the_longest_length_of_any_profile() {
    let mut twins = ordinary(&plain_decoder());
    // The raw audio is halved in a call of more than a million frames.
    let splice = crate::passes::record::Record::find(&twins[0].graph)
        .unwrap()
        .splice;
    let mut patch = Patch::new(&twins[0], "drift/");
    let (size, most) = (
        patch.op("Size", &[&splice]),
        patch.constant("most", TensorProto::from_i64(&[], &[2 << 20])),
    );
    let (is_long, level) = (
        patch.op("Greater", &[&size, &most]),
        patch.op("Abs", &[&splice]),
    );
    let half = patch.scalar("half", 0.5);
    let halved = patch.op("Mul", &[&level, &half]);
    let chosen = patch.op("Where", &[&is_long, &halved, &level]);
    patch.bind(&chosen, "lim/Abs");
    patch.apply(&mut twins[0]).unwrap();
    let up_to = |most| {
        verified_with(
            &with_profile(twins.clone(), [1, 8, most]),
            &Selection::default(),
        )
        .unwrap()
    };
    assert_passes(&up_to(8000));
    assert!(
        assert_has(&up_to(9000), Status::Fail, "tail.exact-reference")
            .contains("longest-call/9000")
    );
}

#[test]
fn a_profile_that_promises_a_length_which_cannot_run_fails() {
    let folder = tempfile::tempdir().unwrap();
    let selection = given(&folder, &[("latent", noise(&[1, 4, 8], 1))]);
    let run = verified_with(
        &with_profile(needing_four_latents(), [2, 8, 300]),
        &selection,
    )
    .unwrap();
    assert!(assert_has(&run, Status::Fail, "codec.profile-bounds").contains("latent:1x4x2"));
}

#[test]
fn without_profiles_a_length_that_the_decoder_refuses_is_left_out() {
    let run = verified(needing_four_latents());
    assert_passes(&run);
    assert_has(&run, Status::Skip, "codec.every-case");
}

#[test]
fn output_that_is_constantly_short_or_long_passes_its_windows() {
    for (kernel, pads) in [(HOP, [4, 4]), (HOP + 24, [0, 0])] {
        let source = decoder(vec![latent()], |patch| {
            let kernel = weights(patch, &[4, 2, kernel as i64], 0.4);
            patch.op_with(
                "ConvTranspose",
                &["latent", &kernel],
                [
                    Attribute::ints("strides", &[HOP as i64]),
                    Attribute::ints("pads", &pads),
                ],
            )
        });
        let run = verified(ordinary(&source));
        assert_passes(&run);
        assert_has(&run, Status::Pass, "codec.windows");
    }
}

#[test]
fn a_random_decoder_loses_no_check() {
    let (noisy, plain) = (
        verified(ordinary(&noisy_decoder())),
        verified(ordinary(&plain_decoder())),
    );
    assert_passes(&noisy);
    // Noise leaves no sample far from an overshoot.
    for id in with_status(&plain, Status::Pass)
        .into_iter()
        .filter(|id| *id != "codec.transparent")
        .chain(["limited.level", "limited.ceiling"])
    {
        assert_has(&noisy, Status::Pass, id);
    }
}

#[test]
fn a_random_decoder_with_a_wrong_tail_fails() {
    let mut twins = ordinary(&noisy_decoder());
    node(&mut twins[0], "lim/Round").op_type = Some("Floor".into());
    assert_has(&verified(twins), Status::Fail, "tail.exact-host");
}

#[test]
fn noise_in_only_one_twin_is_no_excuse() {
    let ([limited, _], [_, noclip]) = (ordinary(&noisy_decoder()), ordinary(&plain_decoder()));
    assert_has(
        &verified([limited, noclip]),
        Status::Fail,
        "codec.exact-host",
    );
}

#[test]
fn noise_that_an_input_silences_leaves_every_check_on() {
    let source = decoder(
        vec![latent(), binding("temperature", DataType::F32, &[1])],
        |patch| {
            let noise = patch.op("RandomNormalLike", &["latent"]);
            let scaled = patch.op("Mul", &[&noise, "temperature"]);
            let sum = patch.op("Add", &["latent", &scaled]);
            upsampled(patch, &sum, HOP)
        },
    );
    let folder = tempfile::tempdir().unwrap();
    let selection = given(
        &folder,
        &[
            ("latent", noise(&[1, 4, 8], 1)),
            ("temperature", Tensor::from_f32(&[1], vec![0.0]).unwrap()),
        ],
    );
    let run = verified_with(&subject_of(ordinary(&source)), &selection).unwrap();
    assert_passes(&run);
    assert_has(&run, Status::Pass, "codec.exact-host");
    assert!(case_names(&run).contains(&"derived/temperature"));
}

#[test]
fn a_random_decoder_whose_limiter_links_a_batch_fails() {
    let source = decoder(
        vec![binding("latent", DataType::F32, &[-1, 4, -1])],
        |patch| {
            let noise = patch.op("RandomNormalLike", &["latent"]);
            let sum = patch.op("Add", &["latent", &noise]);
            upsampled(patch, &sum, HOP)
        },
    );
    let mut twins = ordinary(&source);
    assert_passes(&verified(twins.clone()));
    link_the_batch(&mut twins[0]);
    assert!(
        assert_has(&verified(twins), Status::Fail, "codec.exact-host")
            .contains("derived/latent-axis-0")
    );
}

#[test]
fn a_clamp_is_found_although_the_latent_is_quiet_and_not_the_largest_input() {
    let source = decoder(
        vec![latent(), binding("speaker", DataType::F32, &[512])],
        |patch| {
            let (audio, low, high) = (
                upsampled(patch, "latent", HOP),
                patch.scalar("low", -1.0),
                patch.scalar("high", 1.0),
            );
            let clipped = patch.op("Clip", &[&audio, &low, &high]);
            patch.op("Neg", &[&clipped])
        },
    );
    let folder = tempfile::tempdir().unwrap();
    let selection = given(
        &folder,
        &[
            ("latent", noise(&[1, 4, 20], 1).altered()),
            ("speaker", noise(&[512], 2)),
        ],
    );
    assert_has(
        &verified_with(&subject_of(ordinary(&source)), &selection).unwrap(),
        Status::Fail,
        "noclip.unclipped",
    );
}

#[test]
fn built_in_latents_do_not_fail_a_decoder_that_was_not_made_for_them() {
    let trunks: [fn(&mut Patch) -> String; 3] = [
        |patch| patch.op("Log", &["latent"]),
        |patch| {
            let axis = patch.constant("axis", TensorProto::from_i64(&[], &[2]));
            patch.op("CumSum", &["latent", &axis])
        },
        |patch| {
            let pairs = patch.op_ints("Reshape", "latent", &[&[1, 4, -1, 2]]);
            patch.op_ints("Reshape", &pairs, &[&[1, 4, -1]])
        },
    ];
    let folder = tempfile::tempdir().unwrap();
    let positive =
        Tensor::from_f32(&[1, 4, 20], (0..80).map(|at| 3.0 + at as f32).collect()).unwrap();
    let selection = given(&folder, &[("latent", positive)]);
    for trunk in trunks {
        let source = decoder(vec![latent()], |patch| {
            let hidden = trunk(patch);
            upsampled(patch, &hidden, HOP)
        });
        assert_passes(&verified_with(&subject_of(ordinary(&source)), &selection).unwrap());
    }
}
