//! Reading a ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, test_kill_process};
use serde_json::Value;

use super::{FORMAT, Line};
use crate::clients::gateway::Gateway;
use crate::model::claim::{Claim, State};
use crate::model::names::RunId;
use crate::model::share::Share;
use crate::{Error, Result};

/// What one test process recorded.
#[derive(Debug)]
pub struct LedgerContents {
    /// Where it was read from.
    pub path: PathBuf,
    /// The run of the process.
    pub run: RunId,
    /// Whether the process or its watchdog was alive just before the ledger was read.
    pub locked: bool,
    /// The latest state of each claim, oldest first.
    pub claims: Vec<Claim>,
    pub(crate) gateway: Option<Gateway>,
    /// Set if this is the ledger of a shared sandbox.
    pub(crate) share: Option<Share>,
    /// By attempt id.
    pub attempts: BTreeMap<String, AttemptRecord>,
    pub(crate) process: Option<Pid>,
    /// Whether the test process had died, leaving the ledger to its watchdog.
    pub(crate) is_orphaned: bool,
    /// The latest run that tried to remove what this one left.
    pub(crate) retried_by: Option<RunId>,
}

/// What the ledger says about one attempt.
#[derive(Debug, Default)]
pub struct AttemptRecord {
    pub(crate) test: String,
    pub(crate) program: String,
    pub(crate) fixture: bool,
    /// Set if the attempt is the gateway proxy's.
    pub(crate) process: Option<u32>,
    pub evidence: Option<PathBuf>,
    /// By namespace, the UIDs of the Sandboxes that were there when the attempt began.
    pub(crate) baselines: BTreeMap<String, HashSet<String>>,
    /// The ledgers of the shared sandboxes that it uses.
    pub(crate) uses: HashSet<PathBuf>,
    pub(crate) ended: bool,
    pub(crate) leak: Option<String>,
    /// The UIDs of the unclaimed Sandboxes that its audit found.
    pub(crate) saw: HashSet<String>,
}

impl LedgerContents {
    /// Reads the ledger at `path`, unless it has just been moved. Torn lines are skipped.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        match File::open(path) {
            Ok(file) => Self::from_file(path, &file, file.try_lock_shared().is_err()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io(format!("read the ledger {}", path.display()))(error)),
        }
    }

    pub(super) fn from_file(path: &Path, file: &File, locked: bool) -> Result<Option<Self>> {
        let failed = || Error::io(format!("read the ledger {}", path.display()));
        let bytes = read_whole(file).map_err(failed())?;
        let mut lines = bytes.split(|byte| *byte == b'\n');

        let first: Value = lines.next().and_then(|line| serde_json::from_slice(line).ok()).unwrap_or_default();
        if let Some(format) = first["format"].as_u64().filter(|format| *format > u64::from(FORMAT)) {
            let cause = format!("it has format {format}, from a later sandbox-harness; upgrade this one");
            return Err(failed()(std::io::Error::other(cause)));
        }
        let Ok(Line::Opened { run, pid, .. }) = serde_json::from_value(first) else { return Ok(None) };

        let mut attempts = BTreeMap::<String, AttemptRecord>::new();
        let (mut gateway, mut retried_by, mut share) = (None, None, None);
        let (mut claims, mut positions) = (Vec::new(), HashMap::new());
        let mut replace = |claim: Claim| match *positions.entry(claim.token.clone()).or_insert(claims.len()) {
            position if position < claims.len() => claims[position] = claim,
            _ => claims.push(claim),
        };
        for entry in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Line::Opened { .. } => {}
                Line::Gateway(used) => gateway = Some(used),
                Line::Undo(undo) => replace(undo.into()),
                Line::Began { attempt, test, program, fixture, evidence } => {
                    drop(attempts.insert(
                        attempt,
                        AttemptRecord { test, program, fixture, evidence, ..AttemptRecord::default() },
                    ))
                }
                Line::Baseline { attempt, namespace, uids } => {
                    attempts.entry(attempt).or_default().baselines.insert(namespace, uids.into_iter().collect());
                }
                Line::Process { attempt, pid } => attempts.entry(attempt).or_default().process = Some(pid),
                Line::Claim(claim) => replace(claim),
                Line::Share(latest) => share = Some(latest),
                Line::Uses { attempt, ledger } => drop(attempts.entry(attempt).or_default().uses.insert(ledger)),
                Line::Ended { attempt } => attempts.entry(attempt).or_default().ended = true,
                Line::Leaked { attempt, why } => attempts.entry(attempt).or_default().leak = Some(why),
                Line::Retried { by } => retried_by = Some(by),
                Line::Saw { attempt, uids } => attempts.entry(attempt).or_default().saw.extend(uids),
            }
        }
        let process = pid.try_into().ok().and_then(Pid::from_raw);
        let is_orphaned = process.is_none_or(|pid| test_kill_process(pid).is_err());

        Ok(Some(Self {
            path: path.into(),
            run,
            locked,
            claims,
            gateway,
            share,
            attempts,
            process,
            is_orphaned,
            retried_by,
        }))
    }

    /// Whether anything in it still has to be removed.
    pub fn has_open_entries(&self) -> bool {
        self.claims.iter().any(Claim::is_open)
    }

    /// A leak that one of its tests or its watchdog has reported.
    pub(crate) fn first_leak(&self) -> Option<String> {
        let states = self.claims.iter().map(|claim| &claim.state);
        let stuck = states.filter_map(|state| if let State::Stuck { why } = state { Some(why) } else { None });
        self.attempts.values().flat_map(|attempt| &attempt.leak).chain(stuck).next().cloned()
    }

    /// Its claims to sandboxes.
    pub fn sandboxes(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|claim| claim.kind.is_sandbox())
    }

    /// Whether anything in it is still there, on purpose or not. A deferred command that was kept is never run.
    pub(crate) fn owns_anything(&self) -> bool {
        self.claims.iter().any(|claim| claim.is_open() || claim.noun().is_some() && !claim.is_gone())
    }

    /// Whether every test has ended and left nothing, not even something that it kept.
    pub(crate) fn is_settled(&self) -> bool {
        !self.owns_anything() && self.attempts.values().all(|attempt| attempt.ended)
    }
}

