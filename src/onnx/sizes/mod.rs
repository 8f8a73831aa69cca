//! Shape inference. Many exporters declare no inner shape, and compute sizes that never change.

mod emit;
mod extent;
mod inference;
mod labels;
mod shapes;
mod sliding;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use extent::Extent;
pub use labels::Labels;
pub use shapes::{BROADCASTING, ELEMENTWISE, keeps_shape};
pub use table::{Size, Sizes};
