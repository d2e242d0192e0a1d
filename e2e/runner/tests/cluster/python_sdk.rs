//! OpenShell's own Python SDK works on the local lane, as each version that the simulator follows.

use std::path::Path;

use test_case::test_case;

use crate::support::World;

const ENVIRONMENTS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/python");
const SUITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/test_sdk.py");

#[test_case("0.0", "0.0.111", " 3 passed, 2 skipped"; "pinned")]
#[test_case("0.1", "0.1", " 5 passed"; "newest")]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_sdk_creates_uses_and_deletes_a_sandbox(sdk: &str, simulated: &str, counts: &str) {
    let python = Path::new(ENVIRONMENTS).join(sdk).join("bin/python");
    assert!(python.exists(), "{} is missing: run scripts/python-envs", python.display());
    let world = World::new();
    let run = world.e2e(["run", "--lane", "local", "--"]).args([python]);
    // Neither Python nor pytest may leave a cache in the checkout.
    let run = run.args(["-B", "-m", "pytest", "-p", "no:cacheprovider", SUITE]);
    let done = run.env("SANDBOX_SIM_VERSION", simulated).run().passes();
    assert!(done.stdout.contains(counts), "{}", done.stdout);
}
