//! The signals of a verification, read and checked before anything slow starts.

use super::call::{self, Input, Origin};
use super::edges::{self, Edge};
use super::signals;
use super::suite::{self, Case, Kind, Level, Route};
use crate::artifacts::{Codec, CodecSpec};
use crate::audio::{self, Conversion, Format, Reader};
use crate::backend::{Tensors, arrays};
use crate::codec::{Chunking, Sequence, Session, Tracks, latent_file};
use crate::files::{self, Spool};
use crate::limiter::LimiterParams;
use crate::remedy::Remedy;
use anyhow::{Result, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// The lengths of the seeded latents that stand in for an encoder's.
const QUICK_LENGTHS: [usize; 5] = [1, 2, 3, 8, 257];
const NIGHTLY_LENGTHS: [usize; 4] = [255, 256, 646, 1291];

/// What the user asked to run.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub level: Level,
    pub suite_files: Vec<PathBuf>,
    pub wavs: Vec<PathBuf>,
    pub latents: Vec<PathBuf>,
    pub inputs: Vec<PathBuf>,
    pub conversion: Conversion,
    pub chunking: Chunking,
    /// If not empty, only the cases of these names.
    pub only: Vec<String>,
    /// None for each of an engine's profiles.
    pub profile: Option<usize>,
}

impl Selection {
    /// Whether no case and no profile is left out.
    pub fn is_whole(&self) -> bool {
        self.only.is_empty() && self.profile.is_none()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.suite_files, &self.wavs, &self.latents, &self.inputs]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone)]
pub enum Source {
    Generated { case: Box<Case>, latents: usize },
    Audio(Rc<Spool>),
    Latent(Rc<dyn Sequence>),
    Inputs(Rc<Tensors>),
}

#[derive(Clone)]
pub struct Signal {
    pub name: String,
    pub routes: Vec<Route>,
    pub source: Source,
}

#[derive(Clone)]
pub struct Material {
    pub selection: Selection,
    pub signals: Vec<Signal>,
    pub notes: Vec<String>,
}

impl Signal {
    pub fn is_given(&self) -> bool {
        !matches!(self.source, Source::Generated { .. })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let are_alike = |a: &dyn Sequence, b: &dyn Sequence| {
            let is_alike = |at| {
                a.stretch(at..a.length().min(at + 4096)).ok()
                    == b.stretch(at..b.length().min(at + 4096)).ok()
            };
            a.length() == b.length()
                && a.held() == b.held()
                && (0..a.length()).step_by(4096).all(is_alike)
        };
        match (&self.source, &other.source) {
            (Source::Generated { case, .. }, Source::Generated { case: others, .. }) => {
                self.name == other.name && case == others
            }
            (Source::Audio(a), Source::Audio(b)) => are_alike(&**a, &**b),
            (Source::Latent(a), Source::Latent(b)) => are_alike(&**a, &**b),
            (Source::Inputs(a), Source::Inputs(b)) => a == b,
            _ => false,
        }
    }

    pub fn origin(&self) -> Origin {
        if self.is_given() {
            Origin::Given
        } else {
            Origin::BuiltIn
        }
    }

    pub fn is_audio(&self) -> bool {
        matches!(self.source, Source::Generated { .. } | Source::Audio(_))
    }

    /// The signal as audio, unless it is a decoder's input.
    pub fn audio(&self, codec: &Codec, params: &LimiterParams) -> Result<Option<Rc<Spool>>> {
        Ok(match &self.source {
            Source::Generated { case, latents } => Some(Rc::new(Spool::holding(
                codec.channels,
                &signals::generate(case, *latents, codec, params)?,
            )?)),
            Source::Audio(spool) => Some(spool.clone()),
            Source::Latent(_) | Source::Inputs(_) => None,
        })
    }
}

