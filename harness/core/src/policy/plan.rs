//! What to do about each claim, and in which order. The answer depends on who asks, and on nothing else about them.

use std::time::SystemTime;

use super::ownership::{Ownership, Provenance};
use crate::model::claim::{Claim, State, Subject};
use crate::model::command_line::CommandLine;
use crate::model::item::Noun;
use crate::model::names::RunId;

/// Who wants things removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Asker {
    /// The test that owns them. If it has failed, they may have to stay for some time.
    Test { keep_until: Option<SystemTime> },
    /// Its watchdog, or the end of its run, once the test's process has died.
    Watchdog { keep_until: Option<SystemTime> },
    /// A later run on this machine, which has read the test's ledger.
    LaterRun,
    /// Somebody who has found them in a listing of the gateway, and has proved their claims.
    Sweep(Provenance),
}

impl Asker {
    /// Where this asker has its claims from.
    pub fn provenance(&self) -> Provenance {
        match self {
            Self::Test { .. } | Self::Watchdog { .. } => Provenance::Run,
            Self::LaterRun => Provenance::Ledger,
            Self::Sweep(provenance) => provenance.clone(),
        }
    }
}

/// One claim in a plan.
#[derive(Clone, Debug)]
pub struct Entry {
    pub claim: Claim,
    /// The run whose claim it is, if it is any run's.
    pub run: Option<RunId>,
    /// `None` for a thing that is to stay. It is in the plan because it may need other things.
    pub asker: Option<Asker>,
}

impl Entry {
    pub fn new(claim: Claim, run: &RunId, asker: Asker) -> Self {
        Self { claim, run: Some(run.clone()), asker: Some(asker) }
    }
}

/// What to do about one claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Remove,
    /// A removal has used up its time already, so this one gets less.
    TryAgain,
    /// Keep it until then, or for good.
    Keep(Option<SystemTime>),
    /// Close the claim and delete nothing, because its name may be somebody else's by now.
    Forget,
    /// Leave it for the sake of this other thing, which stays.
    LeaveFor(String),
    Leave,
}

/// The positions in `entries`, which are oldest first, in the order of their removal. Those of one stage can go at once.
///
/// Sandboxes go first. The rest go latest first, because a later thing may use an earlier one.
pub fn stages(entries: &[Entry]) -> Vec<Vec<usize>> {
    let noun = |position: &usize| entries[*position].claim.noun();
    let (sandboxes, others): (Vec<_>, Vec<_>) =
        (0..entries.len()).rev().partition(|position| noun(position) == Some(Noun::Sandbox));
    let of_one_kind = others.chunk_by(|a, b| noun(a).is_some() && noun(a) == noun(b));
    [sandboxes].into_iter().chain(of_one_kind.map(Vec::from)).collect()
}

/// The step for `entry` at the time `now`. `all` are the plan's entries as the earlier stages have left them.
pub fn step(entry: &Entry, all: &[Entry], now: SystemTime) -> Step {
    let (Entry { claim, run: Some(run), asker: Some(asker) }, false) = (entry, entry.claim.is_gone()) else {
        return Step::Leave;
    };
    let is_provable = Ownership::new(run, &asker.provenance(), claim).identifies_anything();
    let users = Vec::from_iter(users(entry, all));
    match asker {
        Asker::Test { keep_until } | Asker::Watchdog { keep_until } => {
            let own_expiry = keep_until.filter(|_| claim.state == State::Open).map(Some);
            let expiries = users.iter().map(|user| user.expires).chain(own_expiry);
            let is_watchdog = matches!(asker, Asker::Watchdog { .. });
            match expiries.max_by_key(|expires| (expires.is_none(), *expires)) {
                _ if !claim.is_open() => Step::Leave,
                Some(expires) => Step::Keep(expires),
                None if subject_has_gone(claim, all) => Step::Forget,
                None if is_watchdog && claim.kind.is_sandbox() && !is_provable => Step::Leave,
                None if is_watchdog && claim.state != State::Open => Step::TryAgain,
                None => Step::Remove,
            }
        }
        _ if claim.is_kept_at(now) || claim.noun().is_none() && !claim.is_open() => Step::Leave,
        _ if let Some(user) = users.first() => Step::LeaveFor(user.to_string()),
        Asker::LaterRun if !is_provable => Step::Forget,
        Asker::LaterRun => Step::TryAgain,
        Asker::Sweep(_) => Step::Remove,
    }
}

/// The things that stay, and cannot do without that of `entry`.
///
/// A ledger tells which test made a provider, so only that test's kept sandboxes need it. A sweep cannot tell, so there
/// anything of the same run may.
fn users<'a>(entry: &'a Entry, all: &'a [Entry]) -> impl Iterator<Item = &'a Claim> {
    let noun = entry.claim.noun();
    let candidates = if matches!(noun, None | Some(Noun::Sandbox)) { &[] } else { all };
    let needs_it = move |other: &&Entry| {
        let (stays, has_same_owner) = match entry.asker {
            Some(Asker::Sweep(_)) => (other.claim.noun() < noun && !other.claim.is_gone(), other.run == entry.run),
            _ => (
                other.claim.kind.is_sandbox() && other.claim.state == State::Kept,
                other.claim.attempt == entry.claim.attempt,
            ),
        };
        stays && other.claim.workspace == entry.claim.workspace && (has_same_owner || noun == Some(Noun::Workspace))
    };
    candidates.iter().filter(needs_it).map(|other| &other.claim)
}

