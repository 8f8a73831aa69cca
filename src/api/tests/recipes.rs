use super::*;
use crate::Remedy;
use crate::onnx::Attribute;
use crate::onnx::TensorProto;

fn failure(report: Result<Report, crate::Error>, id: &str) -> String {
    let report = report.unwrap();
    let check = report.0.runs[0].check(id).unwrap();
    assert!(check.failed() && !report.passed(), "{check:?}");
    check.explanation().join("\n")
}

#[test]
fn a_key_that_contradicts_the_model_is_refused_before_anything_is_written() {
    let work = Work::with(&convolutional([12, 3], 256));
    for (keys, reason) in [
        (
            "codec.channels = 2",
            "codec.channels is 2, but the model shows 1",
        ),
        (
            "codec.samples_per_latent = 255",
            "is 255, but the model shows 256",
        ),
        (
            "decoder.time_axis = -2",
            "decoder.time_axis is 1, but the model shows 2",
        ),
        (
            "decoder.contract.inputs.latent.shape = [1, 4, '2*L']",
            "the model shows [1, 4, L]",
        ),
    ] {
        let error = work.by_recipe(keys).run().unwrap_err().to_string();
        assert!(
            error.contains(reason) && !work.path("out").exists(),
            "{error}"
        );
    }
}

#[test]
fn an_overlap_that_is_too_small_fails_with_the_one_that_is_needed() {
    let work = Work::with(&convolutional([12, 12], 256));
    // The first leaves a seam. The second is short only of what the limiter may need.
    for overlap in [16, 27] {
        let said = failure(
            work.by_recipe(&format!("codec.decoder_overlap = {overlap}"))
                .run(),
            "codec.windows",
        );
        assert!(said.contains("set codec.decoder_overlap = 28"), "{said}");
    }
    assert_passed(work.by_recipe("codec.decoder_overlap = 28").run());
}

#[test]
fn a_decoder_whose_profile_holds_no_window_passes_and_refuses_what_is_longer() {
    for least in [1, 20] {
        let work = Work::with(&convolutional([12, 12], 256));
        let keys = format!("decoder.profiles = [{{ min = {least}, opt = 20, max = 20 }}]");
        assert_passed(work.by_recipe(&keys).run());
        let latent = |length: usize| Latent::new(4, vec![0.5; 4 * length]).unwrap();
        assert!(work.decoder().decode(&latent(20)).is_ok());
        let error = work.decoder().decode(&latent(21)).unwrap_err().to_string();
        assert!(error.contains("no profile takes 21 latents"), "{error}");
    }
}

#[test]
fn seams_are_checked_though_no_profile_takes_more_than_a_window() {
    let work = Work::with(&convolutional([12, 12], 256));
    let narrow = "decoder.profiles = [{ min = 1, opt = 8, max = 100 }]";
    let report = assert_passed(work.by_recipe(narrow).run());
    assert!(report.0.runs[0].check("codec.windows").unwrap().passed());
    assert_eq!(work.found().codec.window, Some(100));
    let report = work
        .by_recipe(&format!("{narrow}\ncodec.decoder_overlap = 8"))
        .run()
        .unwrap();
    let check = report.0.runs[0].check("codec.windows").unwrap();
    assert!(
        check.failed() && check.unit == "LSB" && check.measured > Some(1000.0),
        "{check:?}"
    );
}

#[test]
fn a_context_that_is_too_small_gives_way_to_the_graphs() {
    let work = Work::with(&convolutional([12, 3], 256));
    let keys =
        "codec.decoder_context = { past = 5, future = 9, period = 1 }\ncodec.decoder_overlap = 18";
    assert_passed(work.by_recipe(keys).run());
    assert_eq!(work.found().codec.decoder_context, bounded(12, 9, 1));
}

fn normalised() -> Model {
    mono(|patch| {
        let mean = patch.reduce("ReduceMean", "latent", &[2], true);
        let centred = patch.op("Sub", &["latent", &mean]);
        upsampled_by(patch, &centred, [4, 1], 64)
    })
}

#[test]
fn windows_on_request_are_called_approximate_and_held_to_the_error_bound() {
    let work = Work::with(&normalised());
    let asked = || work.pipeline().context([100, 100]);
    assert!(failure(asked().max_error_db(-60.0).run(), "codec.approximation").contains("too far"));
    let report = assert_passed(asked().max_error_db(-15.0).run());
    let claims = Vec::from_iter(report.0.runs[0].claims.iter().map(|it| &*it.text)).join(". ");
    assert!(
        claims.contains("approximate") && !claims.contains("same audio"),
        "{claims}"
    );
    let long = Latent::new(4, vec![0.5; 4 * 5000]).unwrap();
    assert_eq!(work.decoder().decode(&long).unwrap().frames(), 5000 * 64);

    let kept = work.quick(Pipeline::recipe(work.path("out/m.toml")));
    assert_passed(kept.max_error_db(-15.0).run());
    assert_eq!(work.found().codec.approximate, Some(true));
}

