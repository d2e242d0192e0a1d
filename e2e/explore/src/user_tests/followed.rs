//! What one test has done with its sandboxes so far, from its reports.

use std::collections::BTreeSet;

use sandbox_harness_core::model::faults::Point;
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::timeline::Verb;

use crate::plan::TRACED;

/// One test's sandboxes, in the order of their claims.
#[derive(Default)]
pub struct Followed(pub Vec<Sandbox>);

pub struct Sandbox {
    pub key: SandboxKey,
    /// Whether its name is one that no other test can have.
    pub is_generated: bool,
    /// Its creates, stops, starts and deletes.
    pub calls: Vec<Call>,
    /// Whether the explorer has finished with it. Later calls are those of its removal.
    pub is_done: bool,
    /// Whether it has been seen to break no rule.
    pub is_sound: bool,
    traits: BTreeSet<String>,
}

pub struct Call {
    pub verb: Verb,
    /// What may set this call apart from another test's: the flags of the create, and the commands run since.
    pub traits: BTreeSet<String>,
    pub trace: Vec<Point>,
}

impl Followed {
    pub fn claim(&mut self, key: SandboxKey, is_generated: bool) {
        let (calls, traits, is_done, is_sound) = Default::default();
        self.0.push(Sandbox { key, is_generated, calls, is_done, is_sound, traits });
    }

    /// The sandbox that has this name now, with its number.
    pub fn find(&mut self, has_name: impl Fn(&String) -> bool) -> Option<(usize, &mut Sandbox)> {
        let numbered = self.0.iter_mut().enumerate().map(|(index, sandbox)| (index + 1, sandbox));
        numbered.rev().find(|(_, sandbox)| has_name(&sandbox.key.name)).filter(|(_, sandbox)| !sandbox.is_done)
    }

    /// Notes a CLI call. If it is a create, stop, start or delete, returns its sandbox.
    pub fn call(&mut self, words: &[String], flags: Vec<String>) -> Option<(usize, &mut Sandbox)> {
        let (number, sandbox) = self.find(|name| words.contains(name))?;
        let command: Vec<_> = words.iter().take(2).filter(|word| **word != sandbox.key.name).cloned().collect();
        sandbox.traits.insert(command.join(" "));
        let verb = TRACED.into_iter().find(|verb| command == ["sandbox", &verb.to_string()])?;
        sandbox.traits.extend(flags.into_iter().filter(|_| verb == Verb::Create));
        sandbox.calls.push(Call { verb, traits: sandbox.traits.clone(), trace: Vec::new() });
        Some((number, sandbox))
    }
}

impl Sandbox {
    pub fn verbs(&self) -> Vec<Verb> {
        self.calls.iter().map(|call| call.verb).collect()
    }
}
