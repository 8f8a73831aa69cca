//! A codec with every choice made: from its recipe, then its manifest, then the caller's options.

use super::manifest::{Fallback, HeldTo, Manifest, Widening};
use super::recipe::{MOST_BATCH, Recipe, USUAL_ERROR_BOUND_DB, check_error_bound};
use super::{Codec, CodecKeys, Context, Form, Kind, Names, Reading};
use crate::audio::SampleFormat;
use crate::audio::quantise::{OutputForm, Rounding};
use crate::backend::profile::{Profile, Shapes, dynamic_inputs};
use crate::inspect::contract::Contract;
use crate::inspect::timing;
use crate::limiter::{Ceiling, LimiterParams};
use crate::onnx::{Graph, Model};
use crate::passes::adapt::istft::Istft;
use crate::passes::adapt::state;
use crate::passes::graft;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use crate::time::{Inputs, Noise};
use anyhow::{Result, ensure};
use std::path::PathBuf;

/// What the caller chooses. Each field that is not set leaves the recipe's or the manifest's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub precision: Option<Precision>,
    pub tuning: Option<Tuning>,
    pub deterministic: Option<bool>,
    pub max_error_db: Option<f64>,
    pub profiles: Vec<Profile>,
    /// Linear. It is on the samples unless `true_peak` is set.
    pub ceiling: Option<f32>,
    pub true_peak: Option<bool>,
    pub ceiling_input: bool,
    pub rounding: Option<Rounding>,
    pub format: Option<SampleFormat>,
    pub streaming: Option<bool>,
    pub stepped: Option<bool>,
    /// A graph in place of the reference limiter.
    pub limiter: Option<PathBuf>,
    pub from: Vec<String>,
    pub state: state::Pairs,
    pub istft: Option<Istft>,
    pub max_batch: Option<u64>,
    pub output: Option<String>,
    pub time_axis: Option<i64>,
    pub sample_rate: Option<u32>,
    pub channels: Option<usize>,
    pub samples_per_latent: Option<usize>,
    pub window: Option<usize>,
    pub decoder_overlap: Option<usize>,
    pub encoder_overlap: Option<usize>,
    pub codebook_size: Option<u32>,
    /// The latents of the past and of the future for approximate windows.
    pub context: Option<[usize; 2]>,
    pub seed: Option<u64>,
}

#[derive(Clone)]
pub struct CodecSpec {
    /// With the overrides of its rate and geometry. A blank one where none describes the codec.
    pub recipe: Recipe,
    pub has_recipe: bool,
    pub names: Names,
    pub codec: Codec,
    /// How the limited decoder is grafted.
    pub tail: graft::Options,
    pub tuning: Tuning,
    /// By the caller or the recipe. Only a default gives way when it misses its bound.
    pub is_tuning_chosen: bool,
    /// Why `tuning` is not the default, if it has given way.
    pub fallback: Option<Fallback>,
    /// For the precision auto, once that is settled.
    pub widening: Option<Widening>,
    /// The caller's, in place of the recipe's.
    pub max_error_db: Option<f64>,
    /// The files with values for the decoder's inputs, as absolute paths.
    pub inputs: Vec<PathBuf>,
    pub limiter_file: Option<PathBuf>,
    /// The caller's, for the inputs of either half.
    pub given_profiles: Vec<Profile>,
    /// For every signal's noise. None gives each signal its own.
    pub seed: Option<u64>,
    /// By kind.
    readings: [Option<Reading>; 2],
}

