//! Twin engines share a fault of their builder, so only another runtime can show it.

use crate::audio::distance::Distance;
use crate::backend::Tensor;
use crate::report::{Check, Part, Test};
use crate::verify::evidence::behaviour::{OnCpu, agreement};

/// What an engine of 16 or 8 bits is always allowed, since it may add in those too.
const NARROW_FLOOR_DB: f64 = -25.0;
/// What a float32 engine is always allowed: one step of TF32, 2⁻¹⁰. A GPU's quick forms of tanh and
/// the like keep about as many bits.
const FLOAT32_FLOOR_DB: f64 = -60.2;
/// Two roundings of one graph are 3 dB further from each other than from float32. This is twice
/// that.
const MARGIN_DB: f64 = 6.0;
/// Unrelated outputs differ by 3 dB and silence by 0 dB, and neither may pass.
const NEVER_ALLOWED_DB: f64 = -6.0;
/// A near tie flips a code, and with it those of the later codebooks. Unrelated codes hardly ever
/// agree.
const USUAL_AGREEMENT: f64 = 0.75;
const LEAST_AGREEMENT: f64 = 0.25;

/// The engine has no say in its own bound, which comes from what rounding does to the graph.
pub fn check(part: Part, profile: Option<usize>, graph: &OnCpu, found: &Tensor) -> Check {
    let (wanted, other) = (&graph.output, &graph.otherwise_rounded);
    let floor_db = if graph.is_narrow {
        NARROW_FLOOR_DB
    } else {
        FLOAT32_FLOOR_DB
    };
    let (is_float, is_comparable) = (
        found.data_type().is_float(),
        wanted.shape() == found.shape(),
    );
    let [wanted, found, other] = [wanted, found, other].map(Tensor::to_f64);
    let check = if is_float {
        let error_db =
            |wanted: &[f64], found: &[f64]| Distance::between(wanted, found).error_to_signal_db();
        let allowed = floor_db
            .max(error_db(&other, &wanted) + MARGIN_DB)
            .min(NEVER_ALLOWED_DB);
        let measured = if is_comparable {
            error_db(&wanted, &found)
        } else {
            f64::NAN
        };
        Test::MatchesGraph
            .of(part, profile)
            .within(measured, allowed)
    } else {
        let flipped = 1.0 - agreement(&other, &wanted);
        let least = (1.0 - 2.0 * flipped).clamp(LEAST_AGREEMENT, USUAL_AGREEMENT);
        Test::CodesMatchGraph
            .of(part, profile)
            .within(agreement(&wanted, &found), least)
    };
    check.on_failure(|| "the engine's output is not its graph's on the CPU; the command `compare`, with `--tap '*'`, finds where they part".into())
}
