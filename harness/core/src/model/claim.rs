//! A claim is a test's record that one thing is its own: a sandbox, a provider, a profile or a workspace. It is
//! written before the thing is created, and only a claimed thing is ever deleted.

use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::item::{Item, Noun};
use crate::model::leak::{Leak, Trouble};
use crate::model::names::{self, RunId};
use crate::model::object::Object;
use crate::model::record::Record;
use crate::util::process::shell_line;

/// Which thing a test owns, and what became of it. It goes into the ledger before the create, and
/// again whenever it changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Identifies the claim: its run's id, then random characters.
    pub token: String,
    /// What kind of thing it is.
    #[serde(default, skip_serializing_if = "Subject::is_sandbox")]
    pub kind: Subject,
    /// The thing's name.
    pub name: String,
    /// The workspace that it is in, or that it is.
    pub workspace: String,
    /// The name of the test.
    pub test: String,
    /// The id of the attempt, which is one run of that test.
    pub attempt: String,
    /// How to recognise the thing until its id is known.
    pub proof: Proof,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// Whether a create may be in flight, so that the thing could still appear.
    pub creating: bool,
    /// The gateway's id for the thing, once that has been seen.
    pub id: Option<String>,
    /// Where a sandbox's resource is, once that has been seen.
    pub resource: Option<Place>,
    /// What became of it.
    pub state: State,
    /// When a thing that is kept may be swept. With `None`, it stays for good.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub expires: Option<SystemTime>,
    /// The files and folders to copy out of a sandbox if its test fails or is killed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collect: Vec<String>,
}

/// What a claim is to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Subject {
    /// Something that the gateway stores under a name.
    Thing(Noun),
    /// Whatever a test's deferred command undoes. Running that command removes it.
    Command(DeferredCommand),
}

impl Default for Subject {
    fn default() -> Self {
        Self::Thing(Noun::Sandbox)
    }
}

impl Subject {
    pub fn is_sandbox(&self) -> bool {
        *self == Self::Thing(Noun::Sandbox)
    }
}

/// A CLI command that a test has stored for its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeferredCommand {
    pub(crate) arguments: Vec<String>,
    /// The working folder of the test.
    pub(crate) folder: Option<PathBuf>,
}

/// What shows that a thing of the claimed name is the claimed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The name is random, so nobody else has it.
    Generated,
    /// The name was chosen, and the sandbox carries the claim's token as a label.
    Labelled,
    /// The test said that the sandbox with this name is its own, through `adopt` or `manage_existing`.
    Vouched,
    /// The gateway proxy has passed its create on. Only the id in the gateway's reply shows which thing came of that.
    Witnessed,
}

/// Where a Sandbox resource is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What became of a claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum State {
    /// Nobody has tried to remove it.
    Open,
    /// Removal failed. The claim is still open.
    Stuck {
        /// The failure, as the test reported it.
        why: String,
    },
    /// It stays on purpose.
    Kept,
    /// It is confirmed gone, or was never created.
    Gone {
        /// When that was confirmed.
        #[serde(with = "humantime_serde")]
        at: SystemTime,
        /// Whether the gateway lost the resource.
        rescued: bool,
    },
}

/// The words that follow "kept", for something that `expires`.
pub fn until(expires: Option<SystemTime>) -> String {
    expires.map(|at| format!(" until {}", humantime::format_rfc3339_seconds(at))).unwrap_or_default()
}

/// The commands that enter the kept `sandbox` and that remove it, each on an indented line of its own.
pub fn commands_for_kept(sandbox: &str) -> String {
    let name = shell_line([sandbox]);
    format!("  enter:    sandbox-e2e shell {name}\n  remove:   sandbox-e2e remove {name}")
}

impl State {
    /// Confirmed gone just now.
    pub(crate) fn gone() -> Self {
        Self::Gone { at: SystemTime::now(), rescued: false }
    }
}

impl Claim {
    /// An open claim to a sandbox, which belongs to no test yet.
    pub fn new(name: &str, workspace: &str, proof: Proof) -> Self {
        Self {
            token: names::random(12),
            kind: Subject::default(),
            name: name.into(),
            workspace: workspace.into(),
            test: "unknown".into(),
            attempt: String::new(),
            proof,
            at: SystemTime::now(),
            creating: false,
            id: None,
            resource: None,
            state: State::Open,
            expires: None,
            collect: Vec::new(),
        }
    }

