//! Faults, and the points at which they are placed.

pub mod exploring;
pub mod protocol;
pub mod rules;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const READS: [&str; 2] = ["get", "list"];
const WRITES: [&str; 4] = ["create", "update", "patch", "delete"];
const WATCH: &str = "watch";
const LONGEST_HOLD: Duration = Duration::from_secs(60 * 60);

/// Something that a real cluster does to a gateway. Each strikes once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fault {
    /// The connection closes, and the API server never gets the request.
    LoseRequest,
    /// The API server acts on the request. A second later the connection closes, with no reply.
    LoseReply,
    /// The request is answered with this status, 429 or 5xx, and nothing is applied.
    Refuse(u16),
    /// Another client annotates the object just before the request. Any 409 is the API server's own.
    Conflict,
    /// The request waits this long, or until the fault is lifted, while others pass. It then goes
    /// on even if the gateway has given up on it.
    Delay(#[serde(with = "humantime_serde")] Duration),
    /// The API server answers at once. The gateway gets that answer, unchanged, after this long or once
    /// the fault is lifted.
    LateReply(#[serde(with = "humantime_serde")] Duration),
    /// The connection closes at once. The API server gets the request all the same, after this long or
    /// once the fault is lifted.
    LateRequest(#[serde(with = "humantime_serde")] Duration),
    /// From this watch event on, the sandbox's events wait this long, or until the fault is lifted.
    /// They then arrive in order.
    LateWatch(#[serde(with = "humantime_serde")] Duration),
    /// The watch's connection breaks before this event arrives, so that the gateway must list again.
    CutWatch,
    /// The gateway is killed and restarted, and the API server never gets the request.
    KillBefore,
    /// The gateway is killed and restarted after the API server has acted, and never learns of that.
    KillAfter,
    /// The sandbox's Pods are evicted just before the request.
    Evict,
    /// The request is held, and the CLI that made the call is killed. The request goes on once the fault is lifted,
    /// unless the gateway has given up on it. The call has to be made with `Faults::call`.
    HangUp,
    /// The connections of the sandbox's supervisor to the gateway break. The request waits for three seconds, in which
    /// the supervisor may connect again.
    CutSession,
}

impl Fault {
    /// Its name in a finding's id, such as `lose-reply`.
    pub fn name(self) -> &'static str {
        match self {
            Self::LoseRequest => "lose-request",
            Self::LoseReply => "lose-reply",
            Self::Refuse(_) => "refuse",
            Self::Conflict => "conflict",
            Self::Delay(_) => "delay",
            Self::LateReply(_) => "late-reply",
            Self::LateRequest(_) => "late-request",
            Self::LateWatch(_) => "late-watch",
            Self::CutWatch => "cut-watch",
            Self::KillBefore => "kill-before",
            Self::KillAfter => "kill-after",
            Self::Evict => "evict",
            Self::HangUp => "hang-up",
            Self::CutSession => "cut-session",
        }
    }

    /// Whether other sandboxes feel it too, as they do when the gateway or its watch goes.
    pub fn affects_others(self) -> bool {
        matches!(self, Self::CutWatch | Self::KillBefore | Self::KillAfter)
    }

    /// The longest that it holds something back, if it does that.
    pub fn hold(self) -> Option<Duration> {
        match self {
            Self::Delay(time) | Self::LateReply(time) | Self::LateRequest(time) | Self::LateWatch(time) => Some(time),
            _ => None,
        }
    }

    /// What happens when it strikes at `point`, as a clause that can follow "when".
    pub fn describe(self, point: &Point) -> String {
        let killed = killed(point.replica);
        match self {
            Self::LoseRequest => format!("{point} is lost"),
            Self::LoseReply => format!("the reply to {point} is lost"),
            Self::Refuse(status) => format!("{point} is refused with {status}"),
            Self::Conflict => format!("another client changes the object just before {point}"),
            Self::Delay(_) => format!("{point} is slow"),
            Self::LateReply(_) => format!("the reply to {point} arrives late"),
            Self::LateRequest(_) => format!("{point} loses its connection and is applied late"),
            Self::LateWatch(_) => format!("{point} and those after it arrive late"),
            Self::CutWatch => format!("the watch breaks just before {point}"),
            Self::KillBefore => format!("{killed} just before {point} arrives"),
            Self::KillAfter => format!("{killed} just after {point} is applied"),
            Self::Evict => format!("the Pod is evicted just before {point}"),
            Self::HangUp => format!("the caller goes away while {point} is under way"),
            Self::CutSession => format!("{SESSION_BREAKS} just before {point}"),
        }
    }

    /// Says why the fault cannot be placed at `point`, if it cannot.
    pub fn check(self, point: &Point) -> Result<(), String> {
        let (name, verb) = (self.name(), point.verb.as_str());
        if !point.is_event() && !point.is_write() && !READS.contains(&verb) {
            return Err(format!("`{verb}` is not one of {}, {}", READS.join(", "), WRITES.join(", ")));
        }
        if point.resource.is_empty() || point.nth == 0 || point.replica == Some(0) {
            return Err("a point needs a resource such as `sandboxes`, and counts from 1".into());
        }
        let needs_event = matches!(self, Self::LateWatch(_) | Self::CutWatch);
        match self {
            _ if needs_event && !point.is_event() => Err(format!("{name} needs a watch event, not a request")),
            _ if !needs_event && point.is_event() => Err(format!("{name} needs a request, not a watch event")),
            Self::Conflict if !point.is_write() || verb == "create" => {
                Err(format!("{name} needs an update, a patch or a delete, not a {verb}"))
            }
            Self::Refuse(status) if !matches!(status, 429 | 500..600) => {
                Err(format!("{name} needs 429 or a 5xx status, not {status}"))
            }
            Self::HangUp if point.pass => Err(format!("{name} needs a request of a call, as a pass has no caller")),
            _ if point.pass && point.is_event() => Err("a watch event belongs to a sandbox, not to a pass".into()),
            _ if self.hold() > Some(LONGEST_HOLD) => Err(format!("{name} can last for at most an hour")),
            _ => Ok(()),
        }
    }
}

/// The clause that says what [`Fault::CutSession`] does.
#[doc(hidden)]
pub const SESSION_BREAKS: &str = "the supervisor's connection breaks";

/// The clause that says that this replica is killed, or else the whole gateway.
#[doc(hidden)]
pub fn killed(replica: Option<usize>) -> String {
    replica.map_or("the gateway is killed".into(), |replica| format!("replica {replica} is killed"))
}

/// One request that the gateway makes about a sandbox or in a background pass, or one watch event that
/// it gets about a sandbox.
///
/// Points are counted from the moment at which the fault is placed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Point {
    verb: String,
    resource: String,
    nth: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pass: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replica: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
}

impl Point {
    /// The next request with this verb and resource, both as RBAC spells them: `("delete", "sandboxes")`.
    pub fn request(verb: &str, resource: &str) -> Self {
        let [verb, resource] = [verb, resource].map(|word| word.trim().to_lowercase());
        Self { verb, resource, nth: 1, pass: false, replica: None, optional: false }
    }

    /// The next such request that names no sandbox, as the `("list", "sandboxes")` of a periodic pass.
    ///
    /// The same fault on several sandboxes strikes one request, which is held until all have lifted it.
    pub fn pass(verb: &str, resource: &str) -> Self {
        Self { pass: true, ..Self::request(verb, resource) }
    }

    /// The next watch event about this resource, such as `sandboxes`.
    pub fn event(resource: &str) -> Self {
        Self::request(WATCH, resource)
    }

    /// The `nth` such request or event in place of the next. The next is 1.
    #[must_use]
    pub fn nth(self, nth: usize) -> Self {
        Self { nth, ..self }
    }

    /// Counts only the requests and events of this replica, from 1. A kill there spares the other replicas.
    #[must_use]
    pub fn of_replica(self, replica: usize) -> Self {
        Self { replica: Some(replica), ..self }
    }

    /// Lets a test pass although the gateway never comes to this point. A regression test needs that, because a
    /// gateway that has been mended may no longer make the request.
    #[must_use]
    pub fn if_reached(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Whether [`if_reached`](Self::if_reached) was called.
    pub fn is_optional(&self) -> bool {
        self.optional
    }

    /// The only replica whose requests and events count, if there is one.
    pub fn replica(&self) -> Option<usize> {
        self.replica
    }

    /// Whether `other` is the same request or event, whatever its position and its replica.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.verb, &self.resource, self.pass) == (&other.verb, &other.resource, other.pass)
    }

    /// The request's verb, or `watch` for an event.
    pub fn verb(&self) -> &str {
        &self.verb
    }

    /// The resource.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// Which one of its kind it is, from 1.
    pub fn position(&self) -> usize {
        self.nth
    }

    /// Whether it is a watch event.
    pub fn is_event(&self) -> bool {
        self.verb == WATCH
    }

    /// Whether it is a request that names no sandbox.
    pub fn is_pass(&self) -> bool {
        self.pass
    }

    /// Whether it is a request that changes something.
    pub fn is_write(&self) -> bool {
        WRITES.contains(&self.verb.as_str())
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, nth, pass, replica, .. } = self;
        let kind = if *pass { "background " } else { "" };
        match (self.is_event(), nth) {
            (true, 1) => write!(f, "the next `{resource}` watch event"),
            (true, _) => write!(f, "`{resource}` watch event {nth}"),
            (false, 1) => write!(f, "the {kind}`{verb} {resource}` request"),
            (false, _) => write!(f, "{kind}`{verb} {resource}` request {nth}"),
        }?;
        replica.map_or(Ok(()), |replica| write!(f, " of replica {replica}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_that_could_never_strike_is_refused() {
        let (delete, event) = (Point::request(" DELETE ", "Sandboxes"), Point::event("sandboxes"));
        assert_eq!(Fault::Conflict.check(&delete), Ok(()));
        assert_eq!(Fault::CutWatch.check(&event), Ok(()));
        let refusals = [
            Fault::LoseReply.check(&Point::request("post", "sandboxes")),
            Fault::LoseReply.check(&delete.clone().nth(0)),
            Fault::LoseReply.check(&event),
            Fault::CutWatch.check(&delete),
            Fault::Conflict.check(&Point::request("create", "sandboxes")),
            Fault::Refuse(404).check(&delete),
            Fault::Delay(Duration::MAX).check(&delete),
            Fault::HangUp.check(&Point::pass("list", "sandboxes")),
        ];
        insta::assert_snapshot!(refusals.map(Result::unwrap_err).join("\n"), @r"
        `post` is not one of get, list, create, update, patch, delete
        a point needs a resource such as `sandboxes`, and counts from 1
        lose-reply needs a request, not a watch event
        cut-watch needs a watch event, not a request
        conflict needs an update, a patch or a delete, not a create
        refuse needs 429 or a 5xx status, not 404
        delay can last for at most an hour
        hang-up needs a request of a call, as a pass has no caller
        ");
    }
}
