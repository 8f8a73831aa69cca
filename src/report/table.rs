//! Every check's ID, meaning, unit, bound and claims. `docs/verify.md` has the same sentences.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Deref;

/// `_` stands for a limit that each run works out. An ID with no dot follows a [`Part`]. A check
/// that can be measured in two ways has a row for each. A row ends with what its failure does to
/// which claims.
macro_rules! table {
    ($($id:literal $meaning:literal { $($test:ident: $bound:ident($limit:tt) $unit:literal $($bearing:ident($($claim:ident),+))?),+ })*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Test { $($($test,)+)* }

        pub const ROWS: &[Row] = &[$($(Row {
            test: Test::$test,
            id: $id,
            meaning: $meaning,
            unit: $unit,
            bound: Bound::$bound,
            limit: table!(limit $limit),
            claims: &[$($((Claim::$claim, Bearing::$bearing)),+)?],
        },)+)*];
    };
    (limit _) => { f64::NAN };
    (limit $limit:literal) => { $limit };
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// One thing that a pass says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Exact,
    Trunk,
    ErrorBound,
    Seamless,
    /// It takes the place of `Seamless` where approximate windows were asked for.
    Approximate,
}

/// What the failure of a check does to a claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bearing {
    Disproves,
    /// The claim may be true, but the other checks no longer show it.
    Undermines,
}

pub struct Row {
    test: Test,
    pub id: &'static str,
    pub meaning: &'static str,
    pub unit: &'static str,
    pub bound: fn(f64) -> Bound,
    /// Nothing is within NaN.
    pub limit: f64,
    claims: &'static [(Claim, Bearing)],
}

table! {
    "exact-host" "The decoder's output is, sample for sample, what the float32 limiter makes of the raw audio."
        { ExactHost: AtMost(0.0) "samples differ" Disproves(Exact),
          NearHost: AtMost(1.0) "% of samples differ" Disproves(Exact) }
    "exact-reference" "The decoder's output is within rounding of the limiter computed in float64."
        { ExactReference: AtMost(_) "LSB" Disproves(Exact) }
    "ceiling" "No sample of the output is above the ceiling."
        { Ceiling: AtMost(_) "peak" Disproves(Exact) }
    "true-peak" "An independent meter finds the waveform between the samples at or near the ceiling."
        { TruePeak: AtMost(_) "dB over the ceiling" Disproves(Exact) }
    "transparent" "Audio that is far from any overshoot comes out untouched."
        { Transparent: AtMost(0.0) "samples differ" Disproves(Exact) }
    "engaged" "The test signals were loud enough to make the limiter act."
        { Engaged: AtLeast(1.0) "samples limited" Undermines(Exact) }
    "chunking" "Uneven chunks, joined, give what one call gives, after a constant delay."
        { Chunking: AtMost(0.0) "samples differ" Disproves(Exact, Seamless),
          Streamed: AtMost(_) "LSB" Disproves(Seamless) }
    "approximation" "The windows and chunks that were asked for stay close to one call, though they cannot be exact."
        { Approximation: AtMost(_) "dB" Disproves(Approximate) }
    "steps.exact" "The step graph gives the audio of one call, to the first and the last sample, in chunks of any length."
        { StepsExact: AtMost(_) "LSB" Disproves(Seamless) }
    "steps.limiter" "It does so too where a gain makes its limiter act throughout."
        { StepsLimiter: AtMost(_) "LSB" Disproves(Exact, Seamless) }
    "steps.error" "The step engine, or a 16-bit step graph, stays close to one call in float32."
        { StepsError: AtMost(_) "dB" Disproves(ErrorBound) }
    "encoder.steps" "The encoder's step graph gives the latents of one call."
        { EncoderSteps: AtMost(_) "dB" Disproves(Seamless),
          EncoderStepsOfCodes: AtLeast(_) "of the codes agree" Disproves(Seamless) }
    "state" "After each chunk, the limiter's state holds the place in the block and the latest raw audio."
        { State: AtMost(0.0) "states differ" Disproves(Exact, Seamless) }
    "ceiling-input" "A limiter that takes its ceiling at run time is right at other ceilings too."
        { CeilingInput: AtMost(0.0) "other ceilings are wrong" Disproves(Exact) }
    "profile-bounds" "The model runs at the smallest and the usual shapes that its engine is built for."
        { ProfileBounds: AtMost(0.0) "shapes do not run" Undermines(Seamless) }
    "finite" "The model emits no NaN and no infinity."
        { Finite: AtMost(0.0) "NaN or infinite" Undermines(Exact) }
    "encoder.latents-finite" "The latents of your audio hold no NaN and no infinity."
        { LatentsFinite: AtMost(0.0) "NaN or infinite" Undermines(Seamless) }
    "codes-in-range" "Every code that the encoder emits is in the codebook."
        { CodesInRange: AtMost(0.0) "outside the codebook" Undermines(Seamless) }
    "noclip.unclipped" "The raw audio has not been hard-clipped before it reaches the limiter."
        { Unclipped: AtMost(0.0) "hard clips" Undermines(Exact) }
    "windows" "A long signal comes out of overlapping windows as it does out of one call, also at the seams."
        { Windows: AtMost(_) "LSB" Disproves(Seamless),
          WindowsOfCodes: AtLeast(_) "of the codes agree" Disproves(Seamless),
          Overlap: AtLeast(_) "latents of overlap" Undermines(Seamless) }
    "twins.trunk" "The twins have the same nodes, attributes and weights, up to the splice point."
        { Trunk: AtMost(0.0) "differences" Disproves(Trunk) }
    "twins.outputs" "The twins agree on every other output, state included."
        { Outputs: AtMost(0.0) "calls differ" Disproves(Trunk) }
    "level" "With its own noise, the decoder is about as loud as with repeatable noise."
        { Level: AtMost(6.0) "dB apart" Undermines(Exact) }
    "encoder.precision-error" "The 16-bit or 8-bit encoder's latents stay close to the float32 encoder's."
        { EncoderError: AtMost(_) "dB" Disproves(ErrorBound),
          EncoderCodes: AtLeast(_) "of the codes agree" Disproves(ErrorBound) }
    "run.claims" "Each claim of the verdict is shown by a check that ran."
        { Claims: AtMost(0.0) "claims are not shown" }
    "matches-graph" "The engine on the GPU computes what its graph computes on the CPU."
        { MatchesGraph: AtMost(_) "dB" Disproves(ErrorBound),
          CodesMatchGraph: AtLeast(_) "of the codes agree" Disproves(ErrorBound) }
    "repeatable" "A second run on the same input gives the same output."
        { Repeatable: AtMost(0.0) "values differ" Undermines(Exact) }
    "long-short-long" "A short call in between does not change what a long input gives."
        { LongShortLong: AtMost(0.0) "values differ" Undermines(Seamless) }
    "input-dependent" "Two different inputs give two different outputs."
        { InputDependent: AtLeast(1.0) "values differ" Undermines(Exact) }
    "precision.error" "The 16-bit or 8-bit decoder's audio stays close to the float32 decoder's."
        { PrecisionError: AtMost(_) "dB" Disproves(ErrorBound) }
    "precision.windows" "In windows and in chunks too, its audio stays close to one call in float32."
        { PrecisionInWindows: AtMost(_) "dB" Disproves(ErrorBound) }
    "tuning.error" "The tuned decoder's audio stays close to the untuned one's."
        { TuningError: AtMost(_) "dB" Disproves(ErrorBound) }
    "quantiser.rounding-gain" "Rounding to the nearest step has no more error than truncation."
        { RoundingGain: AtLeast(0.0) "dB" Disproves(Exact) }
    "files.plans-intact" "The folder's plans are those that were built."
        { PlansIntact: AtMost(0.0) "changed" }
    "files.graphs-intact" "The folder's graphs are those that the plans were built from."
        { GraphsIntact: AtMost(0.0) "changed" }
    "every-case" "Every built-in signal could be run."
        { EveryCase: AtMost(0.0) "refused" Undermines(Exact) }
    "codec.every-input" "Every input of the decoder could be tried with more than one value."
        { EveryInput: AtMost(0.0) "untried" Undermines(Exact) }
    "run.finished" "The latest run went on to its end."
        { Finished: AtMost(0.0) "unfinished" }
}

