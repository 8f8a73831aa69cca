//! A job's options as keywords, which are its flags with `_` for `-`.

use crate::api::options::advice::flags_in;
use crate::api::options::by_name::{filled, flags};
use crate::given::Job;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ffi::OsString;

#[derive(FromPyObject)]
pub enum Value {
    Switch(bool),
    Words(Vec<OsString>),
}

pub type Keywords = Vec<(String, Value)>;

pub fn job_of<J: Job>(keywords: Keywords) -> PyResult<J> {
    let (flags, mut options) = (flags::<J>(), Vec::new());
    let named = |name: &str| flags.iter().find(|it| &it.name.flag()[2..] == name);
    for (keyword, value) in keywords {
        let name = keyword.trim_end_matches('_').replace('_', "-");
        match (named(&name), value) {
            // A job that lacks this one never downloads.
            (None, Value::Switch(_)) if name == "offline" => {}
            (None, _) => {
                let message = format!("unexpected keyword argument {keyword:?}");
                return Err(PyTypeError::new_err(message));
            }
            (Some(flag), Value::Switch(true)) => options.push((flag, Vec::new())),
            (Some(_), Value::Switch(false)) => {
                options.extend(named(&format!("no-{name}")).map(|opposite| (opposite, Vec::new())));
            }
            (Some(flag), Value::Words(words)) => {
                options.extend((!words.is_empty()).then_some((flag, words)));
            }
        }
    }
    filled(options).map_err(|error| PyValueError::new_err(respelt(&error.to_string())))
}

/// `--sample-rate` becomes `sample_rate=`, except in a command that the text quotes.
pub fn respelt(text: &str) -> String {
    let respell = |(at, part): (usize, &str)| {
        let mut flags = Vec::from_iter(flags_in(part).filter(|_| at % 2 == 0));
        flags.sort_by_key(|flag| std::cmp::Reverse(flag.len()));
        flags.into_iter().fold(part.to_owned(), |text, flag| {
            text.replace(flag, &(flag[2..].replace('-', "_") + "="))
        })
    };
    Vec::from_iter(text.split('`').enumerate().map(respell)).join("`")
}
