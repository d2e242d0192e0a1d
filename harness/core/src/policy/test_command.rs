//! Whether a test may run a delete that it has worded itself, such as `sandbox delete --all`.

use std::ffi::OsString;

use super::{Permit, Refusal};
use crate::model::claim::Claim;
use crate::model::item::{Item, Noun};
use crate::model::object::Object;

pub(crate) const ALL: &str = "--all";

/// What a test's own delete would take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    /// Whether the command has its name, and not `--all`.
    pub(crate) is_named: bool,
    /// Whether this test has claimed it, or has created it under that name.
    pub(crate) is_the_tests: bool,
    /// Whether its workspace is one that this run has generated.
    pub(crate) is_in_own_workspace: bool,
}

/// What else must be known before the delete goes ahead.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Allowed,
    /// To name something is to vouch for it, which is allowed as far as adopting it would be.
    IfAdoptable,
    Refused,
}

impl Taken {
    pub(crate) fn ruling(self) -> Ruling {
        match self {
            Self { is_the_tests: true, .. } => Ruling::Allowed,
            Self { is_named: true, .. } | Self { is_in_own_workspace: true, .. } => Ruling::IfAdoptable,
            _ => Ruling::Refused,
        }
    }
}

/// The arguments of a CLI call that a test has worded itself.
#[derive(Clone, Debug)]
pub struct TestCommand(pub(crate) Vec<OsString>);

/// One thing that a test's command would delete.
pub(crate) struct Victim {
    pub(crate) item: Item,
    /// Why the test may not have it, in words that follow its name.
    pub(crate) objection: Option<String>,
}

/// Leave to run `arguments`, which would delete `victims`, or else why not.
///
/// `--all` becomes the names that were checked, so that it cannot take a sandbox that appears meanwhile.
pub(crate) fn permit(arguments: &[OsString], victims: &[Victim]) -> Result<Permit<TestCommand>, String> {
    if let Some((item, objection)) = victims.iter().find_map(|it| Some((&it.item, it.objection.as_ref()?))) {
        return Err(format!("the delete was refused: {item} {objection}"));
    }
    let spell_out = |word: &OsString| match word == ALL && !victims.is_empty() {
        true => victims.iter().map(|victim| victim.item.name.clone().into()).collect(),
        false => vec![word.clone()],
    };
    Ok(Permit(TestCommand(arguments.iter().flat_map(spell_out).collect())))
}

/// Leave for a `sandbox delete --all` that has nothing to delete. It becomes a list of no sandboxes, which succeeds or
/// fails as the delete would, and cannot take a sandbox that appears meanwhile.
pub(crate) fn permit_for_nothing(arguments: &[OsString]) -> Permit<TestCommand> {
    let verb = arguments.iter().rposition(|word| word == "delete");
    let harmless = |(index, word): (usize, &OsString)| match word {
        _ if Some(index) == verb => "list".into(),
        _ if word == ALL => format!("--selector={}=none", Object::CLAIM_LABEL).into(),
        _ => word.clone(),
    };
    Permit(TestCommand(arguments.iter().enumerate().map(harmless).collect()))
}

/// Leave to send one bare delete for the test's own sandbox, unless its name may be somebody else's by now.
pub(crate) fn permit_for_own(claim: &Claim) -> Result<Permit<TestCommand>, Refusal> {
    let arguments = Noun::Sandbox.arguments("delete", &claim.name).into_iter().map(OsString::from);
    if claim.is_gone() { Err(Refusal::Successor) } else { Ok(Permit(TestCommand(arguments.collect()))) }
}
