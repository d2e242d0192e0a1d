//! Writing an attempt's timeline and CLI calls as they happen, so that a kill loses nothing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use serde_json::json;

use super::live_output::LiveOutput;
use super::printed::{self, CALLS_FILE, MOST_PER_STREAM};
use super::user_files::{ATTACHMENTS, UserFiles};
use super::{Header, TIMELINE_FILE, append_event, check_written, read_header};
use crate::model::timeline::{Event, Timeline, Verb, What};
use crate::util::clock::Clock;
use crate::util::deadline::brief;
use crate::util::process::OutputFiles;
use crate::util::text::{file_name, shorten};
use crate::util::threads::lock;
use crate::{Error, Output, Result};

/// Past this size, the log of calls keeps their command lines and drops their output.
const MOST_CALL_OUTPUT: u64 = 8 << 20;

/// Records one attempt's events and CLI calls. Without a folder, it keeps them in memory only.
pub struct Recorder {
    pub(crate) span: tracing::Span,
    folder: Option<PathBuf>,
    /// That of the test's process, even if another one adds to its timeline.
    clock: Clock,
    state: Mutex<Recording>,
    attachments: Mutex<Option<UserFiles>>,
}

#[derive(Default)]
struct Recording {
    events: Vec<Event>,
    next_call: u64,
    running: HashMap<u64, Running>,
    timeline: Option<File>,
    calls: Option<File>,
}

struct Running {
    sandbox: Option<String>,
    verb: Verb,
    since: Instant,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            span: tracing::Span::none(),
            folder: None,
            clock: Clock::own(),
            state: Mutex::default(),
            attachments: Mutex::default(),
        }
    }
}

impl Recorder {
    pub(crate) fn start(header: &Header, attempt: &str, artifacts: Option<&Path>) -> Result<Self> {
        let span = tracing::info_span!("test", name = header.test);
        let Some(artifacts) = artifacts else { return Ok(Self { span, ..Self::default() }) };
        let folder = artifacts.join("tests").join(format!("{}-{attempt}", file_name(&header.test)));
        let opened = fs::create_dir_all(&folder).and_then(|()| Self::open(&folder, &json!(header).to_string()));
        let failed =
            |cause| Error::setting("SANDBOX_E2E_ARTIFACTS", format!("cannot write to {}: {cause}", folder.display()));
        Ok(Self { span, ..opened.map_err(failed)? })
    }

    /// Continues the files of a dead process, after an empty line in case its last line is incomplete.
    pub fn resume(folder: &Path) -> Self {
        let clock = read_header(folder).and_then(|header| header.clock).unwrap_or_else(Clock::own);
        Self { clock, ..check_written(Self::open(folder, "")).unwrap_or_default() }
    }

