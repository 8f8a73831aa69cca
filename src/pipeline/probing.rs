//! Completes a recipe with what its models show, and refuses one that contradicts them.

use super::graphs::SourceModel;
use super::sources::Sources;
use super::{Pipeline, contexts, probe_cache};
use crate::artifacts::recipe::{Bounds, Recipe};
use crate::artifacts::{CodecSpec, Kind, MOST_LATENTS, Member, Reading};
use crate::audio::distance::Distance;
use crate::backend::profile::dynamic_inputs;
use crate::backend::{Cpu, Runnable, Sizing, Tensor, arrays};
use crate::codec::probe::{Findings, Probe, SAME_BUT_FOR_ROUNDING_DB};
use crate::codec::{Geometry, Lengths, Session, Tracks};
use crate::inspect::contract::Size;
use crate::onnx::{Dim, Model};
use crate::passes::adapt::istft;
use crate::passes::sequence::Stage;
use crate::passes::{graft, lower, noise};
use crate::remedy::Remedy;
use crate::time::{Hop, Noise};
use anyhow::{Context, Result, bail, ensure};

/// A window is at least this many overlaps long, so windows cost at most a quarter more than one call.
const OVERLAPS_IN_A_WINDOW: usize = 5;
const SHORTEST_WINDOW: usize = 256;
/// The audio of the longest call that a chosen profile takes. It is 95 s at 44.1 kHz.
const MOST_FRAMES: usize = 1 << 22;

impl Pipeline {
    /// `members` are those that will be made.
    pub(super) fn probed(
        &self,
        spec: &CodecSpec,
        members: &[Member],
        sources: &Sources,
    ) -> Result<CodecSpec> {
        let (mut spec, has) = (spec.clone(), |kind| {
            members.iter().any(|it| it.kind() == kind)
        });
        let (keys, encoder) = (spec.recipe.codec, &spec.recipe.encoder);
        let needs_no_decoder = keys.samples_per_latent.and(keys.channels).is_some()
            && encoder
                .as_ref()
                .is_none_or(|part| !part.profiles.is_empty());
        let mut readings = Vec::new();
        for kind in [Kind::Dec, Kind::Enc] {
            if has(kind) || kind == Kind::Dec && !needs_no_decoder {
                let mut half = SourceModel::load(&spec, kind, sources, &self.out)?;
                let completed = match kind {
                    Kind::Dec => self.with_decoder(&spec, &mut half),
                    Kind::Enc => self.with_encoder(&spec, &half),
                };
                let what = || format!("the {}oder of {}", kind.prefix(), spec.recipe.name);
                let (recipe, reading) = completed.with_context(what)?;
                spec = self.resolved(recipe)?;
                readings.push((kind, reading));
                sources.remember(half.into_stamps());
            }
        }
        readings
            .into_iter()
            .for_each(|(kind, reading)| spec.accept(kind, reading));
        Ok(spec)
    }

    /// Reads the source's graph, and settles the recipe's context by that.
    fn read(&self, recipe: &mut Recipe, kind: Kind, half: &SourceModel) -> Result<Reading> {
        let spec = self.resolved(recipe.clone())?;
        let reading = spec.read_from(kind, half.source(), Noise::Placed)?;
        let asked = self.overrides.context.filter(|_| kind == Kind::Dec);
        contexts::settle(&mut recipe.codec, kind, &reading, asked).map(|()| reading)
    }

