//! The evidence of each attempt, in a folder of its own under `SANDBOX_E2E_ARTIFACTS`.

pub(crate) mod live_output;
pub mod printed;
pub mod recorder;
pub mod recording_cli;
pub mod user_files;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::clients::environment::Environment;
use crate::model::names;
use crate::model::timeline::{Event, Timeline, What};
use crate::store::ledger::is_locked;
use crate::util::clock::{self, Clock};
use crate::util::notices;
use crate::util::process::shell_line;
use crate::util::redact::{redact, redact_arguments};
use crate::util::text::{shorten, tail};
use crate::{Error, Result};

const FORMAT: u32 = 1;

/// The most that is stored of one message, such as that of a failed assertion.
pub const MOST_MESSAGE_BYTES: usize = 64 << 10;

const MOST_LOG_BYTES: usize = 256 << 10;
pub(crate) const TIMELINE_FILE: &str = "timeline.jsonl";

static PROCESS_MARK: LazyLock<String> = LazyLock::new(|| names::random(8));

/// The first line of a stored timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    /// The test's name.
    pub test: String,
    /// A command that runs this test again.
    pub rerun: String,
    /// When the attempt began.
    #[serde(with = "humantime_serde")]
    pub began: SystemTime,
    /// The test binary.
    #[serde(default)]
    pub program: String,
    /// Whether nextest ran the test again because it had failed.
    #[serde(default)]
    pub is_retry: bool,
    /// The test runner's name for the test, if one named it.
    #[serde(default)]
    pub listed_as: Option<String>,
    /// Whether the test had a process to itself, as under nextest.
    #[serde(default)]
    pub is_alone: bool,
    /// The id of that process.
    #[serde(default)]
    pub process: u32,
    /// Tells that process from another with the same id, as a thousand rounds of a stress run are bound to have.
    #[serde(default)]
    pub process_mark: String,
    /// The Cargo package of the test binary, if the test runner named it.
    #[serde(default)]
    pub package: Option<String>,
    /// The clock that the timeline is kept by.
    #[serde(default)]
    pub clock: Option<Clock>,
    /// The ledger of the test's process, which is locked while that process or its watchdog lives.
    #[serde(default)]
    pub ledger: Option<PathBuf>,
}

impl Header {
    /// For the test on this thread.
    pub fn of_current_test() -> Self {
        let thread = std::thread::current();
        let named = thread.name().filter(|name| *name != "main" && !name.starts_with("tokio-")).map(String::from);
        match named.or_else(|| Environment::default().text("NEXTEST_TEST_NAME")) {
            Some(test) => Self::of_test(test, &[]),
            None => Self::of_program(Path::new(&program()).file_name().unwrap_or_default().to_string_lossy().into()),
        }
    }

    /// For a test that this binary runs when given `subcommand` and libtest's arguments.
    pub fn of_test(test: String, subcommand: &[&str]) -> Self {
        let rerun = match Environment::default().text("NEXTEST_BINARY_ID") {
            Some(binary) => {
                let filter = format!("binary_id(={binary})");
                shell_line(["cargo", "nextest", "run", "-E", &filter, "--", "--include-ignored", "--exact", &test])
            }
            None => shell_line([&[program().as_str()], subcommand, &["--include-ignored", "--exact", &test]].concat()),
        };
        let is_alone = Environment::default().text("NEXTEST_ATTEMPT").is_some();
        Self { listed_as: Some(test.clone()), is_alone, ..Self::new(test, rerun) }
    }

    /// For a program that is one test as a whole.
    pub fn of_program(test: String) -> Self {
        Self::new(test, shell_line(redact_arguments(std::env::args_os())))
    }

    /// For a test in another `process`, of which only the gateway proxy knows.
    pub(crate) fn of_another_process(test: String, program: String, rerun: String, process: u32) -> Self {
        Self {
            program,
            process,
            process_mark: names::random(8),
            is_retry: false,
            package: None,
            ..Self::new(test, rerun)
        }
    }

