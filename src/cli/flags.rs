//! A job's options, as clap shows and parses them.

use crate::api::options::by_name::{filled, flags};
use crate::api::options::define::{GENERAL, OWN};
use crate::api::options::flag::{Flag, Values};
use crate::given::Job;
use clap::builder::{PossibleValue, PossibleValuesParser, ValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, ValueHint};
use std::ffi::OsString;

/// A command flattens this into its arguments.
pub struct Flags<J>(pub Box<J>);

fn id<J>(flag: &Flag<J>) -> &'static str {
    flag.name.flag().trim_start_matches('-')
}

fn argument<J>(flag: Flag<J>) -> Arg {
    let (name, syntax) = (flag.name, &flag.syntax);
    let argument = Arg::new(id(&flag))
        .long(id(&flag))
        .short(syntax.short)
        .aliases(syntax.aliases)
        .help(flag.help.trim().trim_end_matches('.'))
        .help_heading(Some(name.heading).filter(|&heading| heading != OWN))
        .global(name.heading == GENERAL)
        .required(syntax.is_required);
    let Some((_, value_name)) = name.usage.split_once(' ') else {
        return argument.action(ArgAction::SetTrue);
    };
    let choices = syntax.choices.iter().map(|&(choice, help)| match help {
        "" => PossibleValue::new(choice),
        _ => PossibleValue::new(choice).help(help),
    });
    let argument = argument
        .value_name(value_name)
        .allow_hyphen_values(syntax.may_be_negative)
        .value_delimiter((syntax.values == Values::Listed).then_some(','))
        .action(match syntax.values {
            Values::One => ArgAction::Set,
            _ => ArgAction::Append,
        });
    let argument = match syntax.if_bare {
        Some(value) => argument.num_args(0..=1).default_missing_value(value),
        None => argument,
    };
    match syntax.choices.is_empty() {
        true if syntax.is_path => argument
            .value_parser(ValueParser::os_string())
            .value_hint(ValueHint::AnyPath),
        true => argument,
        false => argument.value_parser(PossibleValuesParser::new(choices)),
    }
}

impl<J: Job> Args for Flags<J> {
    fn augment_args(command: Command) -> Command {
        let command = command.next_help_heading(None);
        command.args(flags::<J>().into_iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<J: Job> FromArgMatches for Flags<J> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let is_given =
            |it: &Flag<J>| matches.value_source(id(it)) == Some(ValueSource::CommandLine);
        let mut given = Vec::from_iter(flags().into_iter().filter(is_given));
        // Of two that undo each other, the later one holds.
        given.sort_by_key(|flag| matches.index_of(id(flag)));
        let options = given.iter().map(|flag| {
            let words = matches.get_raw(id(flag));
            let words = words.filter(|_| flag.syntax.values != Values::None);
            (flag, words.into_iter().flatten().map(Into::into).collect())
        });
        match filled(options) {
            Ok(job) => Ok(Self(Box::new(job))),
            Err(error) => Err(Error::raw(ErrorKind::InvalidValue, format!("{error}\n"))),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// `--ceiling -1 dBTP`, typed without quotes, reaches the program as three words.
pub fn with_units_joined(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    for word in words {
        let is_unit = ["db", "dbfs", "dbtp"]
            .iter()
            .any(|unit| word.eq_ignore_ascii_case(unit));
        let ceiling = match &joined[..] {
            [.., flag, value] if flag == "--ceiling" => value.to_str(),
            [.., last] => last
                .to_str()
                .and_then(|last| last.strip_prefix("--ceiling=")),
            [] => None,
        };
        let lacks_unit = ceiling.is_some_and(|value| !value.ends_with(char::is_alphabetic));
        match joined.last_mut() {
            Some(last) if is_unit && lacks_unit => last.push(word),
            _ => joined.push(word),
        }
    }
    joined
}