    /// An open claim to `item`, which carries no label. So only a generated name, or else its id, shows whose it is.
    pub fn to(item: &Item) -> Self {
        let proof = if RunId::of(&item.name).is_some() { Proof::Generated } else { Proof::Vouched };
        Self { kind: Subject::Thing(item.noun), ..Self::new(&item.name, &item.workspace, proof) }
    }

    /// The claim whose removal is to run `command` in `workspace`.
    pub(crate) fn deferring(command: DeferredCommand, workspace: &str) -> Self {
        Self { kind: Subject::Command(command), ..Self::new("", workspace, Proof::Vouched) }
    }

    /// `None` for a deferred command.
    pub fn noun(&self) -> Option<Noun> {
        match self.kind {
            Subject::Thing(noun) => Some(noun),
            Subject::Command(_) => None,
        }
    }

    /// The claimed thing, as far as its name goes. `None` for a deferred command.
    pub fn item(&self) -> Option<Item> {
        self.noun().map(|noun| Item::named(noun, &self.workspace, &self.name))
    }

    /// The command line with which a user can remove the thing.
    pub fn by_hand(&self) -> String {
        match &self.kind {
            Subject::Thing(noun) => Item::named(*noun, &self.workspace, &self.name).command_line("delete"),
            Subject::Command(command) => format!("openshell {}", shell_line(&command.arguments)),
        }
    }

    /// The message for a thing that stays because of `cause`. A sandbox's removal has more to say, in a [`Leak`].
    pub fn failure(&self, cause: impl fmt::Display) -> String {
        let verdict = if self.noun().is_some() { "was not removed" } else { "failed" };
        let cause = cause.to_string().replace('\n', "\n  ");
        format!("{self} {verdict} (test {})\n  {cause}\n  by hand: {}", self.test, self.by_hand())
    }

    /// Whether the gateway proxy has passed its create on, and has no answer that tells what came of that.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.proof == Proof::Witnessed && self.id.is_none()
    }

    /// The message for a thing that may have come of such a create.
    pub(crate) fn doubt(&self) -> String {
        if self.name.is_empty() {
            let (workspace, test) = (&self.workspace, &self.test);
            return format!(
                "a sandbox in workspace {workspace} may be left (test {test})\n  the answer to a create was lost, and \
                 the gateway was to choose the name\n  look for it: sandbox-e2e audit"
            );
        }
        self.failure("the answer to its create was lost, so it may be somebody else's")
    }

    /// Whether the thing still has to be removed.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open | State::Stuck { .. })
    }

    /// Whether the thing is confirmed gone, or was never created.
    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone { .. })
    }

    /// Whether the thing still stays on purpose at the time `now`.
    pub fn is_kept_at(&self, now: SystemTime) -> bool {
        self.state == State::Kept && self.expires.is_none_or(|expires| now < expires)
    }

    /// Whether `record`, which has the claimed name, is the claimed sandbox.
    pub(crate) fn owns(&self, record: &Record) -> bool {
        match (&self.id, self.proof) {
            (Some(id), _) => *id == record.id,
            (None, Proof::Labelled) => record.labels.get(Object::CLAIM_LABEL) == Some(&self.token),
            (None, Proof::Generated) => true,
            (None, Proof::Witnessed) => false,
            // The label shows that another run took the name first.
            (None, Proof::Vouched) => record.claiming_run().is_none_or(|run| Some(run) == RunId::of_token(&self.token)),
        }
    }

    /// Whether `resource` may be the claimed sandbox. That is enough to spare it, but not to delete it.
    pub fn matches(&self, resource: &Object) -> bool {
        match &self.id {
            Some(id) => resource.sandbox_id() == Some(id),
            None => !self.is_gone() && resource.sandbox_name() == self.name && resource.workspace() == self.workspace,
        }
    }

    /// The report that this sandbox, or a part of it, has outlived its test.
    pub(crate) fn leak(&self, trouble: Trouble, reasons: Vec<String>, inspect: String) -> Leak {
        let age = self.at.elapsed().unwrap_or_default();
        Leak { sandbox: self.name.clone(), tests: vec![self.test.clone()], age, reasons, inspect, trouble }
    }

    /// Whether this claim shows that `resource` has an owner, so that it is no stray.
    ///
    /// A chosen name alone shows that only while its create may be in flight, and so only while the
    /// claim's process or run is alive.
    pub fn accounts_for(&self, resource: &Object, owner_is_alive: bool) -> bool {
        let identifies_it = self.id.is_some() || self.proof == Proof::Generated;
        self.matches(resource) && (identifies_it || owner_is_alive && self.state == State::Open)
    }

    /// Records where the sandbox's resource is.
    pub fn place(&mut self, resource: &Object) {
        self.id = self.id.take().or(resource.sandbox_id().map(String::from));
        self.resource = Some(Place {
            namespace: resource.namespace.clone().unwrap_or_default(),
            name: resource.name.clone(),
            uid: resource.uid.clone(),
        });
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item() {
            Some(item) => item.fmt(f),
            None => write!(f, "the deferred command `{}`", self.by_hand()),
        }
    }
}

