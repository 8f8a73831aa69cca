//! What would cure a problem. Each face of the library puts that in its own words.

/// What the caller could choose otherwise, to get past an error or a failed check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Give a value for each of the model's inputs.
    GiveInputs,
    /// Give the shapes of the model's inputs.
    GiveShapes,
    /// Give the engine's profiles.
    GiveProfiles,
    /// Give an encoder.
    GiveEncoder,
    /// Choose among a folder's codecs.
    NameCodec,
    /// Name the output that is the audio.
    NameOutput,
    /// Say which output feeds which input on the next call.
    NameState,
    /// Describe the inverse STFT that makes audio of a spectrum.
    NameIstft,
    /// Name the parts that a spectrum comes in.
    NameSpectrumForm,
    /// Name the audio's time axis.
    NameTimeAxis,
    /// Name the audio's channels.
    NameChannels,
    /// Name the audio's sample rate.
    NameSampleRate,
    /// Name a folder that holds the model's files.
    NameModelFolder,
    /// Name the library that has a custom operator.
    NamePlugin,
    /// Name another TensorRT.
    NameTensorRt,
    /// Use TensorRT-RTX 1.6, which builds for whichever GPU is present.
    UseOlderRtx,
    /// Run the graphs on the CPU.
    UseCpu,
    /// Average the audio's channels.
    Downmix,
    /// Use the exact tuning.
    TuneExactly,
    /// Use a wider precision, or allow more error.
    AllowError,
    /// Give approximate windows more context, or allow more error.
    WidenContext,
    /// Build no step graph.
    BuildNoSteps,
    /// Use louder input, or a lower ceiling.
    DriveHarder,
    /// Allow a file of another kind to be replaced.
    Replace,
    /// Allow a codec to run that has not passed its verification.
    RunUnverified,
}

/// A fact, whose remedy is no part of its message.
#[derive(Debug, thiserror::Error)]
#[error("{fact}")]
pub struct Curable {
    fact: String,
    pub remedy: Remedy,
}

impl Remedy {
    /// An error, or the context of one, that this would cure.
    pub(crate) fn cures(self, fact: impl Into<String>) -> Curable {
        Curable {
            fact: fact.into(),
            remedy: self,
        }
    }
}
