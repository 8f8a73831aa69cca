//! Elu. TensorRT-RTX has the operator, but fails on it after a recurrent layer, as in EnCodec.

use super::site::Site;
use anyhow::Result;

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    site.require_recurrence()?;
    let (input, patch) = (site.computed_input(0)?, &mut *site.patch);
    let (zero, one) = (patch.scalar("zero", 0.0), patch.scalar("one", 1.0));
    let negative = patch.op("Min", &[&input, &zero]);
    let raised = patch.op("Exp", &[&negative]);
    let mut below = patch.op("Sub", &[&raised, &one]);
    if let Some(alpha) = site.node.float("alpha").filter(|&alpha| alpha != 1.0) {
        let alpha = patch.scalar("alpha", alpha);
        below = patch.op("Mul", &[&below, &alpha]);
    }
    let above = patch.op("Relu", &[&input]);
    let result = patch.op("Add", &[&above, &below]);
    Ok(vec![site.typed_like(0, &result)])
}
