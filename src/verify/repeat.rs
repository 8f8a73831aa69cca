//! The command that repeats a failed case, from any folder.

use super::cases::material::Material;
use super::subject::Subject;
use crate::artifacts::{Codec, CodecSpec};
use crate::audio::quantise::Rounding;
use crate::backend::Backend;
use crate::backend::native::Native;
use crate::codec::Tracks;
use crate::report::CaseSummary;
use std::path::Path;

struct CommandLine(Vec<String>);

impl CommandLine {
    fn option(&mut self, flag: &str, value: impl ToString) {
        self.0.push(format!(
            "--{flag}={}",
            shlex::try_quote(&value.to_string()).unwrap_or_default()
        ));
    }

    fn unless_usual<T: PartialEq + ToString>(&mut self, flag: &str, value: T, usual: T) {
        if value != usual {
            self.option(flag, value);
        }
    }

    fn paths(&mut self, flag: &str, paths: impl IntoIterator<Item: AsRef<Path>>) {
        for path in paths {
            // The command must work from any folder. `-` and `rtx-1.6` name no file.
            let (path, absolute) = (path.as_ref(), std::path::absolute(&path).ok());
            self.option(
                flag,
                absolute
                    .as_deref()
                    .filter(|path| path.exists())
                    .unwrap_or(path)
                    .display(),
            );
        }
    }

    fn geometry(&mut self, codec: &Codec, usual: &Codec) {
        let mut size =
            |flag, of: fn(&Codec) -> usize| self.unless_usual(flag, of(codec), of(usual));
        size("samples-per-latent", |it| it.samples_per_latent);
        size("channels", |it| it.channels);
        size("window", |it| it.window);
        let mut given = |flag, of: fn(&Codec) -> Option<usize>| {
            let own = of(codec).filter(|&own| Some(own) != of(usual));
            own.into_iter().for_each(|own| self.option(flag, own));
        };
        given("decoder-overlap", |it| it.decoder_overlap);
        given("encoder-overlap", |it| it.encoder_overlap);
        given("codebook-size", |it| {
            it.codebook_size.map(|size| size as usize)
        });
    }

    fn switch(&mut self, flag: &str, is_on: bool) {
        self.0.extend(is_on.then(|| format!("--{flag}")));
    }
}

/// An output folder, as a command names it.
pub fn folder(subject: &Subject) -> Option<String> {
    let folder = std::path::absolute(&subject.built.as_ref()?.0).ok()?;
    Some(shlex::try_quote(&folder.to_string_lossy()).ok()?.into())
}

/// A case, and a loud one for each route on which it is too quiet to engage the limiter. By itself
/// it would fail for that too.
pub fn with_loud_ones<'a>(
    case: &'a str,
    all: &'a [CaseSummary],
    material: &Material,
) -> Vec<&'a str> {
    let mut cases = vec![case];
    // A case that is added may be quiet on the other route.
    for _ in 0..2 {
        for own in all {
            let on_its_route = || {
                all.iter()
                    .filter(|it| it.route == own.route && it.limited_samples > 0)
            };
            let is_chosen = |it: &CaseSummary| cases.contains(&it.name.as_str());
            if is_chosen(own) && !on_its_route().any(is_chosen) {
                let loud = on_its_route().filter(|it| material.has_case(&it.name));
                let least = loud.min_by_key(|it| (material.is_given(&it.name), it.samples));
                cases.extend(least.map(|it| it.name.as_str()));
            }
        }
    }
    cases
}

/// With no `cases`, it runs those that this run did. A folder knows its profiles and its settings, so
/// only what differs from those is given. The options `instead` replace the run's own.
pub fn command(
    subject: &Subject,
    material: &Material,
    backend: &dyn Backend,
    native: &Native,
    cases: &[&str],
    instead: &[String],
) -> String {
    let (spec, selection) = (&subject.spec, &material.selection);
    let (params, output) = (spec.params(), spec.output());
    let mut line = CommandLine(
        ["engine-build verify".into()]
            .into_iter()
            .chain(folder(subject))
            .collect(),
    );
    let built = subject.built.as_ref().map(|(_, built)| built);
    if let Some(pair) = subject.decoders.as_ref().filter(|_| built.is_none()) {
        line.paths("limited", pair.limited.path_on(backend));
        line.paths("noclip", pair.noclip.path_on(backend));
        line.paths(
            "encoder",
            subject.encoder.as_ref().and_then(|it| it.path_on(backend)),
        );
    }
    let Ok(usual) = built
        .cloned()
        .map_or_else(|| CodecSpec::resolve(None, None, &Default::default()), Ok)
    else {
        return line.0.join(" ");
    };
    // A derived case comes from the others, and so needs them.
    let are_named = !cases.is_empty() && cases.iter().all(|case| material.has_case(case));
    let needs_files = !are_named || cases.iter().any(|case| material.is_given(case));
    // The built-in cases take their held inputs from the user's latents.
    let needs_latents = needs_files || !Tracks::of(spec).held.is_empty();
    line.paths("wav", selection.wavs.iter().filter(|_| needs_files));
    line.paths("latent", selection.latents.iter().filter(|_| needs_latents));
    let reads_audio =
        needs_files && !selection.wavs.is_empty() || !selection.suite_files.is_empty();
    line.paths(
        "inputs",
        selection
            .inputs
            .iter()
            .filter(|path| !usual.inputs.contains(path)),
    );
    line.paths("suite-file", &selection.suite_files);
    line.paths("tensorrt", &native.tensorrt);
    line.paths("plugin", &native.plugins);
    line.option(
        "backend",
        if backend.runs_engines() {
            "tensorrt"
        } else {
            "cpu"
        },
    );
    line.unless_usual("ceiling", params.ceiling, usual.params().ceiling);
    line.unless_usual(
        "sample-rate",
        params.sample_rate(),
        usual.params().sample_rate(),
    );
    line.unless_usual("max-error", spec.error_bound_db(), usual.error_bound_db());
    line.geometry(&spec.codec, &usual.codec);
    if let Some(profile) = selection.profile {
        line.option("profile", profile);
    }
    if reads_audio {
        line.unless_usual("gain-db", selection.conversion.gain_db, 0.0);
    }
    if material.is_nightly() {
        line.option("suite", "nightly");
    }
    match are_named {
        true => cases.iter().for_each(|case| line.option("case", case)),
        false => selection
            .only
            .iter()
            .for_each(|case| line.option("case", case)),
    }
    line.unless_usual("format", output.format, usual.output().format);
    line.switch("streaming", params.streaming && !usual.params().streaming);
    line.switch(
        "no-round",
        output.rounding == Rounding::Truncate && usual.output().rounding != Rounding::Truncate,
    );
    line.switch(
        "no-chunking",
        spec.codec.windowed != usual.codec.windowed || material.is_one_call(),
    );
    line.switch("downmix", selection.conversion.downmix && reads_audio);
    let flag_of = |option: &str| option.split([' ', '=']).next().map(String::from);
    line.0
        .retain(|own| instead.iter().all(|other| flag_of(other) != flag_of(own)));
    line.0.extend_from_slice(instead);
    line.0.join(" ")
}
