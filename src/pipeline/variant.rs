//! One recipe on its way through the pipeline: prepared, saved, built.

use super::Pipeline;
use super::engines::{Builder, Job};
use super::graphs::{Prepared, Saved};
use super::manifest::Manifest;
use super::recipe::{Kind, Recipe};
use crate::executor::Executor;
use crate::files::Stamp;
use crate::limiter::LimiterParams;
use crate::onnx::Model;
use crate::passes::graft;
use crate::passes::precision::Precision;
use crate::report::{FileRecord, Role};
use crate::runtime::codec::Chunking;
use crate::runtime::profile::{Profile, dynamic_inputs};
use crate::runtime::tensorrt::Targets;
use crate::verify::{Material, Pair, Signal, Source, Subject};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

/// What a variant's three products are called, inside the output folder.
pub struct Names<'a> {
    pub variant: &'a str,
    pub precision: Precision,
}

impl Names<'_> {
    fn stem(&self, role: Role, marker: &str) -> String {
        let (prefix, mode) = match role {
            Role::LimitedGraph => ("dec", "_limiter"),
            Role::NoclipGraph => ("dec", "_noclip"),
            _ => ("enc", ""),
        };
        format!("{}/{prefix}_{}{marker}{mode}", self.variant, self.precision)
    }

    pub fn graph(&self, role: Role) -> String {
        format!("onnx/{}.onnx", self.stem(role, ""))
    }

    /// As the Stable Audio 3 runtime names it, under the targets' folder.
    pub fn plan(&self, role: Role, folder: &str) -> String {
        format!("{folder}/{}.trt", self.stem(role, "_chunkable"))
    }

    pub fn roles(kind: Kind) -> &'static [Role] {
        if kind == Kind::Dec { &[Role::LimitedGraph, Role::NoclipGraph] } else { &[Role::EncoderGraph] }
    }
}

/// A graph that the run needs. `G` is the model in memory at first, and then the saved graph.
struct Product<G> {
    role: Role,
    /// Its place in `Variant::parts`.
    part: usize,
    graph: G,
    /// None where the graph only serves the checks.
    profiles: Option<Vec<Profile>>,
    targets: Option<Targets>,
}

pub struct Variant<'r, G = Model> {
    recipe: &'r Recipe,
    names: Names<'r>,
    params: LimiterParams,
    parts: Vec<Prepared<'r>>,
    products: Vec<Product<G>>,
    float32_noclip: Option<Model>,
    exact_noclip: Option<Model>,
}

impl<'r> Variant<'r> {
    pub fn prepare(pipeline: &Pipeline, recipe: &'r Recipe) -> Result<Self> {
        let names = Names { variant: &recipe.name, precision: pipeline.precision.unwrap_or(recipe.precision) };
        let params = LimiterParams::new(pipeline.graft.params.ceiling, recipe.sample_rate)?;
        let options = graft::Options { params, ..pipeline.graft.clone() };
        let mut variant = Self {
            recipe,
            names,
            params,
            parts: Vec::new(),
            products: Vec::new(),
            float32_noclip: None,
            exact_noclip: None,
        };
        for (kind, part) in recipe.parts() {
            let wanted = pipeline.kind.is_none_or(|only| only == kind);
            let encodes_wavs = kind == Kind::Enc && !pipeline.selection.wavs.is_empty();
            if !wanted && !encodes_wavs {
                continue;
            }
            let known = Manifest::known_stamps(&pipeline.out.join(variant.names.graph(Names::roles(kind)[0])));
            let precision = variant.names.precision;
            let tuning =
                pipeline.tuning.or(recipe.tuning).unwrap_or(crate::passes::tuning::Tuning::usual_for(precision));
            let mut prepared = Prepared::new(recipe, (kind, part), (precision, tuning), &pipeline.sources, known)?;
            for &role in Names::roles(kind) {
                let noclip = role == Role::NoclipGraph;
                let graph = if kind == Kind::Dec {
                    prepared.grafted(&prepared.model, &options, noclip)?
                } else {
                    prepared.model.clone()
                };
                if noclip {
                    variant.exact_noclip =
                        prepared.exact.as_ref().map(|model| prepared.grafted(model, &options, true)).transpose()?;
                    variant.float32_noclip = prepared
                        .unconverted
                        .as_ref()
                        .map(|model| prepared.grafted(model, &options, true))
                        .transpose()?;
                } else {
                    prepared.check_contract(&graph)?;
                }
                let profiles = match given_profiles(pipeline, &graph) {
                    given if given.is_empty() => recipe.profiles(kind, part, &graph.graph)?,
                    given => given,
                };
                variant.products.push(Product {
                    role,
                    part: variant.parts.len(),
                    graph,
                    profiles: wanted.then_some(profiles),
                    targets: None,
                });
            }
            prepared.unconverted = None;
            variant.parts.push(prepared);
        }
        ensure!(!variant.products.is_empty(), "the recipe {} has no encoder", recipe.name);
        let is_input = |name: &String| {
            variant.products.iter().any(|product| product.graph.graph.input.iter().any(|input| input.name() == name))
        };
        let stray = pipeline.shapes.iter().flatten().flat_map(|shapes| shapes.0.keys()).find(|name| !is_input(name));
        ensure!(
            stray.is_none(),
            "a shape is given for {:?}, which is no input of {}",
            stray.map_or("", String::as_str),
            recipe.name
        );
        Ok(variant)
    }

    /// The encoder, the noclip decoder and the limited decoder, if there are all three.
    pub fn into_models(self) -> Option<[Model; 3]> {
        self.products.into_iter().rev().map(|product| product.graph).collect::<Vec<_>>().try_into().ok()
    }

