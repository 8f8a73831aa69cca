//! The terminal: results on standard output, progress and errors on standard error.

pub use crate::columns::table;
use crate::report::Status;
use crate::{files, progress};
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Between two lines of progress, where there is no terminal to redraw.
const PAUSE: Duration = Duration::from_secs(5);

/// Prints a result. A closed pipe is the reader's choice, and changes no exit code.
pub fn print(text: &str) -> Result<()> {
    log::logger().flush();
    match writeln!(anstream::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Prints a result as JSON, or else as the lines that are made of it.
pub fn print_as<T: serde::Serialize>(
    json: bool,
    result: &T,
    lines: impl FnOnce(&T) -> Vec<String>,
) -> Result<()> {
    match json {
        true => print_json(result),
        false => print_lines(&lines(result)),
    }
}

/// Prints lines that may hold names from a file, which must not steer the terminal.
pub fn print_lines(lines: &[String]) -> Result<()> {
    let colours = [(Status::Pass, "32"), (Status::Fail, "1;31")];
    let coloured = |text: String, (status, colour)| {
        text.replace(
            &format!("{status} "),
            &format!("\x1b[{colour}m{status}\x1b[0m "),
        )
    };
    print(
        &colours
            .into_iter()
            .fold(printable(&lines.join("\n")), coloured),
    )
}

/// Refuses data on a standard output that is a terminal, or that is taken.
pub fn check_data_output(out: &Path, prints_json: bool) -> Result<()> {
    if files::is_stdout(out) {
        ensure!(
            !io::stdout().is_terminal(),
            "standard output is a terminal; redirect it, or name a file"
        );
        ensure!(
            !prints_json,
            "--json and the data cannot both go to standard output"
        );
    }
    Ok(())
}

/// Prints lines, but on standard error while standard output carries data.
pub fn print_beside_data(lines: &[String], is_stdout_taken: bool) -> Result<()> {
    if !is_stdout_taken {
        return print_lines(lines);
    }
    log::info!("{}", lines.join("\n"));
    Ok(())
}

fn printable(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() && letter != '\n',
        "\u{FFFD}",
    )
}

pub fn table_under<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    table([head.map(String::from)].into_iter().chain(rows))
}

pub fn or_dash(cell: Option<impl ToString>) -> String {
    cell.map_or("-".into(), |cell| cell.to_string())
}

pub fn size(bytes: Option<u64>) -> String {
    or_dash(bytes.map(|bytes| bytesize::ByteSize(bytes).display().iec()))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Those that have been printed so far, each once.
pub fn warnings() -> Vec<String> {
    locked(&WARNINGS).clone()
}

fn remember_if_a_warning(record: &Record) {
    if record.level() == Level::Warn && record.target() != progress::NOTICE {
        let warning = printable(&record.args().to_string());
        let mut known = locked(&WARNINGS);
        if !known.contains(&warning) {
            known.push(warning);
        }
    }
}

struct Console {
    lines: env_logger::Logger,
    /// The bar that is showing, and when a line was last printed.
    state: Mutex<(Option<ProgressBar>, Instant)>,
}

pub fn start(level: LevelFilter) {
    let mut lines = env_logger::Builder::new();
    lines
        .filter_module(env!("CARGO_CRATE_NAME"), level)
        .format(|out, record| {
            let prefix = match record.level() {
                Level::Error => "error: ",
                Level::Warn if record.target() != progress::NOTICE => "warning: ",
                _ => "",
            };
            let steps = steps_of(record).map_or(String::new(), |[done, total]| {
                format!(": {done} of {total}")
            });
            writeln!(
                out,
                "{prefix}{}{steps}",
                printable(&record.args().to_string())
            )
        });
    if log::set_boxed_logger(Box::new(Console {
        lines: lines.build(),
        state: Mutex::new((None, Instant::now())),
    }))
    .is_ok()
    {
        log::set_max_level(level);
    }
}

fn steps_of(record: &Record) -> Option<[u64; 2]> {
    let [done, total] = ["done", "total"].map(|key| record.key_values().get(key.into())?.to_u64());
    Some([done?, total?])
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("  {bar:24} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

impl Log for Console {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.lines.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        let (bar, last_line) = &mut *locked(&self.state);
        match steps_of(record) {
            _ if !self.enabled(record.metadata()) => {}
            Some([done, total]) if io::stderr().is_terminal() => {
                let bar = bar.get_or_insert_with(new_bar);
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message(printable(&record.args().to_string()));
            }
            Some(_) if last_line.elapsed() < PAUSE => {}
            _ => {
                bar.take().inspect(ProgressBar::finish_and_clear);
                self.lines.log(record);
                remember_if_a_warning(record);
                *last_line = Instant::now();
            }
        }
    }

    fn flush(&self) {
        locked(&self.state)
            .0
            .take()
            .inspect(ProgressBar::finish_and_clear);
    }
}
