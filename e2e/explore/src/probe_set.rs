//! One attempt that holds many sandboxes under test, for `sandbox-e2e explore` and `races`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandbox_harness_core::attempt::Attempt;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::attempt::sandbox::create;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::room::RoomWish;
use sandbox_harness_core::model::timeline::{Outcome, Timeline};
use sandbox_harness_core::store::run_folder::Header;
use sandbox_harness_core::util::threads::Cancel;
use sandbox_harness_core::{Error, Result};
use serde::de::DeserializeOwned;

/// A fixture that blocks, and hands out [`Probe`]s. Its sandboxes go as any test's do.
pub struct ProbeSet {
    attempt: Arc<Attempt>,
    cancel: Cancel,
}

impl ProbeSet {
    /// Begins an attempt with this name.
    pub fn begin(name: String) -> Result<Self> {
        Ok(Self { attempt: Attempt::begin(&Header::of_program(name), true)?, cancel: Cancel::default() })
    }

    /// Waits until no other test uses the lane's gateway, and keeps it so.
    pub fn be_alone(&self) -> Result<()> {
        self.attempt.context().lane().be_alone()
    }

    /// Stops counting as a test, so that those which it runs may have the gateway to themselves.
    pub fn stand_aside(&self) {
        self.attempt.context().lane().leave();
    }

    pub fn settings(&self) -> &Settings {
        self.attempt.settings()
    }

    /// For how many sandboxes the run has room, if that is limited.
    pub fn room(&self) -> Result<Option<usize>> {
        self.attempt.context().lane().room(self.settings(), self.attempt.test(), RoomWish::Size, &self.cancel)
    }

    /// Claims a fresh name and waits for room, for a sandbox that the probe is yet to create.
    pub fn probe(&self) -> Result<Probe> {
        if self.is_cancelled() {
            return Err(Error::Failed("interrupted".into()));
        }
        let sandbox = self.attempt.claim_new(None, &self.attempt.settings().workspace)?;
        create::await_room(&sandbox, RoomWish::TakeOneOfMany, &self.cancel)?;
        Ok(Probe { sandbox, cancel: self.cancel.clone() })
    }

    /// Sends an order to the lane.
    pub fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        self.attempt.context().lane().ask(order)
    }

    /// When the gateway's last background pass got its list.
    pub fn last_pass(&self) -> Result<Option<SystemTime>> {
        self.attempt.context().lane().last_pass()
    }

    /// Waits for its next one, and says whether that came within `limit`.
    pub fn await_pass(&self, limit: Duration) -> Result<bool> {
        self.attempt.context().lane().await_pass(limit, &self.cancel)
    }

    /// The lines of the gateway's log about one sandbox, or why they could not be read.
    pub fn gateway_log(&self, name: &str, id: Option<String>) -> Vec<String> {
        let words = [name.to_owned()].into_iter().chain(id).collect();
        self.ask(&Order::GatewayLog(words)).unwrap_or_else(|error| vec![error.to_string()])
    }

    /// Kills the gateway, or one `replica`, and waits until it answers again.
    pub fn restart_gateway(&self, replica: Option<usize>) -> Result<()> {
        self.attempt.context().restart_gateway(replica)
    }

    /// Ends every probe's calls and waits, but no removal.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// The events of all its sandboxes.
    pub fn timeline(&self) -> Timeline {
        self.attempt.timeline()
    }

    /// Removes the sandboxes that remain, and audits.
    pub fn finish(&self) -> Result<()> {
        self.attempt.end(Outcome::Passed, None)
    }
}
