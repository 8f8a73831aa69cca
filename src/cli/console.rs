//! The terminal: results on standard output, progress and errors on standard error.

use crate::progress;
use log::{Level, LevelFilter, Log, Metadata, Record};
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Prints a result. A closed pipe is the reader's choice, and changes no exit code.
pub fn print(text: &str) -> anyhow::Result<()> {
    log::logger().flush();
    match io::stdout().lock().write_all(format!("{}\n", text.trim_end()).as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Prints lines that may hold names from a file, which must not steer the terminal.
pub fn print_lines(lines: &[String]) -> anyhow::Result<()> {
    let mut text = printable(&lines.join("\n"));
    if io::stdout().is_terminal() && crate::files::env_path("NO_COLOR").is_none() {
        text = text.replace("PASS ", "\x1b[32mPASS\x1b[0m ").replace("FAIL ", "\x1b[1;31mFAIL\x1b[0m ");
    }
    print(&text)
}

fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() && letter != '\n' { char::REPLACEMENT_CHARACTER } else { letter })
        .collect()
}

/// Pads each column to its widest cell.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:<0$}", width.min(200))).collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

pub fn mebibytes(bytes: Option<u64>) -> String {
    bytes.map_or("-".into(), |bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)))
}

struct Console {
    is_terminal: bool,
    /// When something was last printed, and whether that was a status line to overwrite.
    last: Mutex<(Instant, bool)>,
}

pub fn start(level: LevelFilter) {
    let console = Console { is_terminal: io::stderr().is_terminal(), last: Mutex::new((Instant::now(), false)) };
    if log::set_logger(Box::leak(Box::new(console))).is_ok() {
        log::set_max_level(level);
    }
}

impl Log for Console {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let is_status = record.target() == progress::STATUS;
        let pause = Duration::from_millis(if self.is_terminal { 100 } else { 5000 });
        if !self.enabled(record.metadata()) || is_status && last.0.elapsed() < pause {
            return;
        }
        let mut text = printable(&record.args().to_string());
        text = match record.level() {
            _ if is_status && self.is_terminal => format!("  {}", text.chars().take(76).collect::<String>()),
            _ if is_status => format!("  {text}\n"),
            Level::Error => format!("error: {text}\n"),
            Level::Warn if record.target() != progress::NOTICE => format!("warning: {text}\n"),
            _ => text + "\n",
        };
        let _ = write!(io::stderr(), "{}{text}", if last.1 { "\r\x1b[K" } else { "" });
        *last = (Instant::now(), is_status && self.is_terminal);
    }

    fn flush(&self) {
        if std::mem::take(&mut self.last.lock().unwrap_or_else(PoisonError::into_inner).1) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
