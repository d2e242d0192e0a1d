//! The scenarios as a test binary, for `cargo test` and nextest.

use std::process::ExitCode;

use sandbox_harness::scenario;

fn main() -> ExitCode {
    // An `openshell` on PATH may lead to somebody's real gateway, so that alone is no invitation.
    let asked = ["SANDBOX_E2E_RUN", "OPENSHELL_BIN", "OPENSHELL_E2E_KUBE_CONTEXT", "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE"]
        .into_iter()
        .any(|name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty()));
    let scenarios = sandbox_scenarios::all().into_iter().map(|scenario| {
        if asked { scenario } else { scenario.ignore("needs a cluster and a gateway: run `scripts/mise run e2e`") }
    });
    scenario::main(scenarios.collect())
}
