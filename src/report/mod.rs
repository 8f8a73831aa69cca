//! What a run found, and its JSON, JUnit and HTML forms.

mod baseline;
mod check;
mod claim;
mod data;
mod destinations;
mod failure;
pub mod html;
pub mod junit;
mod plot;
mod table;
#[cfg(test)]
mod tests;

pub use check::{Check, Excerpt, Mismatch, Sample, Status};

pub use claim::Finding;
pub use data::{
    CaseSummary, Comparison, FileRecord, PrecisionError, QuantiserError, Quantisers, Report, Role,
    Run, Study, StudyLevel, Trace,
};
pub use destinations::Destinations;
pub use table::{Bearing, Bound, Claim, Id, Part, Test};
