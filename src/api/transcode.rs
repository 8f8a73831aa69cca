//! From a file of latents to WAVs, and from an audio file to latents, with any codec.

use super::error::{Classify, Error};
use super::options::define::{LIMITER, MODELS, job, options};
use super::options::rules;
use super::{Engine, Open};
use crate::artifacts::{FileKind, Member};
use crate::audio::Conversion;
use crate::files;
use crate::given::Given;
use crate::onnx::Model;
use crate::passes::user_limiter::reads_ceiling;
use crate::pipeline::{Codecs, Pipeline};
use crate::transcode::decode::Decoded;
use crate::transcode::encode::Encoded;
use anyhow::ensure;
use std::path::{Path, PathBuf};

/// Decodes one file, with a finished folder or with a codec that is made for it.
///
/// ```no_run
/// engine_build::Decode::new().engines("built").run("latent.npy", "out.wav")?;
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Decode {
    pub(super) pipeline: Pipeline,
    pub(super) noclip: bool,
    given: Given,
}

/// Encodes one file, with a finished folder or with a codec that is made for it.
#[derive(Clone, Debug, Default)]
pub struct Encode {
    pub(super) pipeline: Pipeline,
    pub(super) conversion: Conversion,
    given: Given,
}

/// What a [`Decode`] or an [`Encode`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transcoded<T> {
    /// What ran.
    pub engine: Engine,
    /// The ceiling that the audio was limited to, as a user would write it.
    pub ceiling: Option<String>,
    /// What was written.
    pub result: T,
}

job!(Decode);
job!(Encode);

options! { it:
OWN {
    /// A finished output folder to run, as it was built; --variant and --precision choose among its
    /// codecs.
    "--engines DIR" (path()) for [Decode, Encode]
    fn engines(folder: impl Into<PathBuf>) { it.pipeline.out = folder.into() }

    /// The pipeline's output folder. With --variant or --recipe its files are reused where they are
    /// current; with neither it runs as --engines does [default: engines/out].
    "--out DIR" (path()) for [Decode, Encode]
    fn out(folder: impl Into<PathBuf>) { it.pipeline.out = folder.into() }
}
}

/// What a finished folder can follow, of the options that describe a codec.
const FOR_A_FOLDER: [&str; 7] = [
    "--variant",
    "--precision",
    "--ceiling",
    "--format",
    "--streaming",
    "--no-streaming",
    "--no-round",
];

impl Decode {
    /// With the only codec in `engines/out`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does what [`Decoder::decode_file`](crate::Decoder::decode_file) does.
    pub fn run(
        &self,
        latents: impl AsRef<Path>,
        wav: impl AsRef<Path>,
    ) -> Result<Transcoded<Decoded>, Error> {
        let (latents, wav) = (latents.as_ref(), wav.as_ref());
        self.check(latents, wav).or_else_is(Error::Input)?;
        let member = if self.noclip {
            Member::Noclip
        } else {
            Member::Limited
        };
        let (engine, given) = (
            engine(&self.pipeline, &self.given, member)?,
            &self.pipeline.overrides,
        );
        let (mut decoder, built) = (engine.decoder()?, engine.spec.params().ceiling);
        let asked = given.ceiling_over(built).or_else_is(Error::Input)?;
        // A finished folder runs as it was built, unless it takes its ceiling at run time.
        if asked != built {
            decoder.inner.set_ceiling(asked).or_else_is(Error::Input)?;
        }
        Ok(Transcoded {
            result: decoder.decode_file(latents, wav)?,
            ceiling: (!self.noclip).then(|| asked.to_string()),
            engine,
        })
    }

    fn check(&self, latents: &Path, wav: &Path) -> anyhow::Result<()> {
        let given = &self.given;
        given.refuse_beside("--noclip", &[LIMITER])?;
        check(&self.pipeline, given, [latents, wav], FileKind::WAV)?;
        if latents.is_dir() || !(latents.exists() || latents == Path::new("-")) {
            files::open(latents)?;
        }
        if let Some(limiter) = &self.pipeline.overrides.limiter
            && given.has(&["--ceiling"])
            && !reads_ceiling(&Model::load(limiter)?)
        {
            given.refuse(&["--ceiling"], "the graph of --limiter has its own")?;
        }
        Ok(())
    }
}

impl Encode {
    /// With the only codec in `engines/out`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does what [`Encoder::encode_file`](crate::Encoder::encode_file) does.
    pub fn run(
        &self,
        audio: impl AsRef<Path>,
        npy: impl AsRef<Path>,
    ) -> Result<Transcoded<Encoded>, Error> {
        let paths = [audio.as_ref(), npy.as_ref()];
        check(&self.pipeline, &self.given, paths, FileKind::NPY).or_else_is(Error::Input)?;
        let engine = engine(&self.pipeline, &self.given, Member::Encoder)?;
        Ok(Transcoded {
            result: engine.encoder()?.encode_file(audio, npy, self.conversion)?,
            ceiling: None,
            engine,
        })
    }
}

/// Whether a codec is made from its recipe, and not taken from a folder as it is.
fn is_made(given: &Given) -> bool {
    !given.has(&["--engines"]) && given.has(&["--variant", "--recipe"])
}

/// Refuses at once what would otherwise wait until the model is loaded.
fn check(
    pipeline: &Pipeline,
    given: &Given,
    [input, output]: [&Path; 2],
    kind: FileKind,
) -> anyhow::Result<()> {
    rules::check(given, &pipeline.overrides)?;
    rules::check_running(given, &pipeline.runtime)?;
    given.refuse_beside("--engines", &["--out"])?;
    kind.check_name(output)?;
    let read = [input]
        .into_iter()
        .chain(pipeline.recipe_file().map(PathBuf::as_path));
    pipeline
        .outputs
        .clone()
        .reading(read)?
        .claim(output, kind)?;
    if is_made(given) {
        return Ok(());
    }
    let (is_there, folder) = (pipeline.out.is_dir(), pipeline.out.display());
    ensure!(
        is_there || given.has(&["--engines"]),
        "no codec is named, and there is no folder {folder}; name one with --engines, --variant or --recipe"
    );
    ensure!(is_there, "{folder} is not a folder");
    let reason = format!(
        "{folder} runs as it was built; to make another codec, name it with --variant or --recipe, and no --engines"
    );
    given
        .without(&FOR_A_FOLDER)
        .refuse(&[MODELS, LIMITER], &reason)
}

fn engine(pipeline: &Pipeline, given: &Given, member: Member) -> Result<Engine, Error> {
    if is_made(given) {
        return pipeline.engine(member);
    }
    let open = Open {
        runtime: pipeline.runtime.clone(),
        overrides: pipeline.overrides.clone(),
        variant: match &pipeline.codecs {
            Codecs::Variant(name) if given.has(&["--variant"]) => Some(name.clone()),
            _ => None,
        },
        noclip: member == Member::Noclip,
        chunking: pipeline.selection.chunking,
        is_for_a_file: true,
        unverified: pipeline.unverified,
        outputs: pipeline.outputs.clone(),
        given: given.clone(),
    };
    open.load(&pipeline.out, member)
}
