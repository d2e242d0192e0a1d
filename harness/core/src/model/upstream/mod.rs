//! All that differs between OpenShell's releases: the CLI's words, the objects' marks, and in
//! [`chart`] the Helm chart's keys. To follow a new release, add its form beside the others here.
//!
//! Callers look at what the CLI, an object or a chart shows. Only a first guess at a sandbox's Pods goes by a version.

pub mod chart;

use serde_json::json;

use super::error::Complaint;
use super::object::Object;
use crate::Output;

/// The phrases in the CLI's errors. The first three are how it words those gRPC statuses.
pub(crate) const COMPLAINTS: [(&str, Complaint); 7] = [
    ("Some requested entity was not found", Complaint::NotFound),
    ("The caller does not have permission", Complaint::PermissionDenied),
    ("valid authentication credentials", Complaint::NotLoggedIn),
    ("tcp connect error", Complaint::Unreachable),
    ("MainProcess", Complaint::MainProcessEnded),
    ("retry and deletion are blocked", Complaint::OperationPending),
    ("import a matching profile", Complaint::NoProfile),
];

/// How the errors begin that only sum up. The CLI has printed their reasons on earlier lines.
pub(crate) const SUMMARIES: [&str; 4] = [
    "failed to delete ",
    "provider profile import failed",
    "provider profile update failed",
    "provider profile lint failed",
];

/// The reason in one of those earlier lines, if it has one: that of a delete, or an error in a profile.
pub(crate) fn reason_in(line: &str) -> Option<&str> {
    line.strip_prefix("! ").or_else(|| line.strip_prefix("  error "))
}

/// Errors of `sandbox create` after which nothing was created, and nothing will be.
pub const OUTRIGHT_REFUSALS: &[&str] = &[
    "already exists",
    "invalid argument",
    "invalid label",
    "not found",
    "tcp connect error",
    "No active gateway",
    "Unknown gateway",
    "authentication credentials",
    "does not have permission",
];

/// A list that has no token for its next page holds this many records, unless asked for more.
pub(crate) const DEFAULT_PAGE: usize = 100;
pub(crate) const LARGEST_PAGE: usize = 1000;

/// What marks a denial in `openshell logs`. The last is for a provider's credentials that were withheld.
pub const DENIAL_MARKS: [&str; 3] = ["] DENIED", "FINDING:BLOCKED", "CONFIG:FAIL_CLOSED"];

/// The container that runs the main process, and exits with its status.
pub const MAIN_CONTAINER: &str = "agent";

/// The NetworkPolicies that a gateway makes once for a whole namespace.
pub(crate) const FENCES: [&str; 2] = ["openshell-sandbox-workloads", "openshell-sandbox-supervisors"];

/// The oldest Linux with Landlock ABI 3, without which a sandbox of 0.1 or later does not start.
pub const LANDLOCK_KERNEL: [u32; 2] = [6, 2];

/// How `sandbox get` says that no sandbox has this name.
pub(crate) fn no_such_sandbox(name: &str) -> [String; 2] {
    ["sandbox not found".into(), format!("sandbox '{name}' not found")]
}

/// The main process's exit status, from that of `sandbox connect` and its own error.
///
/// `connect` runs ssh, which exits with that status, or with 255 for its own errors. Older CLIs put
/// ssh's status in an error, and newer ones exit with it.
pub(crate) fn main_status(connect: Option<i32>, complaint: Option<&str>) -> Option<i32> {
    let of_ssh = match complaint {
        Some(text) => text.split_once("ssh exited with status exit status: ")?.1.trim().parse().ok(),
        None => connect,
    };
    of_ssh.filter(|status| *status != 255)
}

/// Whether a command's output reads as if the policy had denied it a connection: by the answer of the
/// sandbox's proxy or, where there is none, by failing `connect` or the lookup of the name.
pub(crate) fn reads_as_denied(output: &Output) -> bool {
    let text: String =
        [output.stdout(), output.stderr()].map(|text| &text[..text.floor_char_boundary(1 << 16)]).join("\n");
    let text = text.to_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| matches!(word, "403" | "forbidden" | "policy_denied"))
        || has_any(&["permission denied", "not permitted", "eacces", "eperm"])
            && has_any(&["connect", "socket", "dial"])
        || has_any(&["could not resolve", "name resolution", "name or service not known"])
}

/// Whether `resource` is a warm pool's spare. That is no sandbox until a create claims it and gives it an id.
pub fn is_spare(resource: &Object) -> bool {
    resource.label("openshell.ai/warm-pool").is_some() && resource.sandbox_id().is_none()
}

/// Whether the sandboxes of this topology take `exec`, `connect`, uploads and forwards.
pub fn has_sessions(topology: Option<&str>) -> bool {
    !topology.is_some_and(|topology| topology.eq_ignore_ascii_case("proxy-pod"))
}

/// How many Pods a sandbox is likely to have, by what `openshell --version` prints. Since 0.1 its supervisor has one too.
pub fn pods_per_sandbox(version: &str) -> usize {
    if version.contains("0.0.") { 1 } else { 2 }
}

/// The flag of `sandbox create` that gives the Kubernetes driver settings of its own.
pub const DRIVER_CONFIG: &str = "--driver-config-json";

/// The value of that flag which makes `command` the container's own. Without sessions there is no
/// supervisor to start a main process, or to keep a sandbox that has none alive.
pub(crate) fn entrypoint(command: &[String]) -> String {
    let idle = ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"];
    let command = if command.is_empty() { json!(idle) } else { json!(command) };
    json!({ "kubernetes": { "containers": { MAIN_CONTAINER: { "command": command } } } }).to_string()
}

/// The Secret that the controller of Agent Sandbox 0.5 makes for itself, with no label or owner.
pub(crate) const WEBHOOK_CERTIFICATE: &str = "agent-sandbox-webhook-certs";

/// Whether a gateway has marked `object` as its own work. Its credential driver uses the second label.
pub fn is_made_by_a_gateway(object: &Object) -> bool {
    ["openshell.ai/managed-by", "app.kubernetes.io/managed-by"].iter().any(|key| object.label(key) == Some("openshell"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_of_ssh_or_the_gateway_is_not_the_main_processs_status() {
        for (connect, complaint, expected) in [
            (Some(0), None, Some(0)),
            (Some(7), None, Some(7)),
            (Some(1), None, Some(1)),
            (Some(255), None, None),
            (None, None, None),
            (Some(1), Some("ssh exited with status exit status: 7"), Some(7)),
            (Some(1), Some("ssh exited with status exit status: 255"), None),
            (Some(1), Some("sandbox not found"), None),
        ] {
            assert_eq!(main_status(connect, complaint), expected, "{connect:?}, {complaint:?}");
        }
    }
}