impl Material {
    /// The selection's inputs join the recipe's.
    pub fn load(selection: &Selection, spec: &CodecSpec) -> Result<Self> {
        let (codec, params, mut selection) = (&spec.codec, spec.params(), selection.clone());
        let is_new =
            |path: &&PathBuf| !spec.inputs.iter().any(|own| files::is_same_file(own, path));
        selection.inputs = spec
            .inputs
            .iter()
            .chain(selection.inputs.iter().filter(is_new))
            .cloned()
            .collect();
        let format = Format::new(params.sample_rate(), codec.channels)?;
        let mut material = Self {
            selection: selection.clone(),
            signals: Vec::new(),
            notes: Vec::new(),
        };
        for path in &selection.wavs {
            let source = material.read_audio(path, format, 0.0)?;
            material.add_file(path, source);
        }
        let tracks = Tracks::of(spec);
        for path in &selection.latents {
            for latent in latent_file::open(path, &tracks)? {
                material.add_file(path, Source::Latent(Rc::new(latent)));
            }
        }
        for path in &selection.inputs {
            material.add_file(path, Source::Inputs(Rc::new(arrays::load(path)?)));
        }
        let mut cases = suite::built_in()?;
        for path in &selection.suite_files {
            cases.extend(suite::load(path)?);
        }
        cases.retain(|case| !case.true_peak_only || params.ceiling.is_true_peak());
        for case in cases.iter().filter(|case| case.suite <= selection.level) {
            if let Some(path) = &case.file {
                let source = material.read_audio(path, format, case.gain_db)?;
                material.add(case.name.clone(), &case.routes, source);
                continue;
            }
            for &latents in &case.latents {
                material.add(
                    format!("{}/{latents}", case.name),
                    &case.routes,
                    Source::Generated {
                        case: Box::new(case.clone()),
                        latents,
                    },
                );
            }
        }
        material.make_names_unique();
        Ok(material)
    }

    /// Refuses what could not be run on a codec, so that it is known before anything is built.
    pub fn check_usable(&self, has_encoder: bool) -> Result<()> {
        for wanted in &self.selection.only {
            ensure!(self.has_case(wanted), "{wanted:?} matches no case");
        }
        for Signal {
            name,
            routes,
            source,
        } in self.on(Route::Codec)
        {
            ensure!(
                has_encoder || !matches!(source, Source::Audio(_)) || routes.contains(&Route::Tail),
                Remedy::GiveEncoder
                    .cures(format!("{name:?} needs an encoder to go through the codec"))
            );
        }
        Ok(())
    }

    /// Adds the signals of `other` that it lacks.
    pub fn extend(&mut self, other: Self) {
        let is_new = |new: &Signal| !self.signals.iter().any(|own| own.is_same_as(new));
        let new = Vec::from_iter(other.signals.into_iter().filter(is_new));
        self.signals.extend(new);
        self.make_names_unique();
        let (own, other) = (&mut self.selection, other.selection);
        own.level = if other.level > own.level {
            other.level
        } else {
            own.level
        };
        own.suite_files.extend(other.suite_files);
        own.wavs.extend(other.wavs);
        own.latents.extend(other.latents);
        own.inputs.extend(other.inputs);
    }

    /// Whether `--case` can choose anything by this name. It cannot choose a derived case.
    pub fn has_case(&self, wanted: &str) -> bool {
        let signals = self.signals.iter().map(|signal| signal.name.clone());
        let random = random_latents(Level::Nightly).map(|(name, _)| name);
        let mut names = signals
            .chain(random)
            .chain(Edge::ALL.map(|edge| edge.name().into()));
        names.any(|name| is_named(&name, wanted)) || is_named(wanted, edges::LONGEST)
    }

    /// Whether a case is one of the user's files.
    pub fn is_given(&self, case: &str) -> bool {
        self.signals
            .iter()
            .any(|it| it.is_given() && is_named(&it.name, case))
    }

    /// Whether the user gave audio, latents or inputs for the codec route.
    pub fn has_given(&self) -> bool {
        let given = &self.selection;
        !(given.wavs.is_empty() && given.latents.is_empty() && given.inputs.is_empty())
    }

    pub fn is_nightly(&self) -> bool {
        self.selection.level == Level::Nightly
    }

    pub fn is_one_call(&self) -> bool {
        self.selection.chunking == Chunking::OneCall
    }

