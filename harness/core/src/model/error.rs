//! The library's one error type.

mod foreign;

use std::time::Duration;
use std::{fmt, io};

pub(crate) use self::foreign::Source;
use crate::model::invariants::Verdict;
use crate::util::deadline::{TimedOut, brief};
use crate::util::redact::redact;
use crate::{Leak, Phase};

/// The result of a test, and of every step in it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a step failed.
///
/// `Debug` prints the same text as `Display`, because that is what a test shows when it returns
/// an error.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An environment variable cannot be used.
    #[error("{name}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The variable.
        name: &'static str,
        /// What is wrong, and what to do.
        problem: String,
    },

    /// The test asked for something that the harness will not do.
    #[error("{0}")]
    Invalid(String),

    /// The CLI, or the command that it ran in a sandbox, failed.
    #[error("`{command}` {}{}", ending(*.status), indented(.message))]
    #[non_exhaustive]
    Command {
        /// The command line, without secrets.
        command: String,
        /// The exit status, or `None` after a signal.
        status: Option<i32>,
        /// What it said, without colours or secrets.
        message: String,
        /// The kind of failure, read before anything was masked.
        #[doc(hidden)]
        complaint: Complaint,
    },

    /// A deadline passed.
    #[error("gave up after {} waiting for {awaited}", brief(*.waited))]
    #[non_exhaustive]
    Timeout {
        /// What did not happen.
        awaited: String,
        /// How long it had.
        waited: Duration,
    },

    /// A request to the API server failed.
    #[error("could not {action} (context {context}): {cause}")]
    #[non_exhaustive]
    Kubernetes {
        /// What was asked.
        action: String,
        /// The kubeconfig context.
        context: String,
        /// The HTTP status, if there was an answer.
        status: Option<u16>,
        /// What went wrong.
        cause: String,
    },

    /// The chosen name belongs to another sandbox, which was left alone.
    #[error("the name {0} is taken; the sandbox that has it was left alone")]
    NameTaken(String),

    /// The test's sandbox has gone, and another has its name now.
    #[error("sandbox {0} has gone; the one that has its name now is not the test's, and was left alone")]
    NameReused(String),

    /// The gateway has no such sandbox.
    #[error("the gateway has no sandbox {0}")]
    NotFound(String),

    /// The sandbox reached a phase that it will not leave by itself.
    #[error("sandbox {sandbox} is in phase {found}, so it will not become {wanted}{}", below(.detail))]
    #[non_exhaustive]
    Phase {
        /// The sandbox's name.
        sandbox: String,
        /// The phase that was awaited.
        wanted: Phase,
        /// The phase that it is in.
        found: Phase,
        /// What is known of the cause, such as the main process's status and last output. May be empty.
        detail: String,
    },

    /// The sandbox ended while the test was waiting for something else in it.
    #[error("sandbox {sandbox} is in phase {phase}, so it will not {goal}{}", below(.detail))]
    #[non_exhaustive]
    Ended {
        /// The sandbox's name.
        sandbox: String,
        /// The phase that it is in.
        phase: Phase,
        /// What was awaited.
        goal: String,
        /// What is known of the cause, such as the main process's status and last output. May be empty.
        detail: String,
    },

    /// Kubernetes or the gateway reports a state in which the sandbox is unlikely ever to come up.
    #[error("sandbox {sandbox} cannot start{}", below(&.causes.join("\n")))]
    #[non_exhaustive]
    Stuck {
        /// The sandbox's name.
        sandbox: String,
        /// What they say, one line each.
        causes: Vec<String>,
    },

    /// The gateway made a sandbox that the cluster does not have.
    #[error(
        "the gateway created sandbox {sandbox}, but context {context} has no Sandbox resource for it {searched}\n  \
         gateway and context do not match, so every audit would be falsely clean\n  \
         set OPENSHELL_E2E_KUBE_CONTEXT and OPENSHELL_E2E_SANDBOX_NAMESPACE to where the gateway runs its sandboxes"
    )]
    #[non_exhaustive]
    Mismatch {
        /// The sandbox's name.
        sandbox: String,
        /// The kubeconfig context.
        context: String,
        /// Where the harness looked.
        searched: String,
    },

    /// Something outlived its test.
    #[error("{0}")]
    Leak(Box<Leak>),

    /// The gateway lost a resource, which the harness then deleted. A warning, unless
    /// `SANDBOX_E2E_STRICT` is set.
    #[error(
        "the gateway dropped sandbox {sandbox} but left its Sandbox resource, which was then deleted by UID (test {test})"
    )]
    #[non_exhaustive]
    Rescued {
        /// The sandbox's name.
        sandbox: String,
        /// The test that owned it.
        test: String,
    },

    /// An invariant was violated, or could not be checked.
    #[error("{0}")]
    Invariant(Verdict),

    /// The test, or a cleanup that it deferred, failed for a reason of its own.
    #[error("{0}")]
    Failed(String),

    /// A file or a process could not be used.
    #[error("could not {action}: {}", &**.source)]
    #[non_exhaustive]
    Io {
        /// What was attempted.
        action: String,
        /// The [`io::Error`], which [`source`](std::error::Error::source) returns.
        source: Source,
    },

    /// Several things went wrong. One failure never stops the next removal.
    #[error("{}", .0.iter().map(Error::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<Error>),
}

