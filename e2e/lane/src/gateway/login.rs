//! Whether the gateway takes the lane's client certificate for a login.
//!
//! OpenShell 0.1.0 to 0.1.2 do not, and nothing in their chart's values says so. They need
//! `allowUnauthenticatedUsers`, which on a later gateway would let anybody in. So the lane installs without it, and asks.

use anyhow::Result;
use sandbox_harness_core::Error;
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::model::upstream::chart::ALLOW_UNAUTHENTICATED;

use super::values::ChartValues;
use super::{connect, mutual_tls};
use crate::LaneHandle;

/// The values file that says whether a login is needed. It follows the lane's defaults, and the user's files follow it.
pub const VALUES: &str = "login";

/// Changes that file in `folder`, so that the next install asks for no login.
pub fn waive(lane: &LaneHandle, values: &ChartValues, folder: &str) -> Result<()> {
    lane.write(&format!("{folder}/{VALUES}.json"), values.with_only(ALLOW_UNAUTHENTICATED, true)?.to_string()).map(drop)
}

/// Whether the gateway refuses the certificate as a login, although its handshake demands one. Only then does it stay
/// closed once it asks for no login. Any other refusal is an error.
pub fn must_be_waived(lane: &mut LaneHandle) -> Result<bool> {
    connect::forward(lane)?;
    let answer = match connect::await_answer(lane) {
        Ok(()) => Ok(false),
        Err(error) if !error.downcast_ref::<Error>().is_some_and(|error| error.is(Complaint::NotLoggedIn)) => {
            Err(error)
        }
        // A caller with no certificate is told that it has no login only if the handshake has let it through.
        Err(error) => match mutual_tls::check_refusal(lane)? {
            Complaint::NotLoggedIn => Err(error),
            _ => Ok(true),
        },
    };
    lane.forward = None;
    answer
}
