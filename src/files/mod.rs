//! Files that appear whole or not at all, their digests, and scratch space.

mod atomic;
mod digest;
mod leftovers;
mod paths;
mod scratch;
mod spool;
mod text;

pub use atomic::{AtomicFile, write, write_json};
pub use digest::{Stamp, finish_digest, program_identity, sha256_hex};
pub use scratch::ScratchDir;
#[cfg(feature = "cli")]
pub use scratch::remove_unfinished;
pub use spool::Spool;

pub use leftovers::Swept;
pub use paths::{
    create_dir, entries, env_path, folder_of, is_same_file, is_stdout, lock, map, name_of, open,
    refuse_folder, relative, resolved, stays_inside, user_cache, with_suffix,
};
pub use text::{load_json, parse_toml, read_text};
