//! Whether a test may run a delete that it has worded itself, such as `sandbox delete --all`.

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