#[test]
fn a_context_that_an_earlier_release_measured_is_not_believed() {
    let work = Work::passed(&normalised());
    let measured = serde_json::json!({ "past": 3, "future": 3, "period": 1 });
    for name in [
        "onnx/m/dec_fp32_limiter.onnx.json",
        "sm_89/m/dec_fp32_chunkable_limiter.trt.json",
    ] {
        let file = work.path(&format!("out/{name}"));
        let mut manifest: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        manifest.as_object_mut().unwrap().remove("reading").unwrap();
        manifest["recipe"]["codec"]["decoder_context"] = measured.clone();
        std::fs::write(&file, manifest.to_string()).unwrap();
    }
    let mut decoder = work
        .open()
        .unverified(true)
        .decoder(work.path("out"))
        .unwrap();
    let latent = Latent::new(4, noise(&[4 * 700], 1).into_values()).unwrap();
    let mut calls = 0;
    decoder.decode_each(&latent, |_| calls += 1).unwrap();
    assert!(
        calls == 1
            && decoder
                .push(&latent)
                .unwrap_err()
                .to_string()
                .contains("ReduceMean")
    );

    let kept = "# What engine-build found (0123456789ab).\nformat = 1\nname = 'm'\nsample_rate = 24000\n\
        decoder.files.fp32 = ['m.onnx']\ncodec.decoder_context = { past = 3, future = 3, period = 1 }";
    std::fs::write(work.path("r.toml"), kept).unwrap();
    assert_passed(work.quick(Pipeline::recipe(work.path("r.toml"))).run());
    assert_eq!(work.found().codec.decoder_context, Some(Context::Unbounded));
}

#[test]
fn the_users_own_input_is_compared_with_one_call_to_its_end() {
    let work = Work::with(&normalised());
    let mut values = noise(&[4 * 3000], 1).into_values();
    values
        .chunks_mut(3000)
        .for_each(|channel| channel[2400..].fill(3.0));
    let own = Tensor::from_f32(&[1, 4, 3000], values).unwrap();
    arrays::save(&work.path("z.npy"), &named([("latent", own)])).unwrap();
    let asked = work.pipeline().context([100, 100]).max_error_db(-15.0);
    let said = failure(
        asked.latents(work.path("z.npy")).run(),
        "codec.approximation",
    );
    assert!(said.contains("z.npy"), "{said}");
}

#[test]
fn the_written_recipe_builds_the_same_and_is_never_replaced_once_edited() {
    let work = Work::passed(&convolutional([2, 2], 256));
    let (file, plan) = (
        work.path("out/m.toml"),
        work.path("out/sm_89/m/dec_fp32_chunkable_limiter.trt"),
    );
    let (text, built) = (
        std::fs::read_to_string(&file).unwrap(),
        plan.metadata().unwrap().modified().unwrap(),
    );
    assert_passed(work.quick(Pipeline::recipe(&file)).run());
    assert_eq!(plan.metadata().unwrap().modified().unwrap(), built);

    assert_passed(work.pipeline().sample_rate(48_000).run());
    assert_eq!(work.found().sample_rate, 48_000);
    let edited = text + "# mine\n";
    std::fs::write(&file, &edited).unwrap();
    assert_passed(work.pipeline().run());
    assert_eq!(std::fs::read_to_string(&file).unwrap(), edited);
}

#[test]
fn what_cannot_be_found_is_asked_for() {
    let asked = |pipeline: Pipeline| pipeline.run().unwrap_err().remedy();
    let open_channels = model(
        17,
        vec![floats("latent", &[-1, -1, -1])],
        floats("audio", &[-1, -1, -1]),
        |patch| upsampled_by(patch, "latent", [4, 1], 64),
    );
    let work = Work::with(&open_channels);
    assert_eq!(
        asked(work.quick(Pipeline::model(work.path("m.onnx")))),
        Some(Remedy::NameSampleRate)
    );
    assert_eq!(asked(work.pipeline()), Some(Remedy::GiveInputs));
    let inputs = named([("latent", noise(&[1, 4, 300], 1))]);
    arrays::save(&work.path("example.npz"), &inputs).unwrap();
    assert_passed(work.pipeline().inputs(work.path("example.npz")).run());
    work.assert_delivers(&inputs, &one_call(&open_channels, &inputs).into_values(), 1);
}

#[test]
fn an_input_that_holds_a_length_keeps_its_decoder_to_one_call() {
    let declared = vec![
        floats("latent", &[1, 4, -1]),
        binding("length", DataType::I64, &[1]),
    ];
    let source = model(17, declared, floats("audio", &[1, 1, -1]), |patch| {
        let length = patch.cast("length", DataType::F32);
        let scaled = patch.op("Div", &["latent", &length]);
        upsampled_by(patch, &scaled, [4, 1], 64)
    });
    let (work, length) = (
        Work::with(&source),
        Tensor::filled(DataType::I64, &[1], 300.0).unwrap(),
    );
    arrays::save(
        &work.path("in.npz"),
        &named([("latent", noise(&[1, 4, 300], 1)), ("length", length)]),
    )
    .unwrap();
    let shapes = "{ min = 'latent:1x4x1', opt = 'latent:1x4x300', max = 'latent:1x4x512' }";
    assert_passed(
        work.by_recipe(&format!(
            "decoder.inputs = ['in.npz']\ndecoder.profiles = [{shapes}]"
        ))
        .run(),
    );
    let decoded = work
        .decoder()
        .decode_file(work.path("in.npz"), work.path("out.wav"))
        .unwrap();
    assert_eq!(decoded.files[0].frames, 300 * 64);
}

