//! Puts the library's remedies in the words of the options that a job has.

use crate::remedy::Remedy;

/// The first that a command can follow is its advice.
fn wordings(remedy: Remedy) -> &'static [&'static str] {
    match remedy {
        Remedy::GiveInputs => &["give the values with --inputs FILE.npz"],
        Remedy::GiveShapes => &["give --shape or --inputs", "give --shape"],
        Remedy::GiveProfiles => &["give --min-shapes, --opt-shapes and --max-shapes"],
        Remedy::GiveEncoder => &[
            "pass --encoder, or give a --latent",
            "pass --encoder, or give --inputs",
            "give a --latent",
        ],
        Remedy::NameCodec => &["choose one with --variant and --precision"],
        Remedy::NameOutput => &[
            "name the audio with --output",
            "name the audio as decoder.output in the --recipe",
        ],
        Remedy::NameState => &["pass --state IN=OUT if so, and --state IN= if not"],
        Remedy::NameIstft => &["pass --istft N_FFT,HOP if so, and --channels if it is audio"],
        Remedy::NameSpectrumForm => &["pass --istft-form"],
        Remedy::NameTimeAxis => &["pass --time-axis", "set decoder.time_axis in the --recipe"],
        Remedy::NameChannels => &["pass --channels"],
        Remedy::NameSampleRate => &["pass --sample-rate"],
        Remedy::NameModelFolder => &["name its folder with --model-dir"],
        Remedy::NamePlugin => &["name its library with --plugin"],
        Remedy::NameTensorRt => &["rebuild it, or name its TensorRT with --tensorrt"],
        Remedy::UseOlderRtx => &[
            "or pass --tensorrt rtx-1.6, which serves that GPU alone, outside NVIDIA's support matrix",
        ],
        Remedy::UseCpu => &["--backend cpu runs the graphs in ONNX Runtime instead"],
        Remedy::Downmix => &["pass --downmix to average them"],
        Remedy::TuneExactly => &[
            "use --tuning exact",
            "run the pipeline again with `--tuning exact`",
        ],
        Remedy::AllowError => &[
            "use --precision auto or a wider one, or accept it with --max-error",
            "run the pipeline again with `--precision auto` or a wider one, or accept it with --max-error",
        ],
        Remedy::WidenContext => &[
            "raise --context, or accept it with --max-error",
            "run the pipeline again with a wider `--context`, or accept it with --max-error",
        ],
        Remedy::BuildNoSteps => &[
            "--no-stepped builds it without steps",
            "run the pipeline again with `--no-stepped`",
        ],
        Remedy::DriveHarder => &["use louder input, --gain-db on audio files, or a lower ceiling"],
        Remedy::Replace => &["--force replaces it"],
        Remedy::RunUnverified => &["--unverified runs it anyway"],
    }
}

/// The flags that a text names, apart from those of a command that it quotes.
pub fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split('`').step_by(2);
    let words =
        words.flat_map(|it| it.split(|letter: char| !letter.is_alphanumeric() && letter != '-'));
    words.filter(|word| {
        word.strip_prefix("--")
            .is_some_and(|name| name.starts_with(char::is_lowercase))
    })
}

/// A fact, followed by what the `offered` flags can do about it.
pub fn added_to(fact: &str, remedy: Option<Remedy>, offered: &[&str]) -> String {
    let remedy = remedy.filter(|_| !offered.is_empty());
    let mut all = remedy.into_iter().flat_map(wordings);
    match all.find(|text| flags_in(text).all(|flag| offered.contains(&flag))) {
        Some(advice) if fact.ends_with('?') => format!("{fact} To answer, {advice}"),
        Some(advice) => format!("{fact}; {advice}"),
        None => fact.into(),
    }
}

#[cfg(feature = "cli")]
pub fn explained(error: &anyhow::Error, offered: &[&str]) -> String {
    let own = error
        .downcast_ref()
        .map(|it: &crate::remedy::Curable| it.remedy);
    let remedy = own.or_else(|| error.downcast_ref().and_then(crate::Error::remedy));
    added_to(&format!("{error:#}"), remedy, offered)
}