    fn with_decoder(&self, spec: &CodecSpec, half: &mut SourceModel) -> Result<(Recipe, Reading)> {
        let mut recipe = spec.recipe.clone();
        let (graph, output) = (&half.source().graph, recipe.decoder.output.as_deref());
        refuse_spectrum(&recipe, istft::rows_of_spectrum(graph, output))?;
        recipe.decoder.contract.lengths.clone_from(&half.lengths);
        let spec = &self.resolved(recipe.clone())?;
        // How far another limiter looks ahead is unknown, so only ours can stream.
        if half.source().graph.has_state() && spec.tail.user_limiter.is_none() {
            recipe.streaming.get_or_insert(true);
        }
        let found = match probe_cache::through(spec, half, |half| self.probe_decoder(spec, half))? {
            Ok(found) => found,
            Err(error)
                if half.has_profiles()
                    && recipe.decoder.max_batch.is_none()
                    && !error.is::<Unfaithful>() =>
            {
                log::info!(
                    "going by the recipe alone, since the decoder cannot be probed: {error:#}"
                );
                return self
                    .read(&mut recipe, Kind::Dec, half)
                    .map(|reading| (recipe, reading));
            }
            Err(error) => return Err(error),
        };
        refuse_spectrum(&recipe, Some(found.channels))?;
        let agreed = agree_on_axes(&mut recipe, &found).and_then(|()| {
            let reading = self.read(&mut recipe, Kind::Dec, half)?;
            agree_on_hop(&mut recipe, reading.hop.unwrap_or(Hop::whole(found.hop)))
                .map(|()| reading)
        });
        let reading = agreed.or_else(|error| half.check_derivable().and(Err(error)))?;
        let hop = reading.hop.unwrap_or(Hop::whole(found.hop));
        describe(&found, hop)
            .iter()
            .for_each(|line| log::info!("{line}"));
        for (length, signal) in &half.lengths {
            log::info!("found: the input {length:?} is the length of {signal:?}, and is filled in");
        }

        let mut interim = self.resolved(recipe.clone())?;
        interim.accept(Kind::Dec, reading.clone());
        let step = interim.codec.length_step;
        let geometry = Geometry::stated(
            &interim.codec,
            &interim.params(),
            Kind::Dec,
            Lengths::between(found.least, MOST_LATENTS, step),
        );
        let margins = geometry.memory.reach().map(|_| {
            geometry
                .margins()
                .with_overlap(interim.codec.decoder_overlap)
        });
        let overlap = margins.map_or(0, |margins| margins.overlap());
        let roomy = (OVERLAPS_IN_A_WINDOW * overlap)
            .next_power_of_two()
            .min((MOST_FRAMES / interim.codec.samples_per_latent).max(2 * overlap))
            .clamp(SHORTEST_WINDOW, MOST_LATENTS);
        let window = *recipe.codec.window.get_or_insert(match found.most {
            Some(fixed) => fixed.clamp(4, MOST_LATENTS),
            None => fitted_to_profiles(roomy, &interim, half)?,
        });
        if margins.is_some() {
            recipe.codec.decoder_overlap.get_or_insert(overlap);
            log::info!(
                "found: a long signal runs in windows of up to {window} latents, which overlap by {overlap}"
            );
        }
        if recipe.decoder.profiles.is_empty() && !half.has_profiles() {
            let graph = &half.source().graph;
            ensure!(
                recipe.decoder.contract.shapes(graph, 1, 1).is_some(),
                Remedy::GiveProfiles.cures("an input has an open axis that is neither time nor a batch; how long can it be?")
            );
            recipe.decoder.profiles = profiles(
                [found.least, window],
                step,
                interim.codec.samples_per_latent,
            );
        }
        check_batch(&self.resolved(recipe.clone())?, half, &found, &reading)?;
        Ok((recipe, reading))
    }

    /// A graph in float32 and in standard operators, with no noise.
    fn measurable(half: &SourceModel, upto: Stage) -> Result<Model> {
        let (mut model, _) = half.passes(Member::Float32)?.apply(half.source(), ..upto)?;
        lower::make_phases_exact(&mut model)?;
        noise::silence(&mut model).map(|()| model)
    }

    fn probe_decoder(&self, spec: &CodecSpec, half: &SourceModel) -> Result<Findings> {
        log::info!("trying the decoder on a few short inputs");
        let example = spec
            .inputs
            .first()
            .map(|path| arrays::load(path))
            .transpose()?;
        let profiles = spec
            .profiles(Kind::Dec, &half.source().graph)
            .unwrap_or_default();
        let shapes = profiles
            .first()
            .map(|first| first.opt.0.clone())
            .unwrap_or_default();
        let open = |model: &Model| {
            let (cpu, runnable) = (
                Cpu::new(&self.runtime.native),
                Runnable::of_model(model.clone()),
            );
            Session::open(&cpu, &runnable, Sizing::Inputs(&[]), spec.params().ceiling)
        };
        let mut model = Self::measurable(half, Stage::Tail)?;
        let audio = graft::unclip(&mut model, spec.tail.output.as_deref())?;
        model
            .graph
            .output
            .sort_by_key(|output| output.name() != audio);
        let (found, inputs) = Probe {
            session: &mut open(&model)?,
            model: &model,
            example: example.as_ref(),
            shapes: &shapes,
        }
        .run()?;
        // Each is judged where it is made: a running phase would magnify its rounding.
        let (both, rewritten) = lower::side_by_side(&Self::measurable(half, Stage::Tuning)?)?;
        if !rewritten.is_empty() {
            let results = open(&both)?.run(inputs, None)?;
            for (node, pair) in rewritten.into_iter().zip(results.chunks(2)) {
                let [own, lowered] = [&pair[0], &pair[1]].map(Tensor::to_f64);
                let error_db = Distance::between(&own, &lowered).error_to_signal_db();
                let is_alike = own == lowered || error_db < SAME_BUT_FOR_ROUNDING_DB;
                ensure!(
                    pair[0].shape() == pair[1].shape() && is_alike,
                    Unfaithful(node, error_db)
                );
            }
        }
        Ok(found)
    }

