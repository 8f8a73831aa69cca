//! An option as the command line and Python give it: by name, with its values as text.

use crate::given::Name;
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Values {
    None,
    #[default]
    One,
    Several,
    /// Several, which commas may also part.
    Listed,
}

/// How an option is written, beyond its name.
#[derive(Default)]
pub struct Syntax {
    pub values: Values,
    /// Each with its help. Empty where any value may do.
    pub choices: Vec<(&'static str, &'static str)>,
    pub short: Option<char>,
    /// As other tools call it.
    pub aliases: &'static [&'static str],
    pub is_path: bool,
    pub may_be_negative: bool,
    pub is_required: bool,
    /// Its value where it is given with none.
    pub if_bare: Option<&'static str>,
    /// An environment variable that turns it on.
    pub variable: Option<&'static str>,
}

type Read<T> = Box<dyn Fn(&[OsString]) -> Result<Vec<T>>>;
type Set<J> = Box<dyn Fn(J, &[OsString]) -> Result<J>>;

pub struct Flag<J> {
    pub name: Name,
    pub help: &'static str,
    pub syntax: Syntax,
    pub set: Set<J>,
}

/// Makes the arguments of a method from text. The method is called once with each.
pub struct Reader<T> {
    syntax: Syntax,
    read: Read<T>,
}

impl<T: 'static> Reader<T> {
    pub fn new(read: impl Fn(&OsStr) -> Result<T> + 'static) -> Self {
        let one = move |word: &OsString| read(word).with_context(|| format!("{word:?}"));
        Self {
            syntax: Syntax::default(),
            read: Box::new(move |words| words.iter().map(&one).collect()),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Syntax)) -> Self {
        change(&mut self.syntax);
        self
    }

    pub fn several(self) -> Self {
        self.with(|it| it.values = Values::Several)
    }

    pub fn listed(self) -> Self {
        self.with(|it| it.values = Values::Listed)
    }

    pub fn signed(self) -> Self {
        self.with(|it| it.may_be_negative = true)
    }

    pub fn or(self, aliases: &'static [&'static str]) -> Self {
        self.with(|it| it.aliases = aliases)
    }

    /// For a method that takes the whole list at once.
    pub fn together(self) -> Reader<Vec<T>> {
        let Self { syntax, read } = self.listed();
        let read = Box::new(move |words: &[OsString]| Ok(vec![read(words)?]));
        Reader { syntax, read }
    }

    pub fn flag<J: 'static>(
        self,
        name: Name,
        help: &'static str,
        method: fn(J, T) -> J,
    ) -> Flag<J> {
        let Self { syntax, read } = self;
        Flag {
            name,
            help,
            syntax,
            set: Box::new(move |job, words| Ok(read(words)?.into_iter().fold(job, method))),
        }
    }
}