    fn open(folder: &Path, first_line: &str) -> io::Result<Self> {
        let append = |name| File::options().create(true).append(true).open(folder.join(name));
        let (mut timeline, calls) = (append(TIMELINE_FILE)?, append(CALLS_FILE)?);
        // The file's length is more than any call number in it, so numbers that start there are new.
        let next_call = timeline.metadata()?.len();
        timeline.write_all(format!("{first_line}\n").as_bytes())?;
        let state = Recording { next_call, timeline: Some(timeline), calls: Some(calls), ..Recording::default() };
        Ok(Self { folder: Some(folder.into()), state: Mutex::new(state), ..Self::default() })
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.clock.now()
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub fn timeline(&self) -> Timeline {
        lock(&self.state).events.iter().cloned().collect()
    }

    /// The events of one sandbox.
    pub(crate) fn history(&self, sandbox: &str) -> Timeline {
        lock(&self.state).events.iter().filter(|event| event.sandbox.as_deref() == Some(sandbox)).cloned().collect()
    }

    pub fn note(&self, sandbox: Option<&str>, what: What) {
        self.add(Event::new(self.now(), sandbox, what));
    }

    pub(crate) fn add(&self, event: Event) {
        let mut state = lock(&self.state);
        state.timeline.iter().for_each(|file| append_event(file, event.clone()));
        state.events.push(event);
    }

    /// Adds a file of the test's own to the evidence, if there is a folder for that.
    pub fn attach(&self, name: &Path, bytes: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let mut attachments = lock(&self.attachments);
        attachments.get_or_insert_with(|| UserFiles::new(folder.join(ATTACHMENTS))).save(name, bytes, bytes.len());
    }

    /// The file for what a call prints to `files` until it has returned.
    pub(super) fn follow(&self, call: u64, files: OutputFiles) -> Option<LiveOutput> {
        Some(LiveOutput::new(self.folder()?.join(printed::unfinished_file(call)), files))
    }

    /// Notes the start of a CLI call, and returns its number.
    pub fn called(&self, words: &[String], line: &str, replica: Option<usize>) -> u64 {
        self.called_from(words, line, replica, None)
    }

    /// Like [`called`](Self::called), with the line of the test that made the call.
    pub(super) fn called_from(
        &self,
        words: &[String],
        line: &str,
        replica: Option<usize>,
        source: Option<&Location>,
    ) -> u64 {
        let (verb, sandbox) = subject(words);
        let mut state = lock(&self.state);
        state.next_call += 1;
        let call = state.next_call;
        state.running.insert(call, Running { sandbox: sandbox.map(String::from), verb, since: Instant::now() });
        if let Some(file) = &mut state.calls {
            let now = humantime::format_rfc3339_millis(self.now());
            check_written(writeln!(file, "{now} #{call} $ {}", shorten(line, MOST_PER_STREAM)));
        }
        drop(state);
        let what = What::Called { call, verb, command: line.into() };
        let source = source.map(|source| format!("{}:{}", source.file(), source.line()));
        self.add(Event { replica, source, ..Event::new(self.now(), sandbox, what) });
        call
    }

    pub(crate) fn returned(&self, call: u64, output: Option<&Output>) {
        let Some(Running { sandbox, verb, since }) = lock(&self.state).running.remove(&call) else { return };
        let returned = What::Returned { call, verb, status: output.and_then(Output::status) };
        let now = humantime::format_rfc3339_millis(self.now());
        let mut entry = format!("{now} #{call} {returned} after {}\n", brief(since.elapsed()));
        self.note(sandbox.as_deref(), returned);

        let Some(mut file) = lock(&self.state).calls.as_ref().and_then(|file| file.try_clone().ok()) else { return };
        if file.metadata().is_ok_and(|metadata| metadata.len() > MOST_CALL_OUTPUT) {
            entry.push_str("  [output left out: this log has reached its limit]\n");
        } else if let Some(output) = output {
            entry.push_str(&printed::with_margins(output));
        }
        check_written(file.write_all(entry.as_bytes()));
    }
}

/// What the CLI's arguments ask for, and of which sandbox.
fn subject(words: &[String]) -> (Verb, Option<&str>) {
    let [noun, verb, rest @ ..] = words else { return (Verb::Other, None) };
    if noun != "sandbox" {
        return (Verb::Other, None);
    }
    let flags: Vec<_> = rest.iter().map(String::as_str).take_while(|word| *word != "--").collect();
    let named = flags.windows(2).find(|pair| matches!(pair[0], "--name" | "-n")).map(|pair| pair[1]);
    let first = flags.first().copied().filter(|word| !word.starts_with('-'));
    (serde_json::from_value(json!(verb)).unwrap_or(Verb::Other), named.or(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_the_cli_wrapped_is_masked_whole() {
        crate::util::redact::remember_secret("wrapped-after-hyphen", None);
        let folder = tempfile::tempdir().unwrap();
        let recorder = Recorder::resume(folder.path());
        let refusal = Output::new(Some(1), "", "Error:   × bad value wrapped-after-\n  │ hyphen\n");
        recorder.returned(recorder.called(&[], "openshell", None), Some(&refusal));
        let log = fs::read_to_string(folder.path().join(CALLS_FILE)).unwrap();
        assert!(log.ends_with("  err| Error: bad value [redacted]\n"), "{log}");
    }

    #[test]
    fn a_call_is_filed_under_its_sandbox() {
        for (line, expected) in [
            ("sandbox create --detach --name db -- sleep 9", (Verb::Create, Some("db"))),
            ("sandbox stop db", (Verb::Stop, Some("db"))),
            ("sandbox upload db a b", (Verb::Other, Some("db"))),
            ("sandbox exec -- head -n 3", (Verb::Exec, None)),
            ("sandbox list -o json", (Verb::Other, None)),
            ("workspace delete db", (Verb::Other, None)),
        ] {
            assert_eq!(subject(&line.split(' ').map(String::from).collect::<Vec<_>>()), expected, "{line}");
        }
    }
}
