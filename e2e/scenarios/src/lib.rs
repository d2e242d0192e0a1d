//! End-to-end scenarios for OpenShell sandboxes, one behaviour each.
//!
//! They hold on either generation of OpenShell, and share a gateway with anything else: each looks
//! only at its own sandboxes.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod commands;
mod labels;
mod lifecycle;
mod main_process;
mod network;
mod restart;
mod setup;

use sandbox_harness::scenario::Scenario;
use sandbox_harness::{Condition, Result, SandboxGuard, scenarios};

/// Every scenario. One that needs a setting that is missing is marked as ignored.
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
        commands::take_input_environment_and_a_folder,
        commands::can_be_expected_to_fail,
        commands::stream_their_lines,
        commands::show_their_output_after_a_timeout,
        commands::a_short_one_runs_to_its_end,
        main_process::gives_its_output_and_status,
        main_process::can_be_connected_to,
        main_process::an_early_exit_names_its_status,
        setup::environment_and_files_are_there_when_ready,
        setup::a_provider_gives_a_placeholder_for_its_credential,
        network::a_forwarded_port_answers,
        network::a_denial_is_logged,
    ];
    all.extend(restart::all());
    all.extend(needing(
        &["OPENSHELL_E2E_KUBE_CONTEXT", "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE"],
        scenarios![setup::kubernetes_has_the_resource_and_its_pods],
    ));
    all.extend(needing(
        &["OPENSHELL_E2E_HOST_GATEWAY_IP"],
        scenarios![network::a_new_policy_lets_a_sandbox_reach_this_machine],
    ));
    all
}

/// `scenarios`, ignored unless one of `variables` is set.
fn needing(variables: &[&str], scenarios: Vec<Scenario>) -> impl Iterator<Item = Scenario> {
    let is_set = variables.iter().any(|name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty()));
    let reason = format!("needs {}", variables[0]);
    scenarios.into_iter().map(move |scenario| if is_set { scenario } else { scenario.ignore(&reason) })
}

/// Waits until Kubernetes agrees with the gateway. A scenario that is not about races calls this
/// before it stops, starts or deletes, so that its request cannot meet a write by the controller.
async fn settle(sandbox: &SandboxGuard) -> Result<()> {
    sandbox.wait_until(Condition::settled()).await.map(drop)
}

/// A word that no other test uses, fit for a label value or a chosen name.
fn unique() -> String {
    format!("u{:.12}", uuid::Uuid::new_v4().simple().to_string())
}
