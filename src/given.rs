//! Which options a job was given, so that it can refuse those that would have no effect.

use anyhow::{Result, bail, ensure};

/// The options of one piece of work, such as a build or a decode.
pub trait Job: Default + 'static {
    fn given(&mut self) -> &mut Given;

    /// What its command does with no option.
    #[cfg(feature = "cli")]
    fn of_command() -> Self {
        Self::default()
    }

    /// A builder's method cannot fail, so a wrong value is kept for when the job runs.
    fn changed(
        mut self,
        name: Name,
        is_given: bool,
        effect: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Self {
        let outcome = effect(&mut self);
        self.given().note(name, is_given, outcome);
        self
    }
}

/// What an option is called.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    /// What it stands under in the help.
    pub heading: &'static str,
    /// Such as `--sample-rate HZ`.
    pub usage: &'static str,
    pub method: &'static str,
}

impl Name {
    pub fn flag(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }
}

/// Its methods take options by their flags, or all of those under a heading by that heading.
#[derive(Clone, Debug, Default)]
pub struct Given {
    names: Vec<Name>,
    wrong_value: Option<String>,
    /// The flags that advice may name. A Rust program has none, and reads the `Remedy` instead.
    pub offered: Vec<&'static str>,
}

impl Given {
    fn note(&mut self, name: Name, is_given: bool, outcome: Result<()>) {
        self.names.retain(|other| other.method != name.method);
        self.names.extend(is_given.then_some(name));
        if let Err(cause) = outcome {
            let message = format!("invalid value for {}: {cause:#}", name.flag());
            self.wrong_value.get_or_insert(message);
        }
    }

    fn first_of(&self, options: &[&str]) -> Option<&'static str> {
        let is_meant = |it: &&Name| options.contains(&it.flag()) || options.contains(&it.heading);
        self.names.iter().find(is_meant).map(Name::flag)
    }

    pub fn has(&self, options: &[&str]) -> bool {
        self.first_of(options).is_some()
    }

    pub fn without(&self, flags: &[&str]) -> Self {
        let mut rest = self.clone();
        rest.names.retain(|name| !flags.contains(&name.flag()));
        rest
    }

    pub fn check_values(&self) -> Result<()> {
        match &self.wrong_value {
            Some(message) => bail!("{message}"),
            None => Ok(()),
        }
    }

    pub fn refuse(&self, options: &[&str], reason: &str) -> Result<()> {
        match self.first_of(options) {
            Some(flag) => bail!("{flag} would have no effect: {reason}"),
            None => Ok(()),
        }
    }

    pub fn refuse_beside(&self, flag: &str, options: &[&str]) -> Result<()> {
        match self.first_of(options).filter(|_| self.has(&[flag])) {
            Some(other) => bail!("{other} cannot be used with {flag}"),
            None => Ok(()),
        }
    }

    /// Each of `options` needs one of `needed`.
    pub fn require(&self, options: &[&str], needed: &[&str]) -> Result<()> {
        if let Some(flag) = self.first_of(options) {
            ensure!(self.has(needed), "{flag} needs {}", needed.join(" or "));
        }
        Ok(())
    }
}
