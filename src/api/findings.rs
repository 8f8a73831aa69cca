//! Results whose every figure is in their JSON.

/// Exports a result of an inner layer, without its fields.
macro_rules! findings {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        pub struct $name(pub(crate) $inner);

        impl $name {
            /// Everything, as its command prints it with `--json`.
            pub fn to_json(&self) -> String {
                serde_json::to_string_pretty(&self.0).unwrap_or_default()
            }
        }
    };
}

pub(super) use findings;
