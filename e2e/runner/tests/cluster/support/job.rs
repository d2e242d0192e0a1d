//! A child process, and what it printed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use regex_lite::Regex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sandbox_harness_core::store::run_folder::read_timeline;
use wait_timeout::ChildExt;

use super::{PATIENCE, until};

pub struct Job {
    pub(super) command: Command,
    /// Holds its output, its artifacts, and the files by which it meets its driver.
    pub(super) folder: PathBuf,
}

impl Job {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn faults(self, faults: &str) -> Self {
        self.env("SANDBOX_SIM_FAULTS", faults)
    }

    pub fn delete_timeout(self, timeout: &str) -> Self {
        self.env("SANDBOX_E2E_DELETE_TIMEOUT", timeout)
    }

    /// Appends `--` and the command line of `inner`.
    pub fn running(self, inner: &Job) -> Self {
        self.args(["--"]).followed_by(inner)
    }

    pub fn followed_by(self, inner: &Job) -> Self {
        self.args([inner.command.get_program()]).args(inner.command.get_args())
    }

    pub fn with_evidence(self) -> Self {
        let artifacts = self.folder.join("artifacts");
        self.env("SANDBOX_E2E_ARTIFACTS", artifacts)
    }

    pub fn spawn(mut self) -> Running {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(self.folder.join(name)).unwrap());
        let command = self.command.env("SUBJECT_DIR", &self.folder).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        Running { child: command.process_group(0).spawn().unwrap(), folder: self.folder }
    }

    pub fn run(self) -> Done {
        self.spawn().wait()
    }
}

pub struct Running {
    child: Child,
    pub folder: PathBuf,
}

impl Running {
    /// What the subject announced at `point`, or `None` if it ended first.
    pub fn may_reach(&mut self, point: &str) -> Option<String> {
        until(point, || {
            let ended = self.child.try_wait().unwrap().is_some();
            fs::read_to_string(self.folder.join(point)).ok().map(Some).or(ended.then_some(None))
        })
    }

    #[track_caller]
    pub fn reaches(&mut self, point: &str) -> String {
        self.may_reach(point).unwrap_or_else(|| panic!("it ended before {point}:\n{}", self.printed().text))
    }

    /// Lets a subject that waits at `ready` go on to its end.
    pub fn resume(self) -> Done {
        self.release();
        self.wait()
    }

    pub fn release(&self) {
        fs::write(self.folder.join("ready.go"), "").unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).unwrap();
    }

    /// Kills it and every process under it, its watchdog first, as the loss of its machine would.
    pub fn vanish(self) {
        let listing = Command::new("ps").args(["-ax", "-o", "pid=,ppid="]).output().unwrap().stdout;
        let numbers: Vec<i32> =
            String::from_utf8(listing).unwrap().split_whitespace().map(|word| word.parse().unwrap()).collect();
        let mut family = vec![self.pid().as_raw_pid()];
        for index in 0.. {
            let Some(&parent) = family.get(index) else { break };
            family.extend(numbers.chunks(2).filter(|pair| pair[1] == parent).map(|pair| pair[0]));
        }
        for signal in [Signal::STOP, Signal::KILL] {
            family.iter().rev().for_each(|pid| _ = kill_process(Pid::from_raw(*pid).unwrap(), signal));
        }
    }

    pub fn ends_within(&mut self, time: Duration) -> bool {
        self.child.wait_timeout(time).unwrap().is_some()
    }

    pub fn wait(mut self) -> Done {
        let status = self.child.wait_timeout(PATIENCE).unwrap();
        let status = status.unwrap_or_else(|| panic!("it did not end:\n{}", self.printed().text));
        Done { status: status.code().unwrap_or(128 + status.signal().unwrap_or_default()), ..self.printed() }
    }

    fn printed(&self) -> Done {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| fs::read_to_string(self.folder.join(name)).unwrap());
        Done { status: -1, text: format!("{stdout}{stderr}"), stdout, stderr, folder: self.folder.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal_group(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}

pub struct Done {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub text: String,
    pub folder: PathBuf,
}

impl Done {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "it printed:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn passes(self) -> Self {
        self.exits(0)
    }

    /// As a libtest binary does.
    #[track_caller]
    pub fn fails(self) -> Self {
        self.exits(101)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.tidy().contains(text), "it did not say {text:?}:\n{}", self.tidy());
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn artifacts(&self) -> PathBuf {
        self.folder.join("artifacts")
    }

    pub fn summary(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.artifacts().join("summary.json")).unwrap()).unwrap()
    }

    /// The folder of its one test, or else of one that had a sandbox.
    pub fn attempt(&self) -> PathBuf {
        let folders = fs::read_dir(self.artifacts().join("tests")).unwrap().map(|entry| entry.unwrap().path());
        folders
            .max_by_key(|folder| read_timeline(folder).map_or(0, |(_, timeline)| timeline.by_sandbox().len()))
            .unwrap()
    }

    pub fn timeline(&self) -> String {
        read_timeline(&self.attempt()).unwrap().1.to_string()
    }

    /// Each error or warning with its indented lines, as a user reads them.
    pub fn complaints(&self) -> String {
        let complaint = Regex::new(
            r"(?m)^(?:Error: |error: |warning: |leak: |sandbox \S+ (?:is|still|appeared) |the deferred |workspace \S+ was |the gateway created ).*(?:\n  .*)*",
        )
        .unwrap();
        complaint.find_iter(&self.tidy()).map(|found| found.as_str()).collect::<Vec<_>>().join("\n")
    }

    /// Its output, without what differs from one run to the next.
    pub fn tidy(&self) -> String {
        let variable = [
            (r"\be2e-[a-z0-9]{6}-[a-z0-9]{8}\b", "NAME"),
            (r"\bworld-\d{12}\b", "NS"),
            (r"\bage [\d.]+m?s", "age AGE"),
            (r"(claim=|sandbox-e2e-|--run |\brun )[a-z0-9]{6}(?:[a-z0-9]{6})?\b", "${1}ID"),
        ];
        variable.iter().fold(self.text.clone(), |text, (pattern, fixed)| {
            Regex::new(pattern).unwrap().replace_all(&text, *fixed).into()
        })
    }
}
