//! Listening checks: audio in, WAVs and a listening page out.

mod excerpt;
mod page;
mod run;
mod tracks;

pub use run::{Clips, MEMBERS, PAGE};
pub use tracks::Rendered;