    pub fn has_all_cases(&self) -> bool {
        self.selection.only.is_empty()
    }

    /// Error figures are about the user's own material, where there is any.
    pub fn counts_in_figures(&self, case: &call::Case) -> bool {
        case.is_given() || !(self.has_given() && self.on(Route::Codec).any(Signal::is_given))
    }

    /// The user's latents and inputs, which need no encoder.
    pub fn decoder_inputs(&self) -> impl Iterator<Item = call::Case> {
        self.on(Route::Codec).filter_map(|signal| {
            let input = match &signal.source {
                Source::Latent(latent) => Input::Latent(latent.clone()),
                Source::Inputs(tensors) => Input::Tensors(tensors.clone()),
                Source::Generated { .. } | Source::Audio(_) => return None,
            };
            Some(call::Case {
                name: signal.name.clone(),
                input,
                origin: Origin::Given,
            })
        })
    }

    /// The names and lengths of the chosen latents that stand in for an encoder's.
    pub fn random_latents(&self) -> impl Iterator<Item = (String, usize)> {
        random_latents(self.selection.level).filter(|(name, _)| self.selects(name))
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        Edge::ALL
            .into_iter()
            .filter(|edge| self.selects(edge.name()))
    }

    /// The first sweep, whether or not it was chosen.
    pub fn sweep(&self) -> Option<&Signal> {
        self.signals.iter().find(|signal| matches!(&signal.source, Source::Generated { case, .. } if case.signal == Kind::Sweep))
    }

    /// A model's profiles, or the one that `--profile` names.
    pub fn profiles_of(&self, session: &Session) -> Result<Vec<Option<usize>>> {
        let all = session.profile_choices();
        let Some(only) = self.selection.profile.filter(|_| all != [None]) else {
            return Ok(all);
        };
        ensure!(
            only < all.len(),
            "there is no profile {only}: the engine has {}",
            all.len()
        );
        Ok(vec![Some(only)])
    }

    /// Whether `--case` lets a signal run.
    pub fn selects(&self, name: &str) -> bool {
        let mut only = self.selection.only.iter();
        self.has_all_cases() || only.any(|wanted| is_named(name, wanted))
    }

    pub fn on(&self, route: Route) -> impl Iterator<Item = &Signal> {
        self.signals
            .iter()
            .filter(move |signal| signal.routes.contains(&route) && self.selects(&signal.name))
    }

    fn add(&mut self, name: String, routes: &[Route], source: Source) {
        self.signals.push(Signal {
            name,
            routes: routes.into(),
            source,
        });
    }

    fn add_file(&mut self, path: &Path, source: Source) {
        self.add(files::name_of(path), &[Route::Codec], source);
    }

    fn make_names_unique(&mut self) {
        let mut seen = HashSet::new();
        for (number, signal) in (1..).zip(&mut self.signals) {
            if !seen.insert(signal.name.clone()) {
                signal.name = format!("{} #{number}", signal.name);
            }
        }
    }

    fn read_audio(&mut self, path: &Path, format: Format, gain_db: f64) -> Result<Source> {
        let conversion = Conversion {
            gain_db: self.selection.conversion.gain_db + gain_db,
            ..self.selection.conversion
        };
        let (spool, notes) = audio::spool_for_codec(Reader::open(path)?, format, conversion)?;
        self.notes.extend(
            notes
                .into_iter()
                .map(|note| format!("{}: {note}", files::name_of(path))),
        );
        Ok(Source::Audio(Rc::new(spool)))
    }
}

fn random_latents(level: Level) -> impl Iterator<Item = (String, usize)> {
    let nightly = NIGHTLY_LENGTHS
        .into_iter()
        .filter(move |_| level == Level::Nightly);
    let lengths = QUICK_LENGTHS.into_iter().chain(nightly);
    lengths.map(|length| (format!("random-latent/{length}"), length))
}

/// A name without a length stands for every length.
fn is_named(signal: &str, wanted: &str) -> bool {
    wanted == signal
        || signal
            .rsplit_once('/')
            .is_some_and(|(case, _)| wanted == case)
}
