//! What the supervisor does about each call that the gateway proxy shows it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_e2e_proxy::gateway::{Caller, Effect, HeldCall, Peer, Report, Witness};
use sandbox_harness_core::attempt::proxied::{Answer, ProxiedRun, ScopeKind, TestScope};
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::model::names;
use sandbox_harness_core::model::room::Wait;
use sandbox_harness_core::model::timeline::{Verb, What};

use super::room::{Ask, Holder, Need, Room};
use super::scopes::{Origin, Scopes};

#[derive(Clone)]
pub struct RunWitness {
    pub proxied: Arc<ProxiedRun>,
    pub scopes: Arc<Scopes>,
    pub room: Arc<Room>,
    pub owns_gateway: bool,
    /// For the wait for room, and again for the gateway's answer.
    pub timeout: Duration,
}

struct Connection {
    witness: RunWitness,
    origin: Origin,
}

impl Witness for RunWitness {
    fn identify(&self, peer: Peer) -> Arc<dyn Caller> {
        Arc::new(Connection { witness: self.clone(), origin: self.scopes.origin(peer.process()) })
    }
}

impl Caller for Connection {
    fn called(&self, method: &str, verb: Verb, sandbox: Option<String>) -> Report {
        match self.witness.scopes.of(&self.origin) {
            Ok(scope) => Box::new(scope.called(method, verb, sandbox)),
            Err(_) => Box::new(drop),
        }
    }

    fn oversee(&self, call: &mut HeldCall) -> Result<()> {
        let (witness, scope) = (&self.witness, self.witness.scopes.of(&self.origin)?);
        match call.effect {
            Effect::Creates if call.subjects.iter().any(|item| item.noun == Noun::Sandbox) => {
                witness.create_sandbox(&scope, call)
            }
            Effect::Creates => witness.create(&scope, call, |_| ()),
            Effect::DeletesASandbox => witness.delete(&scope, call),
            Effect::ChangesProfiles | Effect::None => {
                call.send(witness.timeout);
                witness.proxied.profiles_changed();
                Ok(())
            }
        }
    }
}

impl RunWitness {
    fn create_sandbox(&self, scope: &Arc<TestScope>, call: &mut HeldCall) -> Result<()> {
        // The gateway may choose another name, or refuse this one as taken.
        let (holder, placeholder) = (Holder::of_scope(scope), names::random(12));
        let is_sequential = scope.description.kind == ScopeKind::Test;
        let ask = Ask {
            holder,
            test: scope.description.name.clone(),
            need: Need::Sandbox(placeholder.clone()),
            is_sequential,
        };
        if let Some(Wait { waited, why }) = self.room.take(ask, self.timeout, || call.is_abandoned(), || ())? {
            scope.note(None, What::WaitedForRoom { waited, why });
        }
        let created = self.create(scope, call, |answer| {
            if let Answer::Made(made) = answer {
                made.iter().for_each(|item| self.room.rename(holder, &placeholder, &item.name));
            }
        });
        self.room.give(Some(holder), &placeholder);
        created
    }

    fn create(&self, scope: &TestScope, call: &mut HeldCall, answered: impl FnOnce(&Answer)) -> Result<()> {
        let mut creation = self.proxied.begin_create(scope, &call.subjects)?;
        let (_, answer) = call.send(self.timeout);
        creation.answered(&answer);
        answered(&answer);
        call.reply();
        creation.publish();
        Ok(())
    }

    fn delete(&self, scope: &TestScope, call: &mut HeldCall) -> Result<()> {
        let sandbox = call.subjects.first().context("it names no sandbox")?.clone();
        if names::check(&sandbox.name).is_ok() {
            self.proxied.begin_delete(scope, &sandbox, self.owns_gateway)?;
        }
        let (status, _) = call.send(self.timeout);
        let deletion = (status == Some(0)).then(|| self.proxied.deletion_of(&sandbox)).flatten();
        if deletion.is_some() {
            // Its Pods count as somebody else's until they have gone.
            self.room.give(None, &sandbox.name);
        }
        call.reply();
        deletion.into_iter().for_each(|follow| follow());
        Ok(())
    }
}
