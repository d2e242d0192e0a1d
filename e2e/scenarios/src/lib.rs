//! End-to-end scenarios for OpenShell sandboxes, one behaviour each, and a hunt for [`races`].
//!
//! They hold on either generation of OpenShell, and share a gateway with anything else: each looks
//! only at its own sandboxes.

mod labels;
mod lifecycle;
pub mod races;
mod restart;

use sandbox_harness::scenario::Scenario;
use sandbox_harness::{Condition, Result, SandboxGuard, scenarios};

/// Every scenario.
pub fn all() -> Vec<Scenario> {
    let mut all = scenarios![
        labels::are_stored,
        labels::select_by_one,
        labels::select_by_several,
        labels::select_nothing_without_a_match,
        labels::no_selector_lists_all,
        labels::an_invalid_key_is_refused,
        labels::an_invalid_value_is_refused,
        labels::survive_a_restart,
        labels::go_with_their_sandbox,
        lifecycle::reaches_ready,
        lifecycle::exec_returns_both_streams,
        lifecycle::exec_returns_its_status,
        lifecycle::exec_keeps_arguments_whole,
        lifecycle::a_file_goes_up,
        lifecycle::a_file_comes_down,
        lifecycle::workspace_survives_a_restart,
        lifecycle::stop_is_idempotent,
        lifecycle::start_is_idempotent,
        lifecycle::exec_is_refused_while_stopped,
        lifecycle::delete_while_stopped,
        lifecycle::delete_while_provisioning,
        lifecycle::main_exit_is_terminal,
        lifecycle::a_taken_name_is_refused,
        lifecycle::a_name_is_reusable_after_delete,
        lifecycle::concurrent_creates,
    ];
    all.extend(restart::all());
    all
}

/// Waits until Kubernetes agrees with the gateway. A scenario that is not about races calls this
/// before it stops, starts or deletes, so that its request cannot meet a write by the controller.
async fn settle(sandbox: &SandboxGuard) -> Result<()> {
    sandbox.wait_until(Condition::settled()).await.map(drop)
}

/// A word that no other test uses, fit for a label value or a chosen name.
fn unique() -> String {
    std::iter::repeat_with(fastrand::lowercase).take(14).collect()
}
