//! What is kept on disk between runs: recipes, manifests and the output folder.

mod codec_keys;
mod earlier;
pub mod folder;
pub mod index;
pub mod kernel_list;
pub mod manifest;
mod migration;
mod names;
mod outputs;
mod reading;
pub mod recipe;
mod spec;

pub use codec_keys::{Codec, CodecKeys, Context, MOST_LATENTS};
pub use names::{
    FAILED_INPUTS, FAILURES, Form, INDEX, Kind, LOCK, Member, Names, REPORT, TIMING_CACHE,
    USUAL_FOLDER,
};
pub use outputs::{FileKind, Output, Outputs};
pub use reading::Reading;
pub use spec::{CodecSpec, Overrides};
