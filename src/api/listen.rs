//! Listening checks.

use super::error::{Classify, Error};
use super::options::define::{job, options};
use super::options::rules;
use crate::artifacts::USUAL_FOLDER;
use crate::audio::{Conversion, Format, SampleFormat};
use crate::backend::execution;
use crate::given::Given;
use crate::listen::{Clips, MEMBERS, PAGE, Rendered};
use crate::pipeline::{Pipeline, SPARE_FOLDER};
use anyhow::ensure;
use std::path::{Path, PathBuf};

/// Runs audio through a codec, and writes WAVs and a listening page.
#[derive(Clone, Debug, Default)]
pub struct Listen {
    pub(super) pipeline: Pipeline,
    pub(super) conversion: Conversion,
    engines: Option<PathBuf>,
    given: Given,
}

job!(Listen);

options! { it:
OWN {
    /// On a GPU, the folder whose engines are reused, or rebuilt if their options differ [default:
    /// engines/out/unverified].
    "--engines DIR" (path()) for [Listen]
    fn engines(folder: impl Into<PathBuf>) { it.engines = Some(folder.into()) }
}
}

/// What a [`Listen`] wrote.
#[non_exhaustive]
pub struct Listening {
    /// The page to open.
    pub page: PathBuf,
    /// What ran the codec, in words.
    pub execution: String,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) clips: Vec<Rendered>,
}

impl Listen {
    /// With the demo.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes the page in the folder `out`, and each input's WAVs in a folder beside it.
    pub fn run(&self, inputs: &[PathBuf], out: impl AsRef<Path>) -> Result<Listening, Error> {
        self.check().or_else_is(Error::Input)?;
        self.render(inputs, out.as_ref()).or_else_is(Error::Run)
    }

    fn check(&self) -> anyhow::Result<()> {
        rules::check(&self.given, &self.pipeline.overrides)?;
        ensure!(
            self.pipeline.overrides.limiter.is_none(),
            "listen cannot take --limiter: its gain curves and differences are the reference limiter's"
        );
        rules::check_running(&self.given, &self.pipeline.runtime)
    }

    fn render(&self, inputs: &[PathBuf], out: &Path) -> anyhow::Result<Listening> {
        let usual = Path::new(USUAL_FOLDER).join(SPARE_FOLDER);
        let engines = self.engines.as_ref().unwrap_or(&usual);
        // The tracks compare 16-bit tails, whatever the recipe ships.
        let pipeline = self.pipeline.clone().format(SampleFormat::S16);
        let pipeline = pipeline.streaming(false).out(engines).unverified(true);
        let (spec, outputs) = (pipeline.spec()?, pipeline.outputs.clone());
        let format = Format::new(spec.recipe.sample_rate, spec.codec.channels)?;
        let clips = Clips::read(inputs, format, self.conversion, out, outputs)?;
        let models = pipeline.models(&MEMBERS, engines)?;
        Ok(Listening {
            page: out.join(PAGE),
            execution: execution(&models.backend.name(), models.backend.runs_engines()),
            clips: clips.render(models, pipeline.selection.chunking)?,
        })
    }
}
