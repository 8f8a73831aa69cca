//! The form in which options are defined.

// The headings of the help.
pub const OWN: &str = "Options";
pub const MODELS: &str = "Models";
pub const CHOICE: &str = "Which of the folder's decoders";
pub const LIMITER: &str = "Limiter";
pub const BUILDER: &str = "Builder";
pub const EXECUTION: &str = "Execution";
pub const SIGNALS: &str = "Signals";
pub const AUDIO: &str = "Audio";
pub const KERNELS: &str = "Kernels";
pub const REPORT: &str = "Report";
pub const OUTPUT: &str = "Output";
/// These may also stand before a command.
pub const GENERAL: &str = "General";

/// Defines options under their headings. An entry reads:
///
/// ```text
/// /// The help, which is also the method's documentation.
/// "--max-batch N" (parsed()) for [Pipeline, Decode.pipeline; Graft]
/// fn max_batch(signals: u64) { it.overrides.max_batch = Some(signals) }
/// ```
///
/// - Each job in the brackets gets the method. Those before the semicolon also get the flag, which
///   is a keyword in Python.
/// - In the parentheses is one of `readers`, which makes the method's argument from text.
/// - The block is the effect. `it` is the job, or the field that follows its name, and `?` refuses
///   the value.
macro_rules! options {
    ($it:ident: $($heading:ident { $(
        $(#[doc = $help:literal])+
        $usage:literal $reader:tt for $jobs:tt fn $method:ident $parameter:tt $effect:block
    )* })*) => {
        $($(options! { @methods $jobs {
            [$($help)+] $method $parameter $it $effect (options!(@name $heading $usage $method))
        } })*)*

        /// Adds this file's flags to `list`, which is a `Vec<Flag<_>>` of any job.
        #[cfg(feature = "cli")]
        pub(crate) fn add_flags(list: &mut dyn std::any::Any) {
            use $crate::api::options::{flag::Flag, readers::*};
            $($(options! { @flags $jobs
                list $reader $method (options!(@name $heading $usage $method)) (concat!($($help),+))
            })*)*
        }
    };
    (@name $heading:ident $usage:literal $method:ident) => {
        $crate::given::Name {
            heading: $crate::api::options::define::$heading,
            usage: $usage,
            method: stringify!($method),
        }
    };
    (@flags [$($job:ident $(.$field:ident)*),* $(; $($others:tt)*)?]
        $list:ident $reader:tt $method:ident $name:tt $help:tt
    ) => {
        $(if let Some(list) = $list.downcast_mut::<Vec<Flag<$crate::$job>>>() {
            list.push($reader.flag($name, $help, <$crate::$job>::$method));
        })*
    };
    (@methods [$($job:ident $(.$field:ident)*),* $(; $($others:tt)*)?] $entry:tt) => {
        $(options! { @if_built $job impl $crate::$job { options!(@method [$($field)*] $entry); } })*
        $(options! { @methods [$($others)*] $entry })?
    };
    (@if_built Listen $code:item) => { #[cfg(feature = "listen")] $code };
    (@if_built Weights $code:item) => { #[cfg(feature = "weights")] $code };
    (@if_built $job:ident $code:item) => { $code };
    // A switch that is off asks for nothing, so it is never refused.
    (@method $fields:tt { $help:tt $method:ident($on:ident: bool) $($rest:tt)* }) => {
        options!(@write $fields $help $method($on: bool) $on $($rest)*);
    };
    (@method $fields:tt { $help:tt $method:ident $parameter:tt $($rest:tt)* }) => {
        options!(@write $fields $help $method $parameter true $($rest)*);
    };
    (@write [$($field:ident)*] [$($help:literal)+] $method:ident($value:ident: $type:ty)
        $is_given:tt $it:ident $effect:block $name:tt
    ) => {
        $(#[doc = $help])+
        #[must_use]
        pub fn $method(self, $value: $type) -> Self {
            $crate::given::Job::changed(self, $name, $is_given, |job| {
                let $it = &mut (*job)$(.$field)*;
                $effect
                Ok(())
            })
        }
    };
}

/// Makes a job of a type that has a field `given`. Its command starts from the default, or from
/// what follows the comma.
macro_rules! job {
    ($job:ty $(, $of_command:expr)?) => {
        impl $crate::given::Job for $job {
            fn given(&mut self) -> &mut $crate::given::Given {
                &mut self.given
            }

            $(#[cfg(feature = "cli")]
            fn of_command() -> Self {
                $of_command
            })?
        }
    };
}

pub(crate) use {job, options};
