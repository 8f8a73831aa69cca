//! The models that make up a built codec, and their files' names in an output folder.

use crate::audio::SampleFormat;
use crate::passes::precision::Precision;
use serde::{Deserialize, Serialize};

pub const USUAL_FOLDER: &str = "engines/out";
pub const REPORT: &str = "report.json";
pub const INDEX: &str = "index.json";
pub const LOCK: &str = ".lock";
pub const TIMING_CACHE: &str = "timing.cache";
/// The subfolder for WAV excerpts of failed checks.
pub const FAILURES: &str = "failures";
/// The subfolder for copies of the user's inputs that have failed.
pub const FAILED_INPUTS: &str = "failed-inputs";

/// One half of a codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The encoder.
    Enc,
    /// The limited decoder and its noclip twin.
    Dec,
}

impl Kind {
    pub(crate) fn prefix(self) -> &'static str {
        if self == Self::Enc { "enc" } else { "dec" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Member {
    Limited,
    Noclip,
    Encoder,
    /// The noclip decoder before the fast tuning. It only serves a check.
    Exact,
    /// The noclip decoder before its precision was lowered. It only serves a check.
    Float32,
    /// The same for the encoder.
    Encoder32,
    /// The step graph of the limited decoder.
    Steps,
    /// That of an encoder which cannot be windowed.
    EncoderSteps,
}

impl Member {
    pub const ALL: [Self; 8] = [
        Self::Limited,
        Self::Noclip,
        Self::Encoder,
        Self::Exact,
        Self::Float32,
        Self::Encoder32,
        Self::Steps,
        Self::EncoderSteps,
    ];
    /// Those that become engines.
    pub const BUILT: [Self; 5] = [
        Self::Limited,
        Self::Noclip,
        Self::Encoder,
        Self::Steps,
        Self::EncoderSteps,
    ];

    pub fn kind(self) -> Kind {
        if matches!(self, Self::Encoder | Self::Encoder32 | Self::EncoderSteps) {
            Kind::Enc
        } else {
            Kind::Dec
        }
    }

    /// Its step graph, if such a member can have one.
    pub fn stepped(self) -> Option<Self> {
        match self {
            Self::Limited => Some(Self::Steps),
            Self::Encoder => Some(Self::EncoderSteps),
            _ => None,
        }
    }

    pub fn is_steps(self) -> bool {
        matches!(self, Self::Steps | Self::EncoderSteps)
    }

    /// Such a member has a file for each form.
    pub fn is_limited(self) -> bool {
        matches!(self, Self::Limited | Self::Steps)
    }

    pub fn is_reference(self) -> bool {
        !Self::BUILT.contains(&self)
    }
}

/// What a caller must know to run a limited decoder. Each form has files of its own, and they share
/// a noclip decoder and an encoder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Form {
    pub streaming: bool,
    pub format: SampleFormat,
}

impl Form {
    /// The usual one comes first.
    fn all() -> impl Iterator<Item = Self> {
        let formats = |streaming| SampleFormat::ALL.map(|format| Self { streaming, format });
        [false, true].into_iter().flat_map(formats)
    }

    /// How it differs from the usual one, with `separator` before each word.
    fn suffix(self, separator: char) -> String {
        let format = (!self.format.is_default()).then(|| self.format.to_string());
        let words = format
            .into_iter()
            .chain(self.streaming.then(|| "streaming".into()));
        words.flat_map(|word| [separator.into(), word]).collect()
    }
}

/// Paths are relative to the output folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Names {
    pub variant: String,
    pub precision: Precision,
    #[serde(flatten)]
    pub form: Form,
}

impl Names {
    fn stem(&self, member: Member, marker: &str) -> String {
        let mode = match member {
            Member::Limited => &format!("_limiter{}", self.form.suffix('_')),
            Member::Steps => &format!("_steps{}", self.form.suffix('_')),
            Member::EncoderSteps => "_steps",
            Member::Noclip => "_noclip",
            Member::Encoder => "",
            Member::Exact => "_exact",
            Member::Float32 | Member::Encoder32 => "_float32",
        };
        format!(
            "{}/{}_{}{marker}{mode}",
            self.variant,
            member.kind().prefix(),
            self.precision
        )
    }

    pub fn graph(&self, member: Member) -> String {
        format!(
            "{}/{}.onnx",
            if member.is_reference() {
                "reference"
            } else {
                "onnx"
            },
            self.stem(member, "")
        )
    }

    /// As the Stable Audio 3 runtime names it, under the targets' folder.
    pub fn plan(&self, member: Member, folder: &str) -> String {
        format!("{folder}/{}.trt", self.stem(member, "_chunkable"))
    }

    /// Those that a member is filed under.
    pub fn of_member(&self, member: Member) -> Self {
        let form = if member.is_limited() {
            self.form
        } else {
            Form::default()
        };
        Self {
            form,
            ..self.clone()
        }
    }

    pub fn is_same_codec(&self, other: &Self) -> bool {
        self.variant == other.variant && self.precision == other.precision
    }

    /// Whose plan a path is, if the pipeline could have named it so. A shared one has the usual form.
    pub fn of_plan(path: &str) -> Option<(Self, Member)> {
        let [folder, variant, _] = path.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let names = Precision::ALL.into_iter().flat_map(|precision| {
            Form::all().map(move |form| Self {
                variant: variant.into(),
                precision,
                form,
            })
        });
        let mut candidates =
            names.flat_map(|names| Member::BUILT.map(|member| (names.clone(), member)));
        candidates.find(|(names, member)| {
            folder.starts_with("sm_") && names.plan(*member, folder) == path
        })
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{} {}{}",
            self.variant,
            self.precision,
            self.form.suffix(' ')
        )
    }
}