/// Whether `claim` is a deferred command that names something of its test's which has gone.
fn subject_has_gone(claim: &Claim, all: &[Entry]) -> bool {
    let Subject::Command(command) = &claim.kind else { return false };
    let line = CommandLine::parse(&command.arguments);
    let named = match line.subject() {
        Some((_, "create" | "import", _)) => return false,
        Some((noun, ..)) => noun,
        // Commands such as `service`, `policy` and `forward` take a sandbox's name.
        None => Noun::Sandbox,
    };
    let mut gone = all.iter().map(|entry| &entry.claim).filter(|it| it.attempt == claim.attempt && it.is_gone());
    gone.any(|thing| {
        let is_named = thing.noun() == Some(named) && line.mentions(&thing.name);
        let is_in_its_workspace = thing.workspace == claim.workspace;
        match thing.noun() {
            Some(Noun::Workspace) => is_named || is_in_its_workspace,
            _ => is_named && is_in_its_workspace,
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::model::claim::Proof;
    use crate::model::deferred::parse_deferred;

    const TEST: Asker = Asker::Test { keep_until: None };
    const WATCHDOG: Asker = Asker::Watchdog { keep_until: None };

    fn entry(claim: Claim, attempt: &str, asker: Asker) -> Entry {
        Entry::new(Claim { attempt: attempt.into(), ..claim }, &"aaaaaa".parse().unwrap(), asker)
    }

    fn deferred(line: &str) -> Claim {
        parse_deferred(line.split(' ').map(String::from).collect(), "team").unwrap().remove(0)
    }

    fn sandbox(state: State) -> Claim {
        Claim { state, ..Claim::new("db", "team", Proof::Labelled) }
    }

    #[test]
    fn each_asker_gets_its_step_for_each_state() {
        use Step::*;

        let (stuck, later) = (|| State::Stuck { why: String::new() }, Some(SystemTime::now()));
        let keeping = Asker::Watchdog { keep_until: later };
        let askers = [TEST, WATCHDOG, keeping, Asker::LaterRun, Asker::Sweep(Provenance::Ledger)];
        let vouched = |state| Claim { proof: Proof::Vouched, ..sandbox(state) };
        let expired = Claim { expires: Some(UNIX_EPOCH), ..sandbox(State::Kept) };
        for (claim, expected) in [
            (sandbox(State::Open), [Remove, Remove, Keep(later), TryAgain, Remove]),
            (sandbox(stuck()), [Remove, TryAgain, TryAgain, TryAgain, Remove]),
            (sandbox(State::Kept), [Leave, Leave, Leave, Leave, Leave]),
            (expired, [Leave, Leave, Leave, TryAgain, Remove]),
            (sandbox(State::gone()), [Leave, Leave, Leave, Leave, Leave]),
            (vouched(State::Open), [Remove, Remove, Keep(later), Forget, Remove]),
            (vouched(stuck()), [Remove, Leave, Leave, Forget, Remove]),
            (deferred("settings delete"), [Remove, Remove, Keep(later), Forget, Remove]),
        ] {
            let steps = askers.clone().map(|asker| step(&entry(claim.clone(), "a", asker), &[], SystemTime::now()));
            assert_eq!(steps, expected, "{claim:?}");
        }
    }

    #[test]
    fn sandboxes_go_first_and_the_rest_latest_first() {
        let lines = ["workspace delete w", "provider delete p", "provider delete q", "settings a", "settings b"];
        let mut claims = Vec::from(lines.map(deferred));
        claims.insert(1, sandbox(State::Open));
        let entries = Vec::from_iter(claims.into_iter().map(|claim| entry(claim, "a", TEST)));
        assert_eq!(stages(&entries), [vec![1], vec![5], vec![4], vec![3, 2], vec![0]]);
    }

    #[test]
    fn a_kept_sandbox_keeps_its_workspace_and_its_tests_providers() {
        let kept = [entry(sandbox(State::Kept), "a", TEST)];
        // Whether it stays if the test asks, and if a sweep does.
        for (line, attempt, expected) in [
            ("workspace delete team", "b", [true, true]),
            ("workspace delete other", "a", [false, false]),
            ("provider delete p", "a", [true, true]),
            ("provider delete p", "b", [false, true]),
            ("settings delete", "a", [false, false]),
        ] {
            let stays = [TEST, Asker::Sweep(Provenance::Ledger)]
                .map(|asker| step(&entry(deferred(line), attempt, asker), &kept, UNIX_EPOCH) != Step::Remove);
            assert_eq!(stays, expected, "{line} of attempt {attempt}");
        }
    }

    #[test]
    fn a_deferred_command_about_something_that_has_gone_is_not_run() {
        let gone = Claim { state: State::gone(), ..deferred("provider delete p") };
        let all = [gone, deferred("provider delete q"), sandbox(State::gone())].map(|claim| entry(claim, "a", TEST));
        for (line, expected) in [
            ("sandbox stop db", Step::Forget),
            ("service delete db web", Step::Forget),
            ("sandbox exec --name db -- true", Step::Forget),
            ("provider refresh delete p", Step::Forget),
            ("provider refresh delete q", Step::Remove),
            ("provider create --name p", Step::Remove),
            ("--workspace other service delete db", Step::Remove),
        ] {
            assert_eq!(step(&entry(deferred(line), "a", TEST), &all, UNIX_EPOCH), expected, "{line}");
        }
    }
}
