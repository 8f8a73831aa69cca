mod attention;
mod buildable;
mod clamps;
mod extract;
mod float_outputs;
mod graft;
mod layouts;
mod lowerings;
mod masks;
mod noise;
mod old_opsets;
mod phases;
mod precision;
mod rewrites;
mod stand_ins;
mod tuning;
mod unfolded;

use crate::audio::distance::Distance;
use crate::backend::Tensors;
use crate::backend::profile::Profile;
use crate::inspect::kernels::Costs;
use crate::onnx::Model;
use crate::passes::graft::Options;
use crate::passes::tuning::Tuning;
use crate::testing::{kernels, open};

fn tuned(model: &Model, tuning: Tuning) -> Model {
    let mut model = model.clone();
    super::tuning::apply(&mut model, tuning, 4096).unwrap();
    model
}

#[track_caller]
fn assert_alike(source: &Model, rewritten: &Model, inputs: &[Tensors], bound_db: f64) {
    let models = [source, rewritten].map(open);
    for inputs in inputs {
        let [wanted, found] = models
            .each_ref()
            .map(|it| it.run(inputs).unwrap().remove(0));
        assert_eq!(wanted.shape(), found.shape());
        let (wanted, found) = (wanted.to_f64(), found.to_f64());
        let error = Distance::between(&wanted, &found).error_to_signal_db();
        assert!(wanted == found || error < bound_db, "{error} dB");
    }
}

/// The kernels for one signal `x` of a length, and the scratch of a profile that ends there.
fn kernels_at(model: &Model, channels: i64, length: u64) -> (Costs, u64) {
    let shapes = |length| format!("x:1x{channels}x{length}");
    let [min, opt, max] = [8, length, length].map(|length| shapes(length).parse().unwrap());
    kernels(model, &[Profile { min, opt, max }], &shapes(length))
}

fn grafted(model: &Model, options: Options) -> Model {
    let mut model = model.clone();
    super::graft::apply(&mut model, &options).unwrap();
    model
}

fn noclip() -> Options {
    Options {
        noclip: true,
        ..Options::default()
    }
}
