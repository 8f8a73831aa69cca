//! Replaces a decoder's hard clip with a limiter, or exposes its raw audio.

use super::record::{Mode, Record};
use super::tail::{self, Ending, PcmTail};
use super::{clamps, float_output, opset, user_limiter};
use crate::audio::SampleFormat;
use crate::audio::quantise::{OutputForm, Rounding};
use crate::limiter::LimiterParams;
use crate::onnx::{Changes, DataType, Dim, Index, Model, Node, Patch, ValueInfo};
use crate::passes::limiter::{self as limiter_graph, CEILING_INPUT, Layout, stream};
use crate::remedy::Remedy;
use anyhow::{Context, Result, ensure};

const PREFIX: &str = "lim/";
/// How the splice point's name starts where the decoder had a float output.
pub const FLOAT_SPLICE: &str = "lim/raw";

/// Serialised only for a digest of what a graph depends on.
#[derive(Clone, Default, serde::Serialize)]
pub struct Options {
    pub noclip: bool,
    pub params: LimiterParams,
    pub rounding: Rounding,
    pub format: SampleFormat,
    pub ceiling_input: bool,
    /// A limiter graph to use in place of the reference one.
    #[serde(skip)]
    pub user_limiter: Option<Model>,
    /// Gives a float output the tail of `format`, in place of its own type and layout.
    pub pcm: bool,
    pub output: Option<String>,
    pub time_axis: Option<i64>,
    /// Where the graph leaves them open.
    pub channels: Option<usize>,
}

impl Options {
    pub fn output_form(&self) -> OutputForm {
        OutputForm {
            format: self.format,
            rounding: self.rounding,
        }
    }
    /// The files of the user's limiter.
    pub fn source_paths(&self) -> impl Iterator<Item = &std::path::Path> {
        self.user_limiter.iter().flat_map(Model::source_paths)
    }
}

#[derive(Debug)]
pub struct Grafted {
    pub record: Record,
    pub replaced: &'static str,
    pub output: ValueInfo,
    pub changes: Changes,
}

/// Makes a decoder's output its raw audio in floats, with no tail and no final clamp. Returns the
/// output's name.
pub fn unclip(model: &mut Model, output: Option<&str>) -> Result<String> {
    let name = tail::choose_output(&model.graph, output)?.name().to_owned();
    clamps::respell(model, &name)?;
    tail::strip(model, &name)?;
    clamps::remove_final(model, &name).map(|_| name)
}

/// Whether a tail is in SAME's layout, whose nodes the graft keeps. It is taken to be unless
/// something shows otherwise.
fn clips_planar_audio(model: &Model, name: &str, tail: &PcmTail, time_axis: Option<i64>) -> bool {
    let shown_axis = || {
        let mut float = model.clone();
        tail::strip(&mut float, name).ok()?;
        let output = tail::choose_output(&float.graph, Some(name)).ok()?;
        let layout = float_output::layout(&Index::new(&float.graph), output, None).ok()?;
        Some(layout.time_axis as i64)
    };
    let is_only_clamp = tail::clip_before(&Index::new(&model.graph), tail.splice).is_none();
    is_only_clamp
        && tail.transpose.is_some()
        && matches!(time_axis.or_else(shown_axis), None | Some(2 | -1))
}

pub fn apply(model: &mut Model, options: &Options) -> Result<Grafted> {
    opset::make_supported(model)?;
    let name = tail::choose_output(&model.graph, options.output.as_deref())?
        .name()
        .to_owned();
    clamps::respell(model, &name)?;
    let (source, mut options) = (model.clone(), options.clone());
    let index = Index::new(&source.graph);
    let (kept, replaced) =
        match tail::find(&index, tail::choose_output(&source.graph, Some(&name))?)? {
            Ending::Pcm(tail) => {
                let is_kept = clips_planar_audio(model, &name, &tail, options.time_axis);
                if !is_kept {
                    tail::strip(model, &name)?;
                    clamps::remove_final(model, &name)?;
                    options.pcm = true;
                }
                (is_kept.then_some(tail), "the clip and the cast to integers")
            }
            Ending::Float if clamps::remove_final(model, &name)? => {
                (None, "the clamp on its float audio")
            }
            Ending::Float => (None, "nothing, since the decoder emits floats"),
        };
    let mut graft = Graft {
        patch: Patch::new(model, PREFIX),
        options: &options,
        output: tail::choose_output(&model.graph, Some(&name))?.clone(),
    };
    let splice = match kept {
        Some(tail) => graft.replace_tail(&index, &tail),
        None => graft.append(&Index::new(&model.graph)),
    }?;
    let Graft {
        mut patch, output, ..
    } = graft;
    let mode = match (options.noclip, &options.user_limiter) {
        (true, _) => Mode::Noclip,
        (false, Some(_)) => Mode::Custom,
        (false, None) => Mode::Limiter,
    };
    let record = Record {
        format: 1,
        mode,
        splice,
        limiter: (mode == Mode::Limiter).then_some(options.params),
        exact_start: mode == Mode::Limiter && options.params.streaming,
        ceiling_input: patch
            .new_inputs
            .iter()
            .any(|input| input.name() == CEILING_INPUT),
        sample_format: if options.noclip {
            SampleFormat::default()
        } else {
            options.format
        },
        rounding: (output.element_type() == Some(DataType::I32)).then_some(options.rounding),
    };
    record.write_to(patch.nodes.last_mut().context("the graft added no node")?)?;
    patch
        .outputs
        .iter_mut()
        .filter(|old| old.name == output.name)
        .for_each(|old| old.clone_from(&output));
    patch.apply(model)?;
    Ok(Grafted {
        record,
        replaced,
        output,
        changes: Changes::between(&source.graph, &model.graph),
    })
}