impl CodecSpec {
    /// `built` is the manifest of a decoder that exists already.
    pub fn resolve(
        recipe: Option<Recipe>,
        built: Option<&Manifest>,
        given: &Overrides,
    ) -> Result<Self> {
        let has_recipe = recipe.is_some();
        let mut recipe = recipe.map_or_else(Recipe::blank, Ok)?;
        let held = match built.and_then(Manifest::holding) {
            Some(held) => held,
            None => HeldTo::by_recipe(&recipe)?,
        };

        let own_rate = match has_recipe {
            true => recipe.sample_rate,
            false => held.limiter.sample_rate(),
        };
        recipe.sample_rate = given.sample_rate.unwrap_or(own_rate);
        recipe.deterministic = given.deterministic.unwrap_or(recipe.deterministic);
        recipe.stepped = given.stepped.or(recipe.stepped);
        recipe.codec = given.geometry(recipe.codec);
        let (codec, decoder) = (recipe.codec(), &mut recipe.decoder);
        codec.check()?;
        decoder.output = given.output.clone().or(decoder.output.take());
        decoder.time_axis = given.time_axis.or(decoder.time_axis);
        decoder.max_batch = given.max_batch.or(decoder.max_batch);
        decoder.state.extend(given.state.clone());
        decoder.istft = given.istft.clone().or(decoder.istft.take());
        if !given.from.is_empty() {
            decoder.from.clone_from(&given.from);
        }
        ensure!(
            decoder
                .max_batch
                .is_none_or(|most| (1..=MOST_BATCH).contains(&most)),
            "the largest batch must be from 1 to {MOST_BATCH}"
        );

        let ceiling = given.ceiling_over(held.limiter.ceiling)?;
        let form = Form {
            streaming: given.streaming.unwrap_or(held.limiter.streaming),
            format: given.format.unwrap_or(held.sample_format),
        };
        let tail = graft::Options {
            noclip: false,
            params: LimiterParams::new(ceiling, recipe.sample_rate)?.with_streaming(form.streaming),
            rounding: given.rounding.unwrap_or(held.rounding),
            format: form.format,
            ceiling_input: given.ceiling_input,
            user_limiter: given.limiter.as_deref().map(Model::load).transpose()?,
            pcm: true,
            output: recipe.decoder.output.clone(),
            time_axis: recipe.decoder.time_axis,
            channels: recipe.codec.channels,
        };

        let precision = given.precision.unwrap_or(recipe.precision);
        let tuning = given.tuning.or(recipe.tuning);
        let max_error_db = given.max_error_db.map(check_error_bound).transpose()?;
        Ok(Self {
            has_recipe,
            names: Names {
                variant: recipe.name.clone(),
                precision,
                form,
            },
            codec,
            tail,
            tuning: tuning.unwrap_or(Tuning::usual_for(precision)),
            is_tuning_chosen: tuning.is_some(),
            fallback: built.and_then(|built| built.tuning_fallback),
            widening: built.and_then(|built| built.auto.clone()),
            max_error_db: max_error_db.or(held.max_error_db),
            inputs: held.inputs,
            limiter_file: given.limiter.clone().or(held.limiter_file),
            given_profiles: given.profiles.clone(),
            seed: given.seed,
            readings: Default::default(),
            recipe,
        })
    }

    /// The same codec in the exact tuning, with the reason if the default one has missed its bound.
    pub fn untuned(&self, fallback: Option<Fallback>) -> Self {
        Self {
            tuning: Tuning::Exact,
            fallback,
            ..self.clone()
        }
    }

    /// The same codec with what the precision auto has found.
    pub fn widened(&self, widening: Widening) -> Self {
        Self {
            max_error_db: Some(widening.bound_db),
            widening: Some(widening),
            ..self.clone()
        }
    }

    /// What the graph of the decoder or the encoder shows, once that is known.
    pub fn reading(&self, kind: Kind) -> Option<&Reading> {
        self.readings[kind as usize].as_ref()
    }

    pub fn accept(&mut self, kind: Kind, reading: Reading) {
        self.codec.bear_out(kind, &reading);
        self.readings[kind as usize] = Some(reading);
    }

    pub fn read_from(&self, kind: Kind, model: &Model, noise: Noise) -> Result<Reading> {
        let output = match (kind, model.graph.output.first()) {
            (Kind::Enc, Some(latents)) => latents.name().into(),
            _ => timing::signal_out(&model.graph, self.tail.output.as_deref())?,
        };
        Ok(Reading::of(
            model,
            &self.time_inputs(kind, &model.graph),
            &output,
            noise,
        ))
    }

