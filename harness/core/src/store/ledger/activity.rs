//! What a ledger says is going on now, for a user who asks.

use super::LedgerContents;
use crate::model::claim::Claim;

impl LedgerContents {
    /// The name of each test that is running, with the sandboxes that it has now.
    pub fn running_tests(&self) -> Vec<(&str, Vec<&Claim>)> {
        let is_alive = self.locked && !self.is_orphaned;
        let running =
            self.attempts.iter().filter(|(_, attempt)| is_alive && !attempt.ended && !attempt.test.is_empty());
        let sandboxes_of =
            |id: &String| self.sandboxes().filter(|claim| claim.attempt == *id && claim.is_open()).collect();
        running.map(|(id, attempt)| (attempt.test.as_str(), sandboxes_of(id))).collect()
    }

    /// The sandbox that several tests share, if this is the ledger of one.
    pub fn shared_sandbox(&self) -> Option<&Claim> {
        self.sandboxes().find(|claim| self.share.is_some() && self.locked && claim.is_open())
    }

    /// Whether its tests have worked in `namespace`.
    pub fn has_used(&self, namespace: &str) -> bool {
        self.attempts.values().any(|attempt| attempt.baselines.contains_key(namespace))
            || self.claims.iter().flat_map(|claim| &claim.resource).any(|place| place.namespace == namespace)
    }
}