    fn with_encoder(&self, spec: &CodecSpec, half: &SourceModel) -> Result<(Recipe, Reading)> {
        let mut recipe = spec.recipe.clone();
        let reading = self.read(&mut recipe, Kind::Enc, half)?;
        let geometry = Geometry::stated(
            &recipe.codec(),
            &spec.params(),
            Kind::Enc,
            Lengths::between(1, MOST_LATENTS, 1),
        );
        let overlap = geometry
            .memory
            .reach()
            .map(|_| geometry.margins().overlap());
        recipe.codec.encoder_overlap = recipe.codec.encoder_overlap.or(overlap);
        if let Some(part) = recipe.encoder.as_mut().filter(|_| !half.has_profiles()) {
            let window = spec.codec.window.max(2 * overlap.unwrap_or(0));
            part.profiles = profiles([1, window], 1, spec.codec.samples_per_latent);
        }
        Ok((recipe, reading))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} has an error of {1:.1} dB once it is rewritten for TensorRT; please report this")]
struct Unfaithful(String, f64);

/// Bins would pass for channels.
fn refuse_spectrum(recipe: &Recipe, rows: Option<usize>) -> Result<()> {
    match rows.filter(|&rows| istft::are_bins(rows) && recipe.codec.channels != Some(rows)) {
        Some(rows) => bail!(
            Remedy::NameIstft.cures(format!("its output has {rows} rows; is that a spectrum?"))
        ),
        None => Ok(()),
    }
}

/// One for windows, and one for a long signal in one call.
fn profiles([least, window]: [usize; 2], step: usize, hop: usize) -> Vec<Bounds> {
    let most = (MOST_FRAMES / hop).min(MOST_LATENTS) / step * step;
    let window = window.max(least).next_multiple_of(step);
    let ends = [window].into_iter().chain((most > window).then_some(most));
    ends.map(|most| Bounds::lengths([least, window, most]))
        .collect()
}

/// Of the user's profiles, the narrowest that takes a usual window bounds the window.
fn fitted_to_profiles(window: usize, spec: &CodecSpec, half: &SourceModel) -> Result<usize> {
    let profiles = spec.profiles(Kind::Dec, &half.source().graph)?;
    let Some(tracks) = Tracks::promised(&spec.recipe.decoder.contract, &spec.codec) else {
        return Ok(window);
    };
    let lengths = Lengths::of(
        &profiles,
        (&tracks.timed[0], &[]),
        1,
        spec.codec.length_step,
    );
    let ends = lengths.ranges.iter().map(|range| *range.end());
    let narrowest = ends.clone().filter(|&end| end >= SHORTEST_WINDOW).min();
    Ok(window
        .min(narrowest.or(ends.max()).unwrap_or(window))
        .max(4))
}

fn check_batch(
    spec: &CodecSpec,
    half: &SourceModel,
    found: &Findings,
    reading: &Reading,
) -> Result<()> {
    let Some(most @ 2..) = spec.recipe.decoder.max_batch else {
        return Ok(());
    };
    let disproof = "two signals in one call do not get the audio that each gets alone";
    if let Some(why) = reading
        .why_no_batch
        .as_deref()
        .or((!found.takes_batch).then_some(disproof))
    {
        bail!(
            "it cannot take a batch of {most}: {why}; export it with an open batch whose entries never meet"
        );
    }
    let (graph, contract) = (&half.source().graph, &spec.recipe.decoder.contract);
    let profiles = spec.profiles(Kind::Dec, graph)?;
    let opens = |name: &str| {
        let axis = contract
            .inputs
            .get(name)?
            .shape
            .iter()
            .position(|size| *size == Size::Batch)?;
        profiles
            .iter()
            .filter_map(|profile| profile.sizes(name, axis))
            .find(|[_, size]| *size as u64 >= most)
    };
    ensure!(
        dynamic_inputs(graph)
            .iter()
            .any(|input| opens(input.name()).is_some()),
        "no profile takes a batch of {most}; give the profiles as lengths, with \"B\" in the contract, or leave them out"
    );
    Ok(())
}

fn agree<T: PartialEq + std::fmt::Display>(
    key: &str,
    stated: &mut Option<T>,
    found: T,
) -> Result<()> {
    if let Some(stated) = stated.as_ref().filter(|stated| **stated != found) {
        bail!("{key} is {stated}, but the model shows {found}; correct that, or leave it out");
    }
    *stated = Some(found);
    Ok(())
}

fn agree_on_axes(recipe: &mut Recipe, found: &Findings) -> Result<()> {
    let (codec, part) = (&mut recipe.codec, &mut recipe.decoder);
    agree("codec.channels", &mut codec.channels, found.channels)?;
    // A recipe may ask for more than the model does.
    if codec.length_step.unwrap_or(1) % found.step != 0 {
        agree("codec.length_step", &mut codec.length_step, found.step)?;
    }
    part.time_axis = part
        .time_axis
        .map(|axis| axis + if axis < 0 { found.rank as i64 } else { 0 });
    agree(
        "decoder.time_axis",
        &mut part.time_axis,
        found.time_axis as i64,
    )?;
    // A model may have rows for codes that are not sound.
    if let Some(size) = found
        .codebook_size
        .filter(|&size| size > 1 && codec.codebook_size.is_none_or(|stated| stated > size))
    {
        agree("codec.codebook_size", &mut codec.codebook_size, size)?;
    }
    if part.contract.inputs.is_empty() {
        part.contract.inputs.clone_from(&found.inputs);
    }
    let along_time = |sizes: &[Size]| {
        let mut sizes = sizes.iter().cloned().enumerate();
        sizes.find(|(_, size)| matches!(size, Size::PerLatent(_)))
    };
    for (name, own) in &found.inputs {
        let Some(stated) = part
            .contract
            .inputs
            .get(name)
            .filter(|it| along_time(&it.shape).is_some())
        else {
            continue;
        };
        ensure!(
            along_time(&stated.shape) == along_time(&own.shape),
            "decoder.contract gives {name:?} the shape {}, but the model shows {}",
            listed(&stated.shape),
            listed(&own.shape)
        );
    }
    Ok(())
}

/// One that is no whole number is rounded up, whatever the recipe has made of it.
fn agree_on_hop(recipe: &mut Recipe, hop: Hop) -> Result<()> {
    let stated = &mut recipe.codec.samples_per_latent;
    stated.take_if(|_| !hop.is_whole());
    agree("codec.samples_per_latent", stated, hop.frames_to_cover(1))
}

fn listed(sizes: &[Size]) -> String {
    Dim::list(&Vec::from_iter(sizes.iter().cloned().map(Dim::from)))
}

fn describe(found: &Findings, hop: Hop) -> Vec<String> {
    let inputs = found.inputs.iter().map(|(name, input)| {
        let data_type = input.data_type.as_deref().unwrap_or_default();
        let mask = input.fill.map_or(String::new(), |it| {
            format!(", a mask that is all {it} unless you give it")
        });
        format!(
            "the input {name:?} is {data_type} {}{mask}",
            listed(&input.shape)
        )
    });
    let mut lines = Vec::from_iter(inputs);
    let lengths = match (found.most, found.step) {
        (Some(only), _) => format!("exactly {only}"),
        (None, 1) => format!("{} or more", found.least),
        (None, step) => format!("{} or more, in multiples of {step}", found.least),
    };
    lines.push(format!(
        "L counts latents, the input's steps in time, and a call takes {lengths}"
    ));
    let layout = match found.channels {
        1 => "mono".into(),
        channels => format!("{channels}-channel"),
    };
    lines.push(format!(
        "each latent gives {hop} of {layout} audio, which has time on axis {}",
        found.time_axis
    ));
    lines.extend(
        found
            .codebook_size
            .map(|size| format!("a codebook has {size} codes")),
    );
    lines
        .into_iter()
        .map(|line| format!("found: {line}"))
        .collect()
}
