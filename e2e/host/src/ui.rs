//! Everything that the binary prints. Results go to stdout, and the rest to stderr.
//!
//! A failed write is ignored: after SIGHUP the terminal is gone, and teardown must still finish.

use std::fmt::Display;
use std::io::{self, stderr, stdout};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use console::{StyledObject, style};
use indicatif::ProgressBar;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::redact::redact;

use crate::interrupt::Interrupted;

pub fn result(text: impl Display) {
    let _ = write_all(stdout().lock(), format!("{text}\n").as_bytes());
}

pub fn say(text: impl Display) {
    let _ = write_all(stderr().lock(), redact(&format!("{text}\n")).as_bytes());
}

/// Waits for a slow reader, even if another program has left the `stream` non-blocking, as Node does.
pub fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&stream, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub fn warn(text: impl Display) {
    say(format_args!("{} {text}", style("warning:").for_stderr().yellow().bold()));
}

pub fn error(error: &anyhow::Error) {
    say(format_args!("{} {}", bad("error:"), describe(error)));
}

/// `error` with its causes, and without secrets.
pub fn describe(error: &anyhow::Error) -> String {
    redact(&format!("{error:#}"))
}

/// Styled only on a terminal, and never under `NO_COLOR`.
pub fn good<T>(text: T) -> StyledObject<T> {
    style(text).for_stderr().green().bold()
}

pub fn bad<T>(text: T) -> StyledObject<T> {
    style(text).for_stderr().red().bold()
}

/// Runs one step. `what` is a phrase such as "install the chart", and an error gets the prefix
/// "could not install the chart". A terminal shows a spinner meanwhile; a log gets one line.
pub fn step<T>(what: &str, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let (began, spinner) = (Instant::now(), ProgressBar::new_spinner().with_message(what.to_owned()));
    if spinner.is_hidden() {
        say(format_args!("sandbox-e2e: {what}"));
    }
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = job();
    spinner.finish_and_clear();
    if result.is_ok() && !spinner.is_hidden() {
        say(format_args!("{} {what} ({})", good("✓"), brief(began.elapsed())));
    }
    match result {
        Err(error) if error.is::<Interrupted>() => Err(error),
        result => result.with_context(|| format!("could not {what}")),
    }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// `1 sandbox`, `2 sandboxes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('x') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `text`, with every line but the first moved right.
pub fn indent(text: &str) -> String {
    text.trim_end().replace('\n', "\n  ")
}
