//! Settings given in code.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use sandbox_harness_core::clients::settings::Overrides;
use sandbox_harness_core::policy::sweep::Scope;
use sandbox_harness_core::store::run_folder::Header;

use crate::{Fixture, Result};

/// Settings for one [`Fixture`]. Start with [`Fixture::builder`].
///
/// Each method overrides one environment variable, for this fixture alone, and its value is checked
/// as the variable's is. The variables still decide the rest.
///
/// ```no_run,test_harness
/// use std::time::Duration;
///
/// use sandbox_harness::{Fixture, FixtureBuilder};
///
/// fn impatient() -> FixtureBuilder {
///     Fixture::builder().operation_timeout(Duration::from_secs(30))
/// }
///
/// #[sandbox_harness::test(fixture = impatient())]
/// async fn starts_quickly(fixture: &Fixture) -> sandbox_harness::Result<()> {
///     fixture.sandbox().create().await.map(drop)
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens until `start` is awaited"]
pub struct FixtureBuilder {
    name: Option<String>,
    sandboxes: Option<usize>,
    overrides: Overrides,
}

impl FixtureBuilder {
    /// Names the test, for code that no test runner has named.
    pub fn name(self, test: impl Into<String>) -> Self {
        Self { name: Some(test.into()), ..self }
    }

    /// Takes room for so many sandboxes before the test begins, and keeps it until the end.
    ///
    /// Under a quota or `--max-sandboxes`, tests that each hold one sandbox and wait for another can block each other.
    /// With this they take turns. `#[sandbox_harness::test(sandboxes = 2)]` does the same.
    pub fn sandboxes(self, count: usize) -> Self {
        Self { sandboxes: Some(count), ..self }
    }

    /// The OpenShell CLI (`OPENSHELL_BIN`).
    pub fn cli(self, program: impl AsRef<Path>) -> Self {
        self.set("OPENSHELL_BIN", program.as_ref())
    }

    /// A gateway that the CLI knows by name (`OPENSHELL_GATEWAY`).
    pub fn gateway(mut self, name: &str) -> Self {
        // The CLI prefers an endpoint to a name.
        self.overrides.environment.unset("OPENSHELL_GATEWAY_ENDPOINT");
        self.set("OPENSHELL_GATEWAY", name)
    }

    /// The gateway's URL (`OPENSHELL_GATEWAY_ENDPOINT`).
    pub fn gateway_endpoint(self, url: &str) -> Self {
        self.set("OPENSHELL_GATEWAY_ENDPOINT", url)
    }

    /// The kubeconfig file (`KUBECONFIG`).
    pub fn kubeconfig(self, file: impl AsRef<Path>) -> Self {
        self.set("KUBECONFIG", file.as_ref())
    }

    /// The kubeconfig context of the gateway's cluster (`OPENSHELL_E2E_KUBE_CONTEXT`).
    pub fn context(mut self, context: &str) -> Self {
        // A lane sets this variable, which would take precedence.
        self.overrides.environment.unset("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE");
        self.set("OPENSHELL_E2E_KUBE_CONTEXT", context)
    }

    /// The namespace of the gateway's sandboxes (`OPENSHELL_E2E_SANDBOX_NAMESPACE`).
    pub fn namespace(self, namespace: &str) -> Self {
        self.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", namespace)
    }

    /// The workspace of a sandbox that names none (`OPENSHELL_WORKSPACE`).
    pub fn workspace(self, workspace: &str) -> Self {
        self.set("OPENSHELL_WORKSPACE", workspace)
    }

    /// The image of a sandbox that names none (`SANDBOX_E2E_IMAGE`).
    pub fn image(self, image: &str) -> Self {
        self.set("SANDBOX_E2E_IMAGE", image)
    }

    /// The address at which a sandbox reaches this machine (`OPENSHELL_E2E_HOST_GATEWAY_IP`).
    pub fn host_address(mut self, address: IpAddr) -> Self {
        self.overrides.host_address = Some(address);
        self
    }

    /// The deadline of each create, command and wait (`SANDBOX_E2E_OPERATION_TIMEOUT`).
    pub fn operation_timeout(mut self, timeout: Duration) -> Self {
        self.overrides.operation_timeout = Some(timeout);
        self
    }

    /// The deadline of each removal (`SANDBOX_E2E_DELETE_TIMEOUT`).
    pub fn delete_timeout(mut self, timeout: Duration) -> Self {
        self.overrides.delete_timeout = Some(timeout);
        self
    }

    /// How long the audit waits for Pods and volume claims to go (`SANDBOX_E2E_AUDIT_TIMEOUT`).
    pub fn audit_timeout(mut self, timeout: Duration) -> Self {
        self.overrides.audit_timeout = Some(timeout);
        self
    }

    /// Whether the audit ignores sandboxes that are not the test's own (`SANDBOX_E2E_AUDIT`).
    pub fn audit_owned_only(mut self, owned_only: bool) -> Self {
        self.overrides.scope = Some(if owned_only { Scope::Owned } else { Scope::Namespace });
        self
    }

    /// Whether a failed test's sandboxes stay (`SANDBOX_E2E_KEEP`).
    pub fn keep_failed(mut self, keep: bool) -> Self {
        self.overrides.keep_failed = Some(keep);
        self
    }

    /// Whether warnings about the gateway fail the test (`SANDBOX_E2E_STRICT`).
    pub fn strict(mut self, strict: bool) -> Self {
        self.overrides.strict = Some(strict);
        self
    }

    /// The folder for evidence (`SANDBOX_E2E_ARTIFACTS`). A run reports only the tests in its own.
    pub fn artifacts(self, folder: impl AsRef<Path>) -> Self {
        self.set("SANDBOX_E2E_ARTIFACTS", folder.as_ref())
    }

    /// Starts the fixture, as [`Fixture::start`] does.
    pub async fn start(self) -> Result<Fixture> {
        let mut header = Header::of_current_test();
        header.test = self.name.unwrap_or(header.test);
        Fixture::start_as(header, self.overrides).await?.with_room_for(self.sandboxes).await
    }

    fn set(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.overrides.environment.set(variable, value);
        self
    }
}
