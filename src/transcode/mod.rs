//! One file in and one out, in constant memory: latents to audio, audio to latents, audio to
//! limited audio.

pub mod decode;
pub mod encode;
pub mod limit;