    pub fn time_inputs(&self, kind: Kind, graph: &Graph) -> Inputs {
        let (blank, steps) = (Contract::default(), self.recipe.steps_per_latent(kind));
        let contract = self.recipe.part(kind).map_or(&blank, |part| &part.contract);
        Inputs {
            step: if kind == Kind::Dec {
                self.codec.length_step
            } else {
                1
            },
            ..timing::inputs(graph, contract, steps)
        }
    }

    /// Whether a half gets a step graph, if it can. An encoder needs one only in place of windows.
    pub fn wants_steps(&self, kind: Kind) -> bool {
        let (recipe, codec) = (&self.recipe, &self.codec);
        match kind {
            Kind::Enc => {
                recipe.stepped != Some(false)
                    && codec.windowed
                    && codec.encoder_context == Some(Context::Unbounded)
            }
            Kind::Dec => {
                let comes_whole = recipe.is_stable_audio() || recipe.source.demo || !codec.windowed;
                recipe.stepped.unwrap_or(!comes_whole && !codec.approximate)
            }
        }
    }

    /// The signals that one call is built to take.
    pub fn most_batch(&self, kind: Kind) -> u64 {
        let part = self.recipe.part(kind).ok();
        part.and_then(|part| part.max_batch).unwrap_or(1)
    }

    pub fn params(&self) -> LimiterParams {
        self.tail.params
    }

    pub fn output(&self) -> OutputForm {
        self.tail.output_form()
    }

    /// The most error that the precision may add.
    pub fn error_bound_db(&self) -> f64 {
        let own = || self.recipe.error_bound_db(self.names.precision);
        self.max_error_db
            .or_else(own)
            .unwrap_or(USUAL_ERROR_BOUND_DB)
    }

    /// What its decoders are held to, apart from the graphs that they are compared with.
    pub fn held_to(&self) -> HeldTo {
        HeldTo {
            limiter: self.tail.params,
            rounding: self.tail.rounding,
            sample_format: self.tail.format,
            inputs: self.inputs.clone(),
            limiter_file: self.limiter_file.clone(),
            references: Vec::new(),
            max_error_db: self.max_error_db,
        }
    }

    /// The caller's profiles as far as they concern this graph, and otherwise the recipe's.
    pub fn profiles(&self, kind: Kind, graph: &Graph) -> Result<Vec<Profile>> {
        let inputs = dynamic_inputs(graph);
        let own = |shapes: &Shapes| {
            let mut shapes = shapes.clone();
            let is_input = |name: &str| inputs.iter().any(|input| input.name() == name);
            shapes.0.retain(|name, _| is_input(name));
            shapes
        };
        let given = self.given_profiles.iter().map(|profile| Profile {
            min: own(&profile.min),
            opt: own(&profile.opt),
            max: own(&profile.max),
        });
        let given = Vec::from_iter(given.filter(|profile| *profile != Profile::default()));
        match given.is_empty() {
            true => self.recipe.profiles(kind, self.recipe.part(kind)?, graph),
            false => Ok(given),
        }
    }
}

impl Overrides {
    /// Refuses a value that no codec could have.
    pub fn check(&self) -> Result<()> {
        CodecSpec::resolve(None, None, self).map(drop)
    }

    /// A ceiling that is given is on the samples, unless true peaks are asked for too.
    pub fn ceiling_over(&self, own: Ceiling) -> Result<Ceiling> {
        let stays_true_peak = own.is_true_peak() && self.ceiling.is_none();
        Ceiling::new(
            self.ceiling.unwrap_or(own.linear()),
            self.true_peak.unwrap_or(stays_true_peak),
        )
    }

    fn geometry(&self, own: CodecKeys) -> CodecKeys {
        CodecKeys {
            channels: self.channels.or(own.channels),
            samples_per_latent: self.samples_per_latent.or(own.samples_per_latent),
            window: self.window.or(own.window),
            decoder_overlap: self.decoder_overlap.or(own.decoder_overlap),
            encoder_overlap: self.encoder_overlap.or(own.encoder_overlap),
            codebook_size: self.codebook_size.or(own.codebook_size),
            ..own
        }
    }
}
