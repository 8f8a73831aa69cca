//! A recipe of the user's own, for a vocoder with a float output.

use crate::graphs::{FLOAT, name_output, tensor_type};
use crate::support::*;

const RECIPE: &str = "
format = 1
name = 'mine'
sample_rate = 22050
precision = 'fp32'

[decoder]
files.fp32 = ['vocoder.onnx']
time_axis = 2
inputs = ['../fixtures/same-l/expected.npz']
profiles = [{ min = 'latent:1x256x1', opt = 'latent:1x256x5', max = 'latent:1x256x9' }]
";
const WRONG_CONTRACT: &str = "
[decoder.contract]
inputs.latent.shape = [1, 256, 'L']
outputs.wave.shape = [1, '4000*L', 2]
";
/// How many nodes SAME-L has after its float audio.
const TAIL_NODES: usize = 10;

fn run_recipe(folder: &Folder, recipe: &str) -> Ran {
    folder.ok(&format!("transform {SAME_L} lowered.onnx --lower"));
    folder.edit("lowered.onnx", "mine/vocoder.onnx", |graph| {
        graph.node.truncate(graph.node.len() - TAIL_NODES);
        name_output(graph, "wave");
        tensor_type(&mut graph.output[0]).elem_type = Some(FLOAT);
    });
    folder.write("mine/r.toml", recipe);
    folder.run("--recipe mine/r.toml --sm 89 --out out")
}

#[test]
fn a_float_vocoder_goes_through_the_whole_pipeline() {
    let folder = Folder::new();
    run_recipe(&folder, RECIPE).exits(0, &["PASS  codec.exact-host", "PASS  tail.exact-host"]);
    let plan = "out/sm_89/mine/dec_fp32_chunkable_limiter.trt";
    assert!(folder.path(plan).is_file());
}

#[test]
fn verify_repeats_the_run_on_the_recipes_inputs() {
    let folder = Folder::new();
    run_recipe(&folder, RECIPE).exits(0, &[]);
    folder
        .run("verify out --baseline out/report.json")
        .exits(0, &["0 regressions"]);
}

#[test]
fn a_bad_recipe_is_refused() {
    let too_short = RECIPE.replace("x5'", "x2'").replace("x9'", "x3'");
    let refusals = [
        ("becomes a folder", RECIPE.replace("'mine'", "'../mine'")),
        ("no profile takes", too_short),
        (
            "expected 20000 on axis 1",
            format!("{RECIPE}{WRONG_CONTRACT}"),
        ),
    ];
    each(refusals, |(reason, recipe)| {
        run_recipe(&Folder::new(), &recipe).exits(2, &[reason]);
    });
}
