//! The gateway's methods that the proxy reads, and where their messages have a name, a workspace or an id.
//!
//! OpenShell 0.0 has the workspace as a string, and 0.1 as a selector with that string in its first field.

use sandbox_harness_core::attempt::proxied::Answer;
use sandbox_harness_core::model::item::{Item, Noun};
use sandbox_harness_core::model::timeline::Verb;

use super::wire::Message;

const SERVICE: &str = "/openshell.v1.OpenShell/";
const DEFAULT_WORKSPACE: &str = "default";

/// After any other gRPC status, the thing may have been created all the same.
const REFUSALS: [i32; 10] = [
    3,  // invalid argument
    5,  // not found
    6,  // already exists
    7,  // permission denied
    8,  // resource exhausted
    9,  // failed precondition
    10, // aborted
    11, // out of range
    12, // unimplemented
    16, // unauthenticated
];

/// What a method does to the things that a run owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Creates,
    DeletesASandbox,
    ChangesProfiles,
    /// It only names a sandbox.
    None,
}

#[derive(Debug)]
pub struct Method {
    name: &'static str,
    pub effect: Effect,
    pub verb: Verb,
    noun: Noun,
    /// Where the request has the thing's name.
    name_at: &'static [u32],
    /// The fields of the request that may have its workspace.
    workspace_in: &'static [u32],
}

const fn creates(name: &'static str, noun: Noun, name_at: &'static [u32], workspace_in: &'static [u32]) -> Method {
    let verb = if matches!(noun, Noun::Sandbox) { Verb::Create } else { Verb::Other };
    Method { name, effect: Effect::Creates, verb, noun, name_at, workspace_in }
}

const fn about_a_sandbox(name: &'static str, verb: Verb, effect: Effect) -> Method {
    Method { name, effect, verb, noun: Noun::Sandbox, name_at: &[1], workspace_in: &[2] }
}

const METHODS: [Method; 11] = [
    creates("CreateSandbox", Noun::Sandbox, &[2], &[5, 7]),
    creates("CreateSandboxTemplate", Noun::Template, &[1, 1, 2], &[2]),
    creates("CreateSecret", Noun::Secret, &[2], &[1]),
    creates("CreateProvider", Noun::Provider, &[1, 1, 2], &[2, 3]),
    creates("ImportProviderProfiles", Noun::Profile, &[1, 1], &[2, 3]),
    creates("CreateWorkspace", Noun::Workspace, &[1], &[]),
    Method { effect: Effect::ChangesProfiles, ..creates("UpdateProviderProfiles", Noun::Profile, &[], &[]) },
    about_a_sandbox("DeleteSandbox", Verb::Delete, Effect::DeletesASandbox),
    about_a_sandbox("StopSandbox", Verb::Stop, Effect::None),
    about_a_sandbox("StartSandbox", Verb::Start, Effect::None),
    about_a_sandbox("GetSandbox", Verb::Other, Effect::None),
];

impl Method {
    /// `None` for a method whose messages are not read.
    pub fn at(path: &str) -> Option<&'static Self> {
        let name = path.strip_prefix(SERVICE)?;
        METHODS.iter().find(|method| method.name == name)
    }

    /// What the body of a `request` is about. A name that cannot be read is empty.
    pub fn subjects(&self, request: &[u8]) -> Vec<Item> {
        let request = Message::first_in(request).unwrap_or_default();
        let mut workspaces = self.workspace_in.iter().map(|number| workspace_of(request.at(&[*number])));
        let workspace = workspaces.find(|name| !name.is_empty());
        if self.noun == Noun::Profile {
            let noun = if workspace.is_some() { Noun::Profile } else { Noun::GlobalProfile };
            let item = |profile: Message<'_>| {
                Item::named(noun, workspace.unwrap_or(DEFAULT_WORKSPACE), profile.at(self.name_at).text())
            };
            return request.each(1).map(item).collect();
        }
        vec![Item::named(self.noun, workspace.unwrap_or(DEFAULT_WORKSPACE), request.at(self.name_at).text())]
    }

    /// What a create of `wanted` has made, by the gRPC `status` and the body of its `reply`.
    pub fn answer(&self, wanted: &[Item], status: Option<i32>, reply: &[u8]) -> Answer {
        let (Some(0), Some(reply), Some(first)) = (status, Message::first_in(reply), wanted.first()) else {
            return if status.is_some_and(|status| REFUSALS.contains(&status)) {
                Answer::Refused
            } else {
                Answer::Unknown
            };
        };
        if self.noun == Noun::Profile {
            let stored = reply.each(2).filter(|_| reply.has(3));
            return Answer::Made(
                stored.map(|profile| Item::named(first.noun, &first.workspace, profile.at(&[1]).text())).collect(),
            );
        }
        let [id, name, workspace] = [1, 2, 7].map(|number| reply.at(&[1, 1, number]).text());
        if id.is_empty() || name.is_empty() {
            return Answer::Unknown;
        }
        let mut item = Item::named(self.noun, if workspace.is_empty() { &first.workspace } else { workspace }, name);
        item.id = id.into();
        Answer::Made(vec![item])
    }
}

/// No workspace's name begins with the byte that begins a selector.
fn workspace_of(field: Message<'_>) -> &str {
    let selected = field.at(&[1]).text();
    if selected.is_empty() && field.text().bytes().all(|byte| byte.is_ascii_graphic()) {
        field.text()
    } else {
        selected
    }
}
