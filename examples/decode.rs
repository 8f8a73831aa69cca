//! Decodes a latent with a pipeline's output folder, a plan or a grafted graph.
//!
//! usage: cargo run --example decode -- engines/out latent.npy out.wav

use engine_build::{Decoder, Latent};
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, latents, wav] = &arguments[..] else {
        return Err("usage: decode MODEL LATENTS OUT.wav".into());
    };
    let mut decoder = Decoder::open(model)?;
    let audio = decoder.decode(&Latent::load(latents)?[0])?;
    audio.save(wav)?;
    let ran_on = if decoder.runs_engine() { "GPU" } else { "CPU" };
    println!(
        "{} frames at {} Hz, on the {ran_on}",
        audio.frames(),
        audio.sample_rate()
    );
    Ok(())
}