struct Graft<'a> {
    patch: Patch,
    options: &'a Options,
    /// The output's declaration, as it will be.
    output: ValueInfo,
}

impl Graft<'_> {
    /// Returns the splice point.
    fn replace_tail(&mut self, index: &Index, tail: &PcmTail) -> Result<String> {
        let mut audio = self
            .patch
            .convert(tail.splice, tail.splice_type, DataType::F32);
        if !self.options.noclip {
            let emitted = Layout {
                rank: 3,
                time_axis: 1,
            };
            audio = self.limit(index, &audio, Layout::BATCH_CHANNELS_TIME, emitted)?;
        }
        if self.emits_floats() {
            self.output.set_element_type(DataType::F32);
        } else {
            let form = self.options.output_form();
            let keeps_scale = tail.is_float32 && self.options.format == SampleFormat::S16;
            let steps = if keeps_scale {
                let audio_position = usize::from(index.constant(tail.scale.input_at(0)).is_some());
                self.keep(tail.scale, audio_position, &audio)
            } else {
                scale(&mut self.patch, &audio, form)
            };
            let bounded = match tail.bound.filter(|_| keeps_scale) {
                Some(bound) => self.keep(bound, 0, &steps),
                None => bound(&mut self.patch, &steps, form),
            };
            let rounded = round(&mut self.patch, &bounded, form);
            audio = match tail.cast.cast_target() {
                Some(DataType::I32) => self.keep(tail.cast, 0, &rounded),
                _ => self.patch.cast(&rounded, DataType::I32),
            };
            self.output.set_element_type(DataType::I32);
        }
        let transposed = self.keep(
            tail.transpose.context("the tail has no Transpose")?,
            0,
            &audio,
        );
        self.patch.bind(&transposed, self.output.name());
        Ok(tail.splice.into())
    }

    /// Continues from a float output, whose tensor gets a new name. Returns that name.
    fn append(&mut self, index: &Index) -> Result<String> {
        let (name, data_type) = (
            self.output.name().to_owned(),
            self.output.element_type().unwrap_or(DataType::F32),
        );
        ensure!(
            index.producer(&name).is_some(),
            "output {name:?}: expected computed audio, found an input or initializer"
        );
        if let Some(clip) = tail::clip_before(index, &name) {
            log::warn!(
                "the float output comes from {}, which stays in place",
                clip.label()
            );
        }
        let mut layout = float_output::layout(index, &self.output, self.options.time_axis)?;
        let (splice, declared) = (
            self.patch.fresh(&FLOAT_SPLICE[PREFIX.len()..]),
            self.output.clone(),
        );
        let batch = float_output::mono_batch(&declared, layout, self.options.channels);
        if let Some(dims) = &batch {
            let rows = self.patch.fresh("rows");
            let planar = self.patch.op_ints("Unsqueeze", &rows, &[&[1]]);
            self.patch.bind(&planar, &splice);
            self.patch.renames.insert(name.clone(), rows);
            (self.output, layout) = (
                ValueInfo::tensor(&name, data_type, Some(dims)),
                Layout::BATCH_CHANNELS_TIME,
            );
        } else {
            self.patch.renames.insert(name.clone(), splice.clone());
        }
        let mut audio = self.patch.convert(&splice, data_type, DataType::F32);
        if !self.options.noclip {
            audio = self.limit(index, &audio, layout, layout)?;
        }
        audio = if self.emits_floats() {
            self.interleave(&audio, layout, DataType::F32)
        } else if self.options.pcm {
            let (pcm, _) = quantised(&mut self.patch, &audio, self.options.output_form());
            self.interleave(&pcm, layout, DataType::I32)
        } else {
            if batch.is_some() {
                audio = self.patch.op_ints("Squeeze", &audio, &[&[1]]);
            }
            self.output = declared;
            self.patch.convert(&audio, DataType::F32, data_type)
        };
        self.patch.bind(&audio, &name);
        Ok(splice)
    }

    fn emits_floats(&self) -> bool {
        self.options.noclip || self.options.format == SampleFormat::F32
    }

    /// `layout` is that of `audio`, and `emitted` that of the decoder's output.
    fn limit(
        &mut self,
        index: &Index,
        audio: &str,
        layout: Layout,
        emitted: Layout,
    ) -> Result<String> {
        let options = self.options;
        let users = options.user_limiter.as_ref();
        ensure!(
            users.is_none() || !options.params.streaming,
            "streaming needs the reference limiter: how far another limiter looks ahead is unknown"
        );
        let reads_ceiling = users.map_or(options.ceiling_input, user_limiter::reads_ceiling);
        ensure!(
            reads_ceiling || !options.ceiling_input,
            "a ceiling at run time needs a limiter graph with the input {CEILING_INPUT:?}"
        );
        if reads_ceiling {
            self.patch.claim(CEILING_INPUT)?;
            self.patch
                .new_inputs
                .push(ValueInfo::tensor(CEILING_INPUT, DataType::F32, Some(&[])));
        }
        match users {
            Some(limiter) => user_limiter::inline(&mut self.patch, limiter, audio, layout)
                .context("the limiter graph does not fit"),
            None if options.params.streaming => {
                let shape = (layout, self.signals(index, emitted)?);
                stream::emit(
                    &mut self.patch,
                    audio,
                    shape,
                    &options.params,
                    reads_ceiling,
                )
            }
            None => Ok(limiter_graph::emit(
                &mut self.patch,
                audio,
                layout,
                &options.params,
                reads_ceiling,
            )),
        }
    }

    fn signals(&self, index: &Index, emitted: Layout) -> Result<stream::Signals> {
        let given = self.options.channels.map(|channels| channels as u64);
        ensure!(
            given.is_none_or(|channels| (1..=64).contains(&channels)),
            "the channels must be from 1 to 64"
        );
        let channels = float_output::channels(index, &self.output, emitted).or(given);
        Ok(stream::Signals {
            batch: float_output::batch(index, &self.output, emitted),
            channels: channels.with_context(|| {
                Remedy::NameChannels.cures(format!("the limiter's state has a fixed shape, and output {:?} leaves its channels open", self.output.name()))
            })?,
        })
    }

    /// Keeps a node of the old tail, with one input changed.
    fn keep(&mut self, node: &Node, position: usize, input: &str) -> String {
        let mut node = node.clone();
        node.input[position] = input.into();
        let output = node.output_at(0).to_owned();
        self.patch.nodes.push(node);
        output
    }

    /// Brings any layout to `[batch, time, channels]`, and declares the output so.
    fn interleave(&mut self, audio: &str, layout: Layout, data_type: DataType) -> String {
        let old = self.output.dims().unwrap_or_default();
        let dim = |axis: usize| old.get(axis).cloned().unwrap_or(Dim::UNNAMED);
        let channels = layout.channels(|axis| dim(axis).fixed());
        let batch = if layout.has_batch() {
            dim(0)
        } else {
            Dim::Fixed(1)
        };
        let dims = [
            batch,
            dim(layout.time_axis),
            channels.map_or(Dim::UNNAMED, Dim::Fixed),
        ];
        self.output.value_type = ValueInfo::tensor("", data_type, Some(&dims)).value_type;

        let order: Vec<i64> = layout
            .has_batch()
            .then_some(0)
            .into_iter()
            .chain([layout.time_axis as i64])
            .chain(layout.channel_axes())
            .collect();
        let ordered = self.patch.transpose(audio, &order);
        match layout.rank {
            1 => self.patch.op_ints("Unsqueeze", &ordered, &[&[0, 2]]),
            2 => self.patch.op_ints("Unsqueeze", &ordered, &[&[0]]),
            3 => ordered,
            _ => self.patch.op_ints("Reshape", &ordered, &[&[0, 0, -1]]),
        }
    }
}

/// Limited float32 audio as it is emitted, with its type.
pub(super) fn quantised(patch: &mut Patch, audio: &str, form: OutputForm) -> (String, DataType) {
    if form.format == SampleFormat::F32 {
        return (audio.into(), DataType::F32);
    }
    let steps = scale(patch, audio, form);
    let bounded = bound(patch, &steps, form);
    let rounded = round(patch, &bounded, form);
    (patch.cast(&rounded, DataType::I32), DataType::I32)
}

fn scale(patch: &mut Patch, audio: &str, form: OutputForm) -> String {
    let full_scale = patch.scalar("full_scale", form.format.full_scale());
    patch.op("Mul", &[audio, &full_scale])
}

fn bound(patch: &mut Patch, steps: &str, form: OutputForm) -> String {
    let full_scale = form.format.full_scale();
    let (low, high) = (
        patch.scalar("pcm_min", -full_scale),
        patch.scalar("pcm_max", full_scale),
    );
    patch.op("Clip", &[steps, &low, &high])
}

fn round(patch: &mut Patch, steps: &str, form: OutputForm) -> String {
    match form.rounding {
        Rounding::Nearest => patch.op("Round", &[steps]),
        _ => steps.into(),
    }
}
