//! The checks that only engines get, against a back end that runs graphs as if they had profiles.

use super::{assert_passes, with_status};
use crate::artifacts::{Codec, Kind, Member};
use crate::backend::host::Compute;
use crate::backend::native::Native;
use crate::backend::runner::Interface;
use crate::backend::tensorrt::{BuildOptions, Targets};
use crate::backend::{Backend, Cpu, Loaded, Runnable, Sizing, Tensor};
use crate::cancel::Cancel;
use crate::passes::graft;
use crate::pipeline::demo;
use crate::report::{Run, Status};
use crate::testing::*;
use crate::verify::{Material, Selection, Subject, Verifier};
use anyhow::Result;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Changes what an engine emits in a profile.
type Fault = fn(usize, &mut Tensor);

struct Double {
    cpu: Cpu,
    fault: Fault,
    /// The options and the number of profiles of each engine that it was asked for.
    opened: RefCell<Vec<(BuildOptions, usize)>>,
}

struct Engine {
    graph: Opened,
    interface: Interface,
    fault: Fault,
}

impl Backend for Double {
    fn name(&self) -> String {
        "a test double".into()
    }

    fn versions(&self) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    fn check_runs(&self, _: &Targets) -> Result<()> {
        Ok(())
    }

    fn load(&self, model: &Runnable, sizing: Sizing) -> Result<Arc<dyn Loaded>> {
        let graph = model.graph.as_ref().unwrap().load()?.graph;
        let profiles = if model.profiles.is_empty() {
            sizing.profiles(&graph)?
        } else {
            model.profiles.clone()
        };
        self.opened
            .borrow_mut()
            .push((model.options.clone(), profiles.len()));
        let graph = self.cpu.load(model, sizing)?;
        Ok(Arc::new(Engine {
            interface: Interface {
                profiles,
                ..graph.interface().clone()
            },
            graph: Opened(graph),
            fault: self.fault,
        }))
    }

    fn graph_backend(&self) -> Option<&dyn Backend> {
        Some(&self.cpu)
    }

    fn take_notes(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Compute for Engine {
    fn interface(&self) -> &Interface {
        &self.interface
    }

    fn compute(
        &self,
        profile: usize,
        inputs: &[Cow<Tensor>],
        _: &Cancel,
    ) -> Result<(Vec<Tensor>, Duration)> {
        let names = self.interface.inputs.iter().map(|input| input.name.clone());
        let inputs = names.zip(inputs.iter().map(|value| Tensor::clone(value)));
        let mut outputs = self.graph.run(&inputs.collect())?;
        (self.fault)(profile, &mut outputs[0]);
        Ok((outputs, Duration::ZERO))
    }
}

fn options() -> BuildOptions {
    BuildOptions {
        optimization_level: Some(1),
        tf32: false,
        ..BuildOptions::default()
    }
}

fn verified(fault: Fault, profile: Option<usize>) -> (Run, Vec<(BuildOptions, usize)>) {
    let codec = Codec {
        samples_per_latent: 256,
        ..Codec::default()
    };
    let runnable = |model| Runnable {
        options: options(),
        ..Runnable::of_model(model)
    };
    let [limited, noclip] = [false, true].map(|noclip| {
        let mut model = demo::model(Kind::Dec, &codec).unwrap();
        graft::apply(
            &mut model,
            &graft::Options {
                noclip,
                ..Default::default()
            },
        )
        .unwrap();
        runnable(model)
    });
    let encoder = runnable(demo::model(Kind::Enc, &codec).unwrap());
    let models = Member::BUILT.into_iter().zip([limited, noclip, encoder]);
    let subject = Subject::new(
        "demo".into(),
        &spec_of(codec, &Default::default()),
        models.collect(),
    );
    let material = Material::load(
        &Selection {
            profile,
            ..Selection::default()
        },
        &subject.spec,
    )
    .unwrap();
    let (backend, excerpts) = (
        Double {
            cpu: cpu(),
            fault,
            opened: RefCell::default(),
        },
        tempfile::tempdir().unwrap(),
    );
    let run = Verifier {
        backend: &backend,
        native: &Native::default(),
        excerpts: excerpts.path(),
    }
    .run(&subject, &material);
    (run.unwrap(), backend.opened.take())
}

fn spoil_pcm_in_profile_1(profile: usize, output: &mut Tensor) {
    if let (1, Tensor::I32(pcm)) = (profile, output) {
        pcm[[0, 0, 0]] += 3;
    }
}

#[test]
fn every_profile_is_checked_on_both_routes() {
    let (run, _) = verified(|_, _| {}, None);
    assert!(
        run.passed() && run.engines_executed,
        "{:?}",
        with_status(&run, Status::Fail)
    );
    for check in [
        "codec.exact-host",
        "tail.exact-host",
        "noclip.matches-graph",
        "encoder.matches-graph",
        "limited.repeatable",
    ] {
        assert!(
            [0, 1].iter().all(|profile| with_status(&run, Status::Pass)
                .contains(&&*format!("{check}.profile-{profile}"))),
            "{check}"
        );
    }
}

#[test]
fn a_fault_in_the_wide_profile_alone_fails_that_profile_alone() {
    let (run, _) = verified(spoil_pcm_in_profile_1, None);
    let failed = with_status(&run, Status::Fail);
    assert!(
        failed.contains(&"codec.exact-reference.profile-1")
            && failed.contains(&"tail.exact-reference.profile-1")
    );
    assert!(
        failed.iter().all(|id| id.ends_with(".profile-1")),
        "{failed:?}"
    );
}

#[test]
fn a_fault_that_both_twins_share_shows_against_the_graph() {
    let (run, _) = verified(|_, output| *output = output.clone().reversed(), None);
    assert!(with_status(&run, Status::Fail).contains(&"noclip.matches-graph.profile-0"));
}

#[test]
fn the_profile_option_keeps_every_engine_out_of_the_other_profile() {
    let (run, opened) = verified(|profile, _| assert_eq!(profile, 0), Some(0));
    assert_passes(&run);
    assert!(
        run.checks
            .iter()
            .all(|check| !check.id.ends_with(".profile-1"))
    );
    assert_eq!(
        opened.iter().filter(|(_, profiles)| *profiles == 1).count(),
        3,
        "the tail and its two forms"
    );
}

#[test]
fn tails_and_probes_are_built_with_the_options_of_what_is_shipped() {
    let (_, opened) = verified(spoil_pcm_in_profile_1, None);
    // The encoder, each twin, the tail, its two forms and the probe, once each.
    assert!(
        opened.len() == 7 && opened.iter().all(|(used, _)| *used == options()),
        "{opened:?}"
    );
}