/// Reads by position, because the handle's cursor may be shared with another process.
pub(super) fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ledger::{Ledger, LedgerFolder};

    const STORED: &str = include_str!("../../../tests/formats/ledger-1.jsonl");

    fn stored(text: &str) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        file
    }

    #[test]
    fn format_1_opens_whole() {
        for line in STORED.lines().filter(|line| !line.contains(r#""entry":"undo""#)) {
            let entry: Line = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::json!(entry), serde_json::from_str::<Value>(line).unwrap());
        }
        let contents = LedgerContents::read(stored(STORED).path()).unwrap().unwrap();
        let others = Vec::from_iter(contents.claims[3..].iter().map(|claim| (claim.by_hand(), claim.is_open())));
        let expected = [
            ("openshell workspace delete team", true),
            ("openshell --workspace team provider delete p", false),
            ("openshell --workspace team provider profile delete mine --global", true),
            ("openshell settings delete --key k", true),
        ];
        assert_eq!(others, expected.map(|(line, is_open)| (line.to_owned(), is_open)));
        let open: Vec<_> = contents.sandboxes().map(|claim| (claim.name.as_str(), claim.is_open())).collect();
        assert_eq!(open, [("e2e-4k2p9x-7fq1a0zz", false), ("db", false), ("held", true)]);
        assert!(contents.attempts["a1"].ended && contents.attempts["a1"].saw.contains("u9"));
    }

    #[test]
    fn a_ledger_torn_at_any_byte_opens_and_takes_more() {
        let root = tempfile::tempdir().unwrap();
        let folder = LedgerFolder::new(&root.path().join("state"), None).unwrap();
        let header = STORED.find('\n').unwrap();
        for length in header..STORED.len() {
            let file = stored(&STORED[..length]);
            let claim =
                Claim { state: State::Kept, ..Claim::new("later", "default", crate::model::claim::Proof::Vouched) };
            Ledger::resume(&folder, file.path()).unwrap().append(&Line::Claim(claim.clone())).unwrap();
            assert!(LedgerContents::read(file.path()).unwrap().unwrap().claims.contains(&claim), "torn at {length}");
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = LedgerContents::read(stored(r#"{"entry":"opened","format":3}"#).path()).unwrap_err().to_string();
        assert!(error.ends_with("it has format 3, from a later sandbox-harness; upgrade this one"), "{error}");
    }
}
