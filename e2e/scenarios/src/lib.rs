//! End-to-end scenarios for OpenShell sandboxes, one behaviour each.
//!
//! They hold on every supported release of OpenShell, and share a gateway with anything else: each looks
//! only at its own sandboxes.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod commands;
mod labels;
mod lifecycle;
mod lost_status;
mod main_process;
mod network;
mod production;
mod restart;
mod setup;

use sandbox_harness::scenario::{self, Scenario};
use sandbox_harness::{TestResult, faults};

/// Like [`sandbox_harness::scenarios`], but a failure names the defect of OpenShell that it shows.
macro_rules! scenarios {
    ($($body:path),* $(,)?) => {
        vec![$(Scenario::from_fn(stringify!($body), async |fixture| {
            $body(fixture).await.into_result().map_err(lost_status::name_if_seen)
        })),*]
    };
}

/// Every scenario. One that the lane or the gateway cannot run is marked as ignored, with the reason.
pub fn all() -> Vec<Scenario> {
    let contexts = ["OPENSHELL_E2E_KUBE_CONTEXT", "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE"];
    let with_a_cluster = scenarios![setup::kubernetes_has_the_resource_and_its_pods];
    let no_sessions = "needs exec, connect or upload, which this gateway's topology does not have";
    [
        without_sessions(),
        only_if(contexts.into_iter().any(is_set), "needs OPENSHELL_E2E_KUBE_CONTEXT", with_a_cluster),
        only_if(scenario::has_sessions(), no_sessions, with_sessions()),
    ]
    .concat()
}

fn without_sessions() -> Vec<Scenario> {
    let with_one = scenarios![
        labels::are_stored,
        labels::select_nothing_without_a_match,
        labels::an_invalid_key_is_refused,
        labels::an_invalid_value_is_refused,
        labels::survive_a_restart,
        labels::go_with_their_sandbox,
        lifecycle::reaches_ready,
        lifecycle::stop_is_idempotent,
        lifecycle::start_is_idempotent,
        lifecycle::exec_is_refused_while_stopped,
        lifecycle::delete_while_stopped,
        lifecycle::delete_while_provisioning,
        lifecycle::a_name_is_reusable_after_delete,
    ];
    [
        needing(4, scenarios![lifecycle::concurrent_creates]),
        needing(3, scenarios![labels::select_by_several]),
        needing(
            2,
            scenarios![labels::select_by_one, labels::no_selector_lists_all, lifecycle::a_taken_name_is_refused],
        ),
        with_one,
    ]
    .concat()
}

/// `scenarios`, each of which takes room for so many `sandboxes` at once.
fn needing(sandboxes: usize, scenarios: Vec<Scenario>) -> Vec<Scenario> {
    scenarios.into_iter().map(|scenario| scenario.sandboxes(sandboxes)).collect()
}

fn with_sessions() -> Vec<Scenario> {
    let anywhere = scenarios![
        lifecycle::exec_returns_both_streams,
        lifecycle::exec_returns_its_status,
        lifecycle::exec_keeps_arguments_whole,
        lifecycle::a_file_goes_up,
        lifecycle::a_file_comes_down,
        lifecycle::workspace_survives_a_restart,
        lifecycle::main_exit_is_terminal,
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
    let restarts = scenarios![restart::a_running_sandbox_survives, restart::a_stopped_sandbox_survives];
    let with_replicas = [
        scenarios![production::every_replica_serves_every_sandbox],
        if_restartable(scenarios![production::sandboxes_survive_a_killed_replica]),
    ];
    let (rollout, upgrade) =
        (scenarios![production::sandboxes_survive_a_rollout], scenarios![production::sandboxes_survive_an_upgrade]);
    let to_this_machine = scenarios![
        network::a_new_policy_lets_a_sandbox_reach_this_machine,
        network::a_credential_is_filled_in_on_its_way_out
    ];
    [
        anywhere,
        if_restartable(restarts),
        only_if(faults::replicas() > 1, "needs --replicas 2 or more", needing(2, with_replicas.concat())),
        only_if(faults::can_roll_gateway(), "needs a lane that installs the chart", needing(2, rollout)),
        only_if(
            faults::can_upgrade_gateway(),
            "needs SANDBOX_E2E_UPGRADE_CHART or SANDBOX_E2E_UPGRADE_IMAGE_TAG",
            needing(2, upgrade),
        ),
        only_if(
            ["OPENSHELL_E2E_HOST_GATEWAY_IP", "SANDBOX_E2E_RELAY"].into_iter().any(is_set),
            "needs OPENSHELL_E2E_HOST_GATEWAY_IP or a relay",
            to_this_machine,
        ),
    ]
    .concat()
}

fn if_restartable(scenarios: Vec<Scenario>) -> Vec<Scenario> {
    only_if(faults::can_restart_gateway(), "only a gateway that the lane started is restarted", scenarios)
}

/// `scenarios`, ignored for `reason` unless they `can_run`.
fn only_if(can_run: bool, reason: &str, scenarios: Vec<Scenario>) -> Vec<Scenario> {
    scenarios.into_iter().map(|scenario| if can_run { scenario } else { scenario.ignore(reason) }).collect()
}

fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| !value.trim().is_empty())
}

/// A word that no other test uses, fit for a label value or a chosen name.
fn unique() -> String {
    format!("u{:.12}", uuid::Uuid::new_v4().simple().to_string())
}
