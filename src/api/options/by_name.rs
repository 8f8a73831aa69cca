//! Fills a job from options that come by name, as those of the command line and of Python do.

use super::flag::{Flag, Values};
use super::shared;
use crate::api::{bench, build, compare, doctor, inspect, limiter, listen, model};
use crate::api::{open, pipeline, transcode, verify, weights};
use crate::given::Job;
use anyhow::{Result, anyhow, bail, ensure};
use std::ffi::OsString;

/// The values of a variable that leave its switch off.
const OFF: [&str; 7] = ["", "0", "n", "no", "f", "false", "off"];

/// In the order of the help.
pub fn flags<J: Job>() -> Vec<Flag<J>> {
    let mut list = Vec::new();
    for add_flags in [
        bench::add_flags,
        build::add_flags,
        compare::add_flags,
        doctor::add_flags,
        inspect::add_flags,
        limiter::add_flags,
        listen::add_flags,
        model::add_flags,
        open::add_flags,
        pipeline::add_flags,
        transcode::add_flags,
        verify::add_flags,
        weights::add_flags,
        shared::add_flags,
        super::istft::add_flags,
    ] {
        add_flags(&mut list);
    }
    list
}

pub fn offered<J: Job>() -> Vec<&'static str> {
    Vec::from_iter(flags::<J>().iter().map(|it| it.name.flag()))
}

/// Each of `options` comes with its values, of which a switch has none.
pub fn filled<'f, J: Job>(
    options: impl IntoIterator<Item = (&'f Flag<J>, Vec<OsString>)>,
) -> Result<J> {
    let mut job = J::of_command();
    for flag in flags::<J>() {
        let value = flag.syntax.variable.and_then(std::env::var_os);
        if value.is_some_and(|value| !OFF.iter().any(|off| value.eq_ignore_ascii_case(off))) {
            job = set(job, &flag, Vec::new())?;
            // A variable is set for every command, so it is not refused where it has no effect.
            *job.given() = job.given().without(&[flag.name.flag()]);
        }
    }
    job.given().offered = offered::<J>();
    for (flag, words) in options {
        job = set(job, flag, words)?;
    }
    job.given().check_values()?;
    Ok(job)
}

fn set<J>(job: J, flag: &Flag<J>, mut words: Vec<OsString>) -> Result<J> {
    let (name, syntax) = (flag.name.flag(), &flag.syntax);
    match (syntax.values, words.len()) {
        (Values::None, 0) => words.push(OsString::new()),
        (Values::None, _) => bail!("{name} is a switch, and takes no value"),
        (_, 0) => words.push(
            syntax
                .if_bare
                .ok_or(anyhow!("{name} needs a value"))?
                .into(),
        ),
        (Values::One, count) => ensure!(count == 1, "{name} takes one value, not {count}"),
        (Values::Several, _) => {}
        (Values::Listed, _) => {
            let all = words.join(",".as_ref());
            words = Vec::from_iter(all.to_string_lossy().split(',').map(OsString::from));
        }
    }
    (flag.set)(job, &words).map_err(|error| {
        let causes = Vec::from_iter(error.chain().skip(1).map(ToString::to_string));
        anyhow!("invalid value {error} for {name}: {}", causes.join(": "))
    })
}