/// What the CLI says went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complaint {
    /// There is no such workspace.
    NoWorkspace,
    /// There is no such thing of another kind.
    NotFound,
    /// The request never reached the gateway.
    Unreachable,
    /// The request reached the gateway, which found no login in it.
    NotLoggedIn,
    /// This user may not do that.
    PermissionDenied,
    /// The sandbox's main process has ended.
    MainProcessEnded,
    /// The gateway is waiting for its driver to finish with the sandbox. After a crash, it waits for good.
    OperationPending,
    /// The gateway has no profile for a provider's type.
    NoProfile,
    /// Anything else, or the failure is not the CLI's own.
    Other,
}

impl Error {
    #[doc(hidden)]
    pub fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }

    /// Whether this is a CLI call that failed in this way.
    #[doc(hidden)]
    pub fn is(&self, wanted: Complaint) -> bool {
        matches!(self, Self::Command { complaint, .. } if *complaint == wanted)
    }

    /// Adapts an [`io::Error`] for `map_err`. `action` completes "could not".
    #[doc(hidden)]
    pub fn io(action: impl fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), source: Source::new(cause) }
    }

    /// The same error, with `lines` added below its message. Only failed calls and waits take them.
    pub(crate) fn explained(mut self, lines: &[String]) -> Self {
        let lines = lines.join("\n");
        match &mut self {
            Self::Timeout { awaited, .. } => awaited.push_str(&below(&lines)),
            Self::Command { message: text, .. }
            | Self::Phase { detail: text, .. }
            | Self::Ended { detail: text, .. } => {
                *text = format!("{text}\n{lines}").trim_matches('\n').to_owned();
            }
            _ => {}
        }
        self
    }

    /// Succeeds only if `errors` is empty.
    #[doc(hidden)]
    pub fn none_of(mut errors: Vec<Self>) -> Result<()> {
        match errors.len() {
            0 => Ok(()),
            1 => Err(errors.remove(0)),
            _ => Err(Self::Several(errors)),
        }
    }

    /// The status with which the API server refused a request.
    pub fn http_status(&self) -> Option<u16> {
        match self {
            Self::Kubernetes { status, .. } => *status,
            _ => None,
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&self.to_string()))
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<TimedOut> for Error {
    fn from(TimedOut { awaited, waited }: TimedOut) -> Self {
        Self::Timeout { awaited, waited }
    }
}

impl From<Leak> for Error {
    fn from(leak: Leak) -> Self {
        Self::Leak(Box::new(leak))
    }
}

fn ending(status: Option<i32>) -> String {
    status.map_or("was killed by a signal".into(), |code| format!("exited with status {code}"))
}

fn indented(message: &str) -> String {
    match message.lines().count() {
        0 => String::new(),
        1 => format!(": {message}"),
        _ => format!(":\n  {}", message.replace('\n', "\n  ")),
    }
}

/// `text` on the following lines, indented.
fn below(text: &str) -> String {
    text.lines().map(|line| format!("\n  {line}")).collect()
}
