//! What each check compares, in one plain sentence. `docs/verify.md` has the same sentences.

/// By the part of a check's name after its route or model.
pub const MEANINGS: [(&str, &str); 26] = [
    (
        "exact-host",
        "The decoder's output is, sample for sample, what the float32 limiter makes of the raw audio.",
    ),
    (
        "exact-reference",
        "The decoder's output is within rounding of the limiter computed in float64.",
    ),
    ("ceiling", "No sample of the output is above the ceiling."),
    (
        "true-peak",
        "An independent meter finds the waveform between the samples at or near the ceiling.",
    ),
    (
        "transparent",
        "Audio that is far from any overshoot comes out untouched.",
    ),
    (
        "engaged",
        "The test signals were loud enough to make the limiter act.",
    ),
    (
        "chunking",
        "Uneven chunks, joined, give what one call gives, after a constant delay.",
    ),
    (
        "state",
        "After each chunk, the limiter's state holds the place in the block and the latest raw audio.",
    ),
    (
        "ceiling-input",
        "A limiter that takes its ceiling at run time is right at other ceilings too.",
    ),
    (
        "profile-bounds",
        "The model runs at the smallest and the usual shapes that its engine is built for.",
    ),
    ("finite", "The model emits no NaN and no infinity."),
    (
        "latents-finite",
        "The latents of your audio hold no NaN and no infinity.",
    ),
    (
        "codes-in-range",
        "Every code that the encoder emits is in the codebook.",
    ),
    (
        "unclipped",
        "The raw audio has not been hard-clipped before it reaches the limiter.",
    ),
    (
        "windows",
        "A long signal comes out nearly the same in overlapping windows as in one call.",
    ),
    (
        "matches-graph",
        "The engine on the GPU computes what its graph computes on the CPU.",
    ),
    (
        "repeatable",
        "A second run on the same input gives the same output.",
    ),
    (
        "long-short-long",
        "A short call in between does not change what a long input gives.",
    ),
    (
        "input-dependent",
        "Two different inputs give two different outputs.",
    ),
    (
        "precision.error",
        "The 16-bit or 8-bit decoder's audio stays close to the float32 decoder's.",
    ),
    (
        "tuning.error",
        "The fast attention's audio stays close to the exact attention's.",
    ),
    (
        "rounding-gain",
        "Rounding to the nearest step has no more error than truncation.",
    ),
    (
        "plans-intact",
        "The folder's plans are those that were built.",
    ),
    (
        "graphs-intact",
        "The folder's graphs are those that the plans were built from.",
    ),
    ("every-case", "Every built-in signal could be run."),
    (
        "every-input",
        "Every input of the decoder could be tried with more than one value.",
    ),
];

pub fn of(check: &str) -> Option<&'static str> {
    let name = check.split('.').nth(1)?;
    let fits = |(key, _): &&(&str, &str)| *key == name || *key == check;
    MEANINGS.iter().find(fits).map(|(_, sentence)| *sentence)
}