    /// Refuses signals that these graphs, or their engines, could not take.
    pub fn check_material(&self, material: &Material, chunking: Chunking) -> Result<()> {
        let product = |role| self.products.iter().find(|product| product.role == role);
        material.check_usable(&self.recipe.codec, chunking, product(Role::EncoderGraph).is_some())?;
        let Some(Product { graph: decoder, profiles: Some(profiles), .. }) = product(Role::NoclipGraph) else {
            return Ok(());
        };
        let width = decoder.graph.fed_inputs().first().and_then(|input| input.dims()?.get(1)?.fixed());
        for Signal { name, source, .. } in &material.signals {
            match (source, width) {
                (Source::Latent(latent), Some(width)) => {
                    let found = latent.width();
                    ensure!(found as u64 == width, "{name:?}: expected a latent of {width} channels, found {found}");
                }
                (Source::Inputs(values), _) => {
                    let takes = |profile: &Profile| profile.admits_all(values);
                    ensure!(
                        profiles.is_empty() || profiles.iter().any(takes),
                        "no profile takes the shapes in {name:?}"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn choose_targets(&mut self, builder: &Builder) -> Result<()> {
        for product in &mut self.products {
            product.targets =
                product.profiles.as_ref().map(|profiles| builder.check(&product.graph, profiles)).transpose()?;
        }
        Ok(())
    }

    pub fn runs_on(&self, sm: u32) -> bool {
        self.products.iter().filter_map(|product| product.targets.as_ref()).all(|targets| targets.0.contains(&sm))
    }

    pub fn save(self, pipeline: &Pipeline) -> Result<Variant<'r, Saved>> {
        let Self { recipe, names, params, mut parts, products, float32_noclip, exact_noclip } = self;
        let save = |Product { role, part, graph, profiles, targets }: Product<Model>| {
            let graph = parts[part].save(graph, &pipeline.out.join(names.graph(role)), pipeline.builder.force)?;
            Ok(Product { role, part, graph, profiles, targets })
        };
        let products = products.into_iter().map(save).collect::<Result<_>>()?;
        Ok(Variant { recipe, names, params, parts, products, float32_noclip, exact_noclip })
    }
}

/// The profiles from the command line, as far as they concern this graph.
fn given_profiles(pipeline: &Pipeline, model: &Model) -> Vec<Profile> {
    let inputs = dynamic_inputs(&model.graph);
    let own = |bounds: &[_; 3]| {
        let [min, opt, max] = bounds.clone().map(|mut shapes: crate::runtime::profile::Shapes| {
            shapes.0.retain(|name, _| inputs.iter().any(|input| input.name() == name));
            shapes
        });
        Some(Profile { min, opt, max }).filter(|profile| *profile != Profile::default())
    };
    pipeline.shapes.iter().filter_map(own).collect()
}

impl Variant<'_, Saved> {
    /// Returns what to verify, and the files for the report.
    pub fn build(self, pipeline: &Pipeline, executor: &Executor) -> Result<(Subject, Vec<FileRecord>)> {
        let mut files = Vec::new();
        let mut record = |role, path: String, stamp: &Stamp| {
            files.push(FileRecord { role, path, sha256: stamp.sha256.clone(), bytes: stamp.bytes })
        };
        let mut to_run: Vec<(Role, PathBuf)> = Vec::new();
        for Product { role, part, graph, profiles, targets } in &self.products {
            let (plan_role, source_role) = match role {
                Role::LimitedGraph => (Role::LimitedPlan, Some(Role::DecoderSource)),
                Role::NoclipGraph => (Role::NoclipPlan, None),
                _ => (Role::EncoderPlan, Some(Role::EncoderSource)),
            };
            if let Some((role, source)) = source_role.zip(graph.manifest.sources.first()) {
                record(role, source.path.clone(), &source.stamp);
            }
            record(*role, self.names.graph(*role), &graph.manifest.file);
            let mut runs = graph.path.clone();
            if let Some((profiles, targets)) = profiles.as_ref().zip(targets.as_ref()) {
                let name = self.names.plan(*role, &targets.folder());
                let (plan, contract) = (&pipeline.out.join(&name), Some(&self.parts[*part].part.contract));
                record(
                    plan_role,
                    name,
                    &pipeline.builder.build(&Job { graph, plan, profiles, targets, contract })?.0.file,
                );
                runs = if executor.gpu.is_some() { plan.clone() } else { runs };
            }
            to_run.push((*role, runs));
        }
        let path = |wanted: Role| to_run.iter().find(|(role, _)| *role == wanted).map(|(_, path)| path.clone());
        let graphs =
            Some([Role::LimitedGraph, Role::NoclipGraph].map(|role| Path::join(&pipeline.out, self.names.graph(role))));
        let decoders = path(Role::LimitedGraph).zip(path(Role::NoclipGraph));
        let subject = Subject {
            name: format!("{} {}", self.recipe.name, self.names.precision),
            decoders: decoders.map(|(limited, noclip)| Pair {
                limited,
                noclip,
                graphs,
                float32: self.float32_noclip,
                exact: self.exact_noclip.map(|model| (model, self.recipe.max_tuning_error_db.unwrap_or(-25.0))),
                contract: self.recipe.decoder.contract.clone(),
            }),
            encoder: path(Role::EncoderGraph),
            encoder_graph: path(Role::EncoderGraph).map(|_| pipeline.out.join(self.names.graph(Role::EncoderGraph))),
            params: self.params,
            rounding: pipeline.graft.rounding,
            codec: self.recipe.codec,
        };
        Ok((subject, files))
    }
}
