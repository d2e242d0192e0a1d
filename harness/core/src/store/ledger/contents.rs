//! Reading a ledger.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, test_kill_process};
use serde_json::Value;

use super::{Entry, FORMAT};
use crate::clients::gateway::Gateway;
use crate::model::claim::{Claim, State};
use crate::model::names::RunId;
use crate::model::share::Share;
use crate::model::undo::Undo;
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
    /// The latest state of each claim.
    pub claims: Vec<Claim>,
    /// The latest state of each undo, oldest first.
    pub undos: Vec<Undo>,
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
        let Ok(Entry::Opened { run, pid, .. }) = serde_json::from_value(first) else { return Ok(None) };

        let (mut claims, mut attempts) = (BTreeMap::new(), BTreeMap::<String, AttemptRecord>::new());
        // By token: the number of the undo's first line, and its latest state.
        let (mut undos, mut gateway, mut retried_by) = (BTreeMap::<String, (usize, Undo)>::new(), None, None);
        let mut share = None;
        for (number, entry) in lines.filter_map(|line| serde_json::from_slice(line).ok()).enumerate() {
            match entry {
                Entry::Opened { .. } => {}
                Entry::Gateway(used) => gateway = Some(used),
                Entry::Undo(undo) => {
                    let first = undos.get(&undo.token).map_or(number, |(first, _)| *first);
                    undos.insert(undo.token.clone(), (first, undo));
                }
                Entry::Began { attempt, test, program, fixture, evidence } => {
                    drop(attempts.insert(
                        attempt,
                        AttemptRecord { test, program, fixture, evidence, ..AttemptRecord::default() },
                    ))
                }
                Entry::Baseline { attempt, namespace, uids } => {
                    attempts.entry(attempt).or_default().baselines.insert(namespace, uids.into_iter().collect());
                }
                Entry::Claim(claim) => drop(claims.insert(claim.token.clone(), claim)),
                Entry::Share(latest) => share = Some(latest),
                Entry::Uses { attempt, ledger } => drop(attempts.entry(attempt).or_default().uses.insert(ledger)),
                Entry::Ended { attempt } => attempts.entry(attempt).or_default().ended = true,
                Entry::Leaked { attempt, why } => attempts.entry(attempt).or_default().leak = Some(why),
                Entry::Retried { by } => retried_by = Some(by),
                Entry::Saw { attempt, uids } => attempts.entry(attempt).or_default().saw.extend(uids),
            }
        }
        let process = pid.try_into().ok().and_then(Pid::from_raw);
        let is_orphaned = process.is_none_or(|pid| test_kill_process(pid).is_err());
        let undos = undos.into_values().collect::<BTreeMap<_, _>>().into_values().collect();
        Ok(Some(Self {
            path: path.into(),
            run,
            locked,
            claims: claims.into_values().collect(),
            undos,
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
        self.claims.iter().any(Claim::is_open) || self.undos.iter().any(Undo::is_open)
    }

    /// A leak that one of its tests or its watchdog has reported.
    pub(crate) fn first_leak(&self) -> Option<String> {
        let states = self.claims.iter().map(|claim| &claim.state).chain(self.undos.iter().map(|undo| &undo.state));
        let stuck = states.filter_map(|state| if let State::Stuck { why } = state { Some(why) } else { None });
        self.attempts.values().flat_map(|attempt| &attempt.leak).chain(stuck).next().cloned()
    }

    /// Its claims, and those that its deletes of other things amount to.
    pub(crate) fn all_claims(&self) -> impl Iterator<Item = Claim> {
        self.claims.iter().cloned().chain(self.undos.iter().filter_map(Undo::as_claim))
    }

    /// Whether every test has ended and left nothing, not even something that it kept.
    pub(crate) fn is_settled(&self) -> bool {
        self.all_claims().all(|claim| claim.is_gone())
            && !self.has_open_entries()
            && self.attempts.values().all(|attempt| attempt.ended)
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
        for line in STORED.lines() {
            let entry: Entry = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::json!(entry), serde_json::from_str::<Value>(line).unwrap());
        }
        let contents = LedgerContents::read(stored(STORED).path()).unwrap().unwrap();
        let open: Vec<_> = contents.claims.iter().map(|claim| (claim.name.as_str(), claim.is_open())).collect();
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
            Ledger::resume(&folder, file.path()).unwrap().append(&Entry::Claim(claim.clone())).unwrap();
            assert!(LedgerContents::read(file.path()).unwrap().unwrap().claims.contains(&claim), "torn at {length}");
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = LedgerContents::read(stored(r#"{"entry":"opened","format":2}"#).path()).unwrap_err().to_string();
        assert!(error.ends_with("it has format 2, from a later sandbox-harness; upgrade this one"), "{error}");
    }
}