impl Record {
    /// The run that created this sandbox under a chosen name, as its label tells.
    pub(crate) fn claiming_run(&self) -> Option<RunId> {
        RunId::of_token(self.labels.get(Object::CLAIM_LABEL)?)
    }

    /// The record as a test expects it, with only the labels that it set.
    #[doc(hidden)]
    pub fn without_claim_label(mut self) -> Self {
        self.labels.remove(Object::CLAIM_LABEL);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Phase;

    fn record(id: &str, token: Option<&str>) -> Record {
        let labels = token.map(|token| (Object::CLAIM_LABEL.into(), token.into())).into_iter().collect();
        let record = serde_json::json!({ "id": id, "name": "db", "workspace": "default", "phase": Phase::Ready });
        Record { labels, ..serde_json::from_value(record).unwrap() }
    }

    #[test]
    fn a_chosen_name_proves_nothing() {
        let claim = Claim::new("db", "default", Proof::Labelled);
        assert!(claim.owns(&record("1", Some(&claim.token))));
        assert!(!claim.owns(&record("1", Some("another"))));
        assert!(!claim.owns(&record("1", None)));
    }

    #[test]
    fn a_vouched_name_does_not_cover_another_runs_sandbox() {
        let claim = Claim { token: "aaaaaa000000".into(), ..Claim::new("db", "default", Proof::Vouched) };
        let owned = [None, Some("aaaaaa111111"), Some("bbbbbb111111")].map(|token| claim.owns(&record("1", token)));
        assert_eq!(owned, [true, true, false]);
    }

    #[test]
    fn a_name_alone_accounts_for_a_sandbox_only_while_it_is_being_created() {
        let resource = Object::from(&crate::model::item::Item::from(&record("1", None)));
        let stuck = || State::Stuck { why: String::new() };
        for (proof, id, state, alive, expected) in [
            (Proof::Labelled, None, State::Open, true, true),
            (Proof::Labelled, None, State::Open, false, false),
            (Proof::Vouched, None, stuck(), true, false),
            (Proof::Labelled, None, State::Kept, false, false),
            (Proof::Labelled, Some("1"), State::Kept, false, true),
            (Proof::Labelled, Some("2"), State::Open, true, false),
            (Proof::Generated, None, stuck(), false, true),
        ] {
            let claim = Claim { id: id.map(String::from), state, ..Claim::new("db", "default", proof) };
            assert_eq!(claim.accounts_for(&resource, alive), expected, "{claim:?}, alive: {alive}");
        }
    }

    #[test]
    fn once_the_id_is_known_nothing_else_counts() {
        for proof in [Proof::Generated, Proof::Labelled, Proof::Vouched] {
            let claim = Claim { id: Some("1".into()), ..Claim::new("db", "default", proof) };
            assert!(claim.owns(&record("1", None)));
            assert!(!claim.owns(&record("2", Some(&claim.token))));
        }
    }
}
