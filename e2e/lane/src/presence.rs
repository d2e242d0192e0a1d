//! Who has a connection to a lane. An open connection is a live user, and the system closes it if that user dies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sandbox_harness_core::util::threads::lock;

#[derive(Clone, Default)]
pub struct Presence(Arc<Mutex<Users>>);

#[derive(Default)]
struct Users {
    present: BTreeMap<u64, String>,
    /// How many have come or gone.
    changes: u64,
}

/// Lists one user until it is dropped.
pub struct Present {
    presence: Presence,
    number: u64,
}

impl Presence {
    pub fn enter(&self, who: String) -> Present {
        let mut users = lock(&self.0);
        users.changes += 1;
        let number = users.changes;
        users.present.insert(number, who);
        Present { presence: self.clone(), number }
    }

    pub fn list(&self) -> Vec<String> {
        lock(&self.0).present.values().cloned().collect()
    }

    /// A number that changes whenever a user comes or goes.
    pub fn changes(&self) -> u64 {
        lock(&self.0).changes
    }
}

impl Drop for Present {
    fn drop(&mut self) {
        let mut users = lock(&self.presence.0);
        users.changes += 1;
        users.present.remove(&self.number);
    }
}