    fn new(test: String, rerun: String) -> Self {
        Self {
            format: FORMAT,
            test,
            rerun,
            began: clock::now(),
            program: program(),
            is_retry: Environment::default().text("NEXTEST_ATTEMPT").is_some_and(|number| number != "1"),
            listed_as: None,
            is_alone: false,
            process: std::process::id(),
            process_mark: PROCESS_MARK.clone(),
            package: Environment::default().text("CARGO_PKG_NAME"),
            clock: Some(Clock::own()),
            ledger: None,
        }
    }

    /// The name of the test binary. Its folder and the hash that Cargo adds differ from build to build.
    pub fn binary(&self) -> &str {
        let file = self.program.rsplit('/').next().unwrap_or_default();
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        file.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(file, |(target, _)| target)
    }

    /// The package and the binary, as in `my-crate::network`. A test is identified by this and its name.
    pub fn class(&self) -> String {
        self.package.as_ref().map_or_else(|| self.binary().into(), |package| format!("{package}::{}", self.binary()))
    }

    /// Whether the test's process, or its watchdog, is still alive on this machine.
    pub fn is_alive(&self) -> bool {
        self.ledger.as_deref().is_some_and(is_locked)
    }
}

fn program() -> String {
    // Linux adds this ending once a rebuild has replaced the file.
    std::env::current_exe().unwrap_or_default().to_string_lossy().trim_end_matches(" (deleted)").into()
}

/// Reads the timeline in an attempt's folder, skipping any line that a kill left incomplete.
pub fn read_timeline(folder: &Path) -> Result<(Header, Timeline)> {
    let path = folder.join(TIMELINE_FILE);
    let failed = || Error::io(format!("read {}", path.display()));
    let bytes = std::fs::read(&path).map_err(failed())?;
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let header: Header =
        serde_json::from_slice(lines.next().unwrap_or_default()).map_err(|error| failed()(error.into()))?;
    if header.format > FORMAT {
        return Err(failed()(std::io::Error::other(format!("format {} needs a later sandbox-e2e", header.format))));
    }
    Ok((header, lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()))
}

fn read_header(folder: &Path) -> Option<Header> {
    let first = BufReader::new(File::open(folder.join(TIMELINE_FILE)).ok()?).lines().next()?;
    serde_json::from_str(&first.ok()?).ok()
}

/// Saves the end of a log, without secrets.
pub fn save_log(folder: &Path, name: &str, text: &str) {
    save(folder, name, &tail(&redact(text), MOST_LOG_BYTES));
}

/// Saves one file of evidence, whose text the caller has masked.
pub(crate) fn save(folder: &Path, name: &str, masked: &str) {
    check_written(fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), masked)));
}

/// Adds the exit of its process to the timeline in an attempt's folder.
pub(crate) fn note_exit(folder: &Path, exit: What) {
    let exited = Event::new(clock::now(), None, exit);
    if let Ok(file) = File::options().append(true).open(folder.join(TIMELINE_FILE)) {
        append_event(&file, exited);
    }
}

fn append_event(mut timeline: &File, mut event: Event) {
    event.sandbox = event.sandbox.as_deref().map(redact);
    if let Some(text) = event.what.text_mut() {
        *text = shorten(&redact(text), MOST_MESSAGE_BYTES).into_owned();
    }
    check_written(timeline.write_all(format!("{}\n", serde_json::json!(event)).as_bytes()));
}

/// A full disk must stop neither a test nor a removal, so a failed write only fails the run at its end.
fn check_written<T>(written: io::Result<T>) -> Option<T> {
    written.map_err(|cause| notices::note_loss(format!("evidence could not be written: {cause}"))).ok()
}

/// Deletes everything in an attempt's folder but the timeline and an [excerpt](printed::excerpt) of the output.
pub fn discard_evidence(folder: &Path) {
    if let Some(excerpt) = printed::excerpt(folder) {
        save(folder, printed::EXCERPT_FILE, &serde_json::json!(excerpt).to_string());
    }
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| !path.ends_with(TIMELINE_FILE) && !path.ends_with(printed::EXCERPT_FILE)) {
        let _ = if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    }
}
