//! Measures the verifier: each mutant of a twin must fail the quick suite, or be listed here as
//! the same function with the reason why.

use super::mutants::{self, Mutant};
use super::*;
use crate::artifacts::{Context, Kind, Reading};
use crate::passes::record::Record;
use crate::time::Reach;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use wildmatch::WildMatch;

const SAMPLE: usize = 8;

/// A form of the graft, patterns of its mutants' names, and why those compute what it does.
const EQUIVALENT: &[(&str, &[&str], &str)] = &[
    (
        "trunk",
        &["t/Mul: becomes Div", "t/Mul: is bypassed by input 0"],
        "the cache is multiplied by 1",
    ),
    (
        "*",
        &[
            "lim/Slice: input 2 has 3 at 0",
            "lim/Slice: input 3 has -1 at 0",
        ],
        "a shape of two sizes ends at 2, and its only axis is also -1",
    ),
    (
        "*",
        &["lim/Pad: pads in mode edge"],
        "repeating a ragged block's last level leaves its peak as it is",
    ),
    (
        "fixed",
        &[
            "lim/Greater: becomes GreaterOrEqual",
            "lim/Greater: input 1 is one float lower",
        ],
        "at a peak equal to the ceiling the ratio is exactly 1",
    ),
    (
        "*",
        &[
            "lim/Pad_1: pads in mode edge",
            "lim/Pad_1: input 2 is one float higher",
            "lim/Pad_1: input 2 is 0.1% larger",
        ],
        "a minimum that reaches the padding also holds the outermost block's gain, which is no larger",
    ),
    (
        "*",
        &[
            "lim/Min_8: is bypassed by input 0",
            "lim/Min_8: input 1 is one float higher",
            "lim/Min_8: input 1 is 0.1% larger",
        ],
        "the taps sum to exactly 1 in float32, so only a GPU's fused multiply-add could pass 1",
    ),
    (
        "*",
        &["lim/Pad_3: input 1 has 2 at 3"],
        "the last Slice drops the extra ramp",
    ),
    (
        "fixed",
        &[
            "lim/Clip: is bypassed*",
            "lim/Clip: * dropped",
            "lim/Clip: * float *",
            "lim/Clip: * 0.1% *",
        ],
        "under a ceiling of 0.977 nothing comes near the PCM's bounds; the other form reaches them",
    ),
    (
        "ceiling-input",
        &["lim/Clip: input ? is one float *"],
        "a bound 0.002 away from 32767 rounds to 32767",
    ),
    (
        "ceiling-input",
        &[
            "lim/Where: input 1 is one float higher",
            "lim/Where: input 1 is 0.1% larger",
        ],
        "no finite peak is above the largest float, or above infinity",
    ),
    (
        "streaming",
        &[
            "lim/stream/Squeeze: input 1 has 1 at 0",
            "lim/stream/Unsqueeze: input 1 has 1 at 0",
        ],
        "both axes have size 1",
    ),
    (
        "streaming",
        &[
            "lim/stream/Mod: is bypassed by input 0",
            "lim/stream/Mod: input 1 has 65 at 0",
        ],
        "it guards against a state that no call returns",
    ),
    (
        "streaming",
        &[
            "lim/stream/Pad: is bypassed*",
            "lim/stream/Pad*: pads in mode *",
            "lim/stream/Pad: input 1 has 6? at 3",
            "lim/stream/Pad_1: input 1 has 1 at 3",
        ],
        "the padding lies beyond the reach of any frame that is emitted",
    ),
    (
        "streaming",
        &["lim/stream/Pad*: input 1 has 1 at 2"],
        "no gain is gathered from the extra row",
    ),
];

struct Form {
    name: &'static str,
    options: graft::Options,
    twins: [Model; 2],
    mutants: Vec<Mutant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    FailedACheck,
    CouldNotRun,
    Equivalent,
    Survived,
}

fn forms() -> Vec<Form> {
    let source = decoder(
        vec![binding("latent", DataType::F32, &[-1, 4, -1])],
        |patch| upsampled(patch, "latent", HOP),
    );
    let ceiling_input = graft::Options {
        ceiling_input: true,
        ..Default::default()
    };
    let low_rate = graft::Options {
        params: params("-1dBTP", 24_000),
        ..mode("-1dBTP", false, SampleFormat::F32)
    };
    // The last four add only their own nodes. Float output shows the least change to a peak.
    let options = [
        ("fixed", graft::Options::default(), "*"),
        ("casts", graft::Options::default(), "*"),
        ("ceiling-input", ceiling_input, "*"),
        (
            "true-peak",
            mode("-1dBTP", false, SampleFormat::F32),
            "lim/quarters/*",
        ),
        ("true-peak at 24 kHz", low_rate, "lim/eighths/*"),
        (
            "streaming",
            mode("-1dBTP", true, SampleFormat::S16),
            "lim/stream/*",
        ),
        (
            "s24",
            mode("4", false, SampleFormat::S24),
            "lim/Clip:*|lim/Round:*|lim/Mul_8:*",
        ),
    ];
    let form = |(name, options, wanted): (_, graft::Options, &str)| {
        let twins = twins(&source, options.clone());
        let mut mutants = mutants::all(&twins[0], &Record::find(&twins[0].graph).unwrap().splice);
        mutants.retain(|mutant| mutant.name.ends_with(mutants::ROUNDED) == (name == "casts"));
        mutants.retain(|mutant| {
            wanted
                .split('|')
                .any(|pattern| WildMatch::new(pattern).matches(&mutant.name))
        });
        Form {
            name,
            options,
            twins,
            mutants,
        }
    };
    options
        .into_iter()
        .map(form)
        .chain([trunk_and_state()])
        .collect()
}