#[test]
fn an_encoders_overlap_is_found_and_held_to_likewise() {
    let encoder = model(
        17,
        vec![floats("audio", &[1, 1, -1])],
        floats("latent", &[1, 4, -1]),
        |patch| {
            let kernel = layer_weights(patch, &[4, 1, 64], 64);
            let steps = patch.op_with(
                "Conv",
                &["audio", &kernel],
                [Attribute::ints("strides", &[64])],
            );
            convolved(patch, &steps, [4, 4], [20, 3])
        },
    );
    let work = Work::with(&convolutional([1, 1], 64));
    encoder.save(&work.path("e.onnx")).unwrap();
    let keys = "encoder.files.fp32 = ['e.onnx']";
    assert_passed(work.by_recipe(keys).run());
    assert_eq!(work.found().codec.encoder_context, bounded(20, 3, 1));
    let audio = noise(&[1, 1, 64 * 700], 1);
    let found = work
        .open()
        .encoder(work.path("out"))
        .unwrap()
        .encode(&audio.clone().into_values())
        .unwrap();
    let wanted = one_call(&encoder, &named([("audio", audio)])).into_values();
    assert!(found.length() == 700 && Distance::between(&wanted, found.values()).largest < 1e-5);
    let said = failure(
        work.by_recipe(&format!("{keys}\ncodec.encoder_overlap = 8"))
            .run(),
        "encoder.windows",
    );
    assert!(said.contains("set codec.encoder_overlap = 23"), "{said}");
}

#[test]
fn an_encoder_that_the_pipeline_narrows_is_compared_with_its_source() {
    let inputs = vec![floats("audio", &[1, 1, -1])];
    let encoder = model(17, inputs, floats("latent", &[1, 4, -1]), |patch| {
        // Two kernels that float16 cannot tell apart.
        let [more, less] = [1.0004, 1.0].map(|weight| {
            let kernel = TensorProto::from_f32(&[4, 1, 64], &[weight; 256]);
            let kernel = patch.constant("kernel", kernel);
            let stride = [Attribute::ints("strides", &[64])];
            patch.op_with("Conv", &["audio", &kernel], stride)
        });
        let (difference, gain) = (patch.op("Sub", &[&more, &less]), patch.scalar("gain", 1e3));
        let branch = patch.op("Mul", &[&difference, &gain]);
        patch.op("Add", &[&branch, &less])
    });
    let work = Work::with(&convolutional([1, 1], 64));
    encoder.save(&work.path("e.onnx")).unwrap();
    let pipeline = work.by_recipe("encoder.files.fp32 = ['e.onnx']\nprecision = 'fp16'");
    failure(pipeline.run(), "encoder.precision-error");
    let again = crate::Verify::new().runtime(on_the_cpu());
    failure(again.folder(work.path("out")), "encoder.precision-error");
}

#[test]
fn an_overflow_is_reported_as_one() {
    let work = Work::with(&convolutional([1, 1], 64));
    let pipeline = work.pipeline().precision(crate::Precision::Fp16);
    assert_passed(pipeline.run());
    let error = work
        .decoder()
        .decode(&Latent::new(4, vec![6e4; 80]).unwrap());
    let error = error.unwrap_err().to_string();
    assert!(
        error.contains("overflow") && !error.contains(".json"),
        "{error}"
    );
}

#[test]
fn the_one_array_that_fits_is_decoded_and_integers_are_no_latents() {
    let work = Work::passed(&convolutional([1, 1], 64));
    let (decoder, file) = (work.decoder(), work.path("z.npz"));
    let load = |arrays: Tensors| {
        arrays::save(&file, &arrays)
            .map(|()| decoder.load(&file))
            .unwrap()
    };
    let (fitting, codes) = (
        noise(&[1, 4, 9], 1),
        Tensor::zeros(DataType::I64, &[1, 4, 9]).unwrap(),
    );
    let beside = named([
        ("version", noise(&[0], 1)),
        ("codes", codes.clone()),
        ("latents", noise(&[1, 7, 9], 1)),
        ("samples", fitting.clone()),
    ]);
    assert_eq!(
        load(beside).unwrap()[0].values(),
        fitting.clone().into_values()
    );
    let refusal = |arrays| load(arrays).unwrap_err().to_string();
    assert!(
        refusal(named([("a", fitting.clone()), ("b", fitting)])).contains("expected one array")
    );
    assert!(refusal(named([("z", codes)])).contains("integers are codes"));
}
