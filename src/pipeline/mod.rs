//! The main job: recipe, sources, graphs, engines, checks.

mod adapted;
mod auto;
mod contexts;
pub mod demo;
mod engines;
mod fallback;
mod graphs;
mod hub;
mod kept_recipe;
mod probe_cache;
mod probing;
mod products;
mod request;
mod run;
mod single;
mod sources;
mod spare;
pub mod steps;
#[cfg(test)]
mod tests;

pub use engines::Builder;
pub use request::{Codecs, Pipeline};
pub use single::build_file;
pub use sources::Pin;
pub use spare::SPARE_FOLDER;