/// One twin's trunk, and its state output. One weight of each kernel stands for the others.
fn trunk_and_state() -> Form {
    let options = mode("0.977", true, SampleFormat::S16);
    let twins = twins(&trunks::with_a_cache(1.0), options.clone());
    let mut mutants = mutants::all(&twins[0], "latent");
    let is_another_weight = |name: &str| name.contains("larger at") && !name.ends_with(" at 5");
    mutants.retain(|mutant| mutant.name.starts_with("t/") && !is_another_weight(&mutant.name));
    Form {
        name: "trunk",
        options,
        twins,
        mutants,
    }
}

impl Form {
    fn fate(&self, mutant: &Mutant) -> Fate {
        let twins = [mutant.applied_to(&self.twins[0]), self.twins[1].clone()];
        let is_listed = EQUIVALENT.iter().any(|(form, patterns, _)| {
            WildMatch::new(form).matches(self.name)
                && patterns
                    .iter()
                    .any(|pattern| WildMatch::new(pattern).matches(&mutant.name))
        });
        match verified_as(twins, &self.options) {
            Err(_) => Fate::CouldNotRun,
            Ok(run) if !run.passed() => Fate::FailedACheck,
            Ok(_) if is_listed => Fate::Equivalent,
            Ok(_) => Fate::Survived,
        }
    }

    /// Returns the survivors.
    fn judge(&self) -> Vec<String> {
        // Otherwise every mutant would fail for a reason of its own.
        assert_passes(&verified_as(self.twins.clone(), &self.options).unwrap());
        let fates: Vec<Fate> = self
            .mutants
            .iter()
            .map(|mutant| self.fate(mutant))
            .collect();
        let count = |fate| fates.iter().filter(|&&other| other == fate).count();
        let counts = [
            Fate::FailedACheck,
            Fate::CouldNotRun,
            Fate::Equivalent,
            Fate::Survived,
        ]
        .map(|fate| (fate, count(fate)));
        println!("{}: {} mutants: {counts:?}", self.name, fates.len());
        let survivors = self
            .mutants
            .iter()
            .zip(fates)
            .filter(|(_, fate)| *fate == Fate::Survived);
        survivors
            .map(|(mutant, _)| format!("{} {}", self.name, mutant.name))
            .collect()
    }
}

#[track_caller]
fn assert_none_survives(forms: &[Form]) {
    let survivors: Vec<String> = std::thread::scope(|scope| {
        let judging: Vec<_> = forms
            .iter()
            .map(|form| scope.spawn(|| form.judge()))
            .collect();
        judging
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    assert!(
        survivors.is_empty(),
        "these mutants pass:\n{}",
        survivors.join("\n")
    );
}

#[test]
fn no_mutant_of_a_seeded_sample_survives() {
    let (mut forms, mut random) = (forms(), ChaCha8Rng::seed_from_u64(1));
    for form in &mut forms {
        form.mutants.shuffle(&mut random);
        form.mutants.truncate(SAMPLE);
    }
    assert_none_survives(&forms);
}

#[test]
#[ignore = "takes minutes; scripts/nightly runs it"]
fn nightly_no_mutant_at_all_survives() {
    assert_none_survives(&forms());
}

/// Windows and chunks are laid out from the reach and the overlap.
#[test]
fn no_wrong_window_or_chunk_arithmetic_survives() {
    let source = decoder(vec![latent()], |patch| {
        let mixed = convolved(patch, "latent", [4, 4], [24, 12]);
        upsampled(patch, &mixed, HOP)
    });
    let failed = |[past, future]: [usize; 2], overlap| {
        let mut subject = with_codec(subject_of(ordinary(&source)), |codec| {
            codec.decoder_overlap = overlap
        });
        let period = 1;
        let misread = Reading {
            context: Some(Context::Bounded(Reach {
                past,
                future,
                period,
            })),
            ..Reading::without_a_graph()
        };
        subject.spec.accept(Kind::Dec, misread);
        let run = verified_with(&subject, &Selection::default()).unwrap();
        with_status(&run, Status::Fail).join(" ")
    };
    assert_eq!(failed([24, 12], None), "");
    for reach in [[18, 12], [24, 6], [12, 24], [0, 12], [24, 0]] {
        assert!(failed(reach, None).contains("codec.chunking"), "{reach:?}");
    }
    for (reach, overlap) in [
        ([0, 12], None),
        ([12, 6], None),
        ([24, 12], Some(30)),
        ([24, 12], Some(0)),
    ] {
        assert!(
            failed(reach, overlap).contains("codec.windows"),
            "{reach:?} {overlap:?}"
        );
    }
}
