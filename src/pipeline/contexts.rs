//! Settles a recipe's contexts, from what its graphs show and what the user has asked for.

use crate::artifacts::{Codec, CodecKeys, Context, Kind, Reading};
use crate::refusal::Refusal;
use crate::time::Reach;
use anyhow::{Result, bail, ensure};

/// `asked` is the caller's context for the decoder. A recipe's asks for approximate windows too, if
/// the graph has no bound.
pub fn settle(
    keys: &mut CodecKeys,
    kind: Kind,
    reading: &Reading,
    asked: Option<[usize; 2]>,
) -> Result<()> {
    let (half, found) = (kind.prefix(), reading.context);
    if let Some([past, future]) = asked {
        let problem = match (found, keys.windowed) {
            (None, _) => "the decoder has state",
            (_, Some(false)) => "codec.windowed is false",
            _ => "",
        };
        ensure!(
            problem.is_empty(),
            Refusal(format!("a context would have no effect: {problem}"))
        );
        let period = reading.period;
        keys.decoder_context = Some(Context::Bounded(Reach {
            past,
            future,
            period,
        }));
        (keys.approximate, keys.decoder_overlap) = (Some(true), None);
    }
    if kind == Kind::Dec {
        let is_approximate = match (keys.decoder_context.and_then(Context::reach), found) {
            (Some(own), Some(Context::Bounded(found))) => {
                keys.approximate == Some(true) && !own.covers(found)
            }
            (own, found) => own.is_some() && found.is_some(),
        };
        keys.approximate = (is_approximate && keys.windowed != Some(false)).then_some(true);
    }
    let (stated, mut codec) = (Codec::from(*keys), Codec::from(*keys));
    codec.bear_out(kind, reading);
    codec.check()?;
    match (found, &reading.why_unbounded) {
        (_, Some(why)) if keys.windowed == Some(true) && codec.context(kind) == found => {
            bail!("codec.windowed is true, but {why}; leave that key out")
        }
        (_, Some(why)) => log::info!(
            "found: the {half}oder's output may depend on input at any distance, since {why}"
        ),
        (Some(context), None) => log::info!("found: the {half}oder's output depends on {context}"),
        (None, None) => {}
    }
    if let Some(own) = stated
        .context(kind)
        .filter(|&own| codec.context(kind) != Some(own))
    {
        log::warn!(
            "codec.{half}oder_context is too small at {own}, so what the graph shows is used"
        );
    }
    (keys.decoder_context, keys.decoder_overlap) = (codec.decoder_context, codec.decoder_overlap);
    (keys.encoder_context, keys.encoder_overlap) = (codec.encoder_context, codec.encoder_overlap);
    Ok(())
}
