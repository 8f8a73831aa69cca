//! The completed recipe, in the output folder for the user to keep or edit.

use crate::artifacts::Context;
use crate::artifacts::recipe::Recipe;
use crate::files;
use anyhow::Result;
use std::path::Path;

/// How the first line starts. Releases that measured their contexts wrote the second.
const OPENINGS: [&str; 2] = ["# What engine-build read", "# What engine-build found"];

fn heading(opening: &str, body: &str) -> String {
    let digest = &files::sha256_hex(body)[..12];
    format!("{opening} ({digest}). Once you edit this file, no run replaces it.\n")
}

fn is_untouched(text: &str) -> bool {
    let body = text.split_once('\n').map_or("", |(_, body)| body);
    OPENINGS
        .iter()
        .any(|opening| heading(opening, body) + body == text)
}

/// A context that a run wrote is found anew, so that it never passes for a request of the user's.
pub fn load(file: &Path) -> Result<Recipe> {
    let (mut recipe, text) = (Recipe::load(file)?, files::read_text(file)?);
    let keys = &mut recipe.codec;
    if is_untouched(&text) || text.starts_with(OPENINGS[1]) {
        let is_bounded = |context: &mut Context| context.reach().is_some();
        if keys.approximate.is_none() && keys.decoder_context.take_if(is_bounded).is_some() {
            keys.decoder_overlap = None;
        }
        if keys.encoder_context.take_if(is_bounded).is_some() {
            keys.encoder_overlap = None;
        }
    }
    Ok(recipe)
}

/// `models` is the folder that the recipe's files are named from.
pub fn write(recipe: &Recipe, models: &Path, out: &Path) -> Result<()> {
    let (file, mut kept) = (out.join(format!("{}.toml", recipe.name)), recipe.clone());
    if file.symlink_metadata().is_ok()
        && !files::read_text(&file).is_ok_and(|text| is_untouched(&text))
    {
        log::info!("keeping {} as it is", file.display());
        return Ok(());
    }
    kept.decoder.inputs.clear();
    for path in recipe.input_files()? {
        kept.decoder.inputs.push(files::relative(&path, out)?);
    }
    let parts = [&mut kept.decoder].into_iter().chain(&mut kept.encoder);
    let names = parts.flat_map(|part| part.files.values_mut().flatten());
    for name in names.filter(|_| recipe.source.repository.is_none()) {
        if let Ok(path) = files::relative(&models.join(&name), out) {
            *name = path.display().to_string();
        }
    }
    let body = toml::to_string(&kept)?;
    files::write(&file, heading(OPENINGS[0], &body) + &body)?;
    log::info!("wrote {}", file.display());
    Ok(())
}