/// The route or the model that a check is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Codec,
    Tail,
    Encoder,
    Noclip,
    Limited,
}

impl Part {
    const ALL: [Self; 5] = [
        Self::Codec,
        Self::Tail,
        Self::Encoder,
        Self::Noclip,
        Self::Limited,
    ];

    /// With an engine's profile after it, and a check's name between the two.
    pub fn name(self, check: Option<&str>, profile: Option<usize>) -> String {
        let check = check.map_or(String::new(), |check| format!(".{check}"));
        let profile = profile.map_or(String::new(), |number| format!(".profile-{number}"));
        format!("{self:?}{check}{profile}").to_lowercase()
    }
}

/// Stable from run to run. It reads as its text, such as `codec.exact-host`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id {
    pub test: Test,
    pub part: Option<Part>,
    text: String,
}

impl Test {
    pub fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// For a check that a run has once.
    pub fn id(self) -> Id {
        Id {
            test: self,
            part: None,
            text: self.row().id.into(),
        }
    }

    pub fn of(self, part: Part, profile: Option<usize>) -> Id {
        Id {
            test: self,
            part: Some(part),
            text: part.name(Some(self.row().id), profile),
        }
    }
}

impl Id {
    /// What a failure of this check does to a claim.
    pub fn bearing(&self, claim: Claim) -> Option<Bearing> {
        // An encoder has no limiter. What would undermine that, undermines its windows.
        let is_about = |own: Claim| match (own, self.part) {
            (Claim::Exact, Some(Part::Encoder)) => claim == Claim::Seamless,
            _ => claim == own,
        };
        let mut claims = self.test.row().claims.iter();
        claims.find_map(|&(own, bearing)| is_about(own).then_some(bearing))
    }

    /// In either of the ways in which it is measured.
    pub fn is(&self, test: Test) -> bool {
        self.test.row().id == test.row().id
    }
}

impl Deref for Id {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.text
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let profile = text
            .rsplit_once(".profile-")
            .and_then(|it| it.1.parse().ok());
        let forms = |row: &Row| Part::ALL.map(|part| row.test.of(part, profile));
        let ids = ROWS.iter().flat_map(forms);
        let mut ids = ids.chain(ROWS.iter().map(|row| row.test.id()));
        ids.find(|id| id.text == text)
            .ok_or(format!("unknown check {text:?}"))
    }
}
