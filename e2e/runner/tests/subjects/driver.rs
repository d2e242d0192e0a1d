//! How a subject takes its settings from the cluster test that drives it, and meets it at a pause.

use std::time::Duration;

use sandbox_harness::{Fixture, Result, SandboxBuilder, SandboxGuard};
use sandbox_harness_core::clients::environment::Environment;

pub fn setting(name: &str) -> Option<String> {
    Environment::default().text(name)
}

/// Tells the driver that `point` is reached.
pub fn announce(point: &str, text: &str) {
    let folder = Environment::default().path("SUBJECT_DIR").expect("a cluster test runs this");
    std::fs::write(folder.join("next"), text)
        .and_then(|()| std::fs::rename(folder.join("next"), folder.join(point)))
        .expect("it can write");
}

/// Announces `point`, and waits for the driver's word.
pub async fn pause(point: &str, text: &str) {
    announce(point, text);
    let go = Environment::default().path("SUBJECT_DIR").unwrap_or_default().join(format!("{point}.go"));
    until(|| go.exists()).await;
}

pub async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(3600), poll).await.expect("the driver answers");
}

/// A sandbox with the name and workspace that the driver asks for, if any.
pub fn described(fixture: &Fixture) -> SandboxBuilder {
    let builder = setting("SUBJECT_NAME").into_iter().fold(fixture.sandbox(), SandboxBuilder::name);
    setting("SUBJECT_WORKSPACE").into_iter().fold(builder, SandboxBuilder::workspace)
}

/// A fixture, which also has a workspace with a profile and a provider in it if the driver asks for them.
pub async fn start() -> Result<Fixture> {
    let fixture = Fixture::start().await?;
    if setting("SUBJECT_EXTRAS").is_some() {
        let workspace = fixture.workspace().create().await?;
        let yaml = "id: mine\r\ndisplay_name: Mine\r\ncredentials: [{ name: key, env_vars: [KEY] }]\r\n";
        let profile = fixture.profile(yaml).workspace(workspace.name()).create().await?;
        fixture
            .provider(profile.name())
            .credential("KEY", "not-a-real-key")
            .workspace(workspace.name())
            .create()
            .await?;
    }
    Ok(fixture)
}

pub async fn with_sandbox() -> Result<(Fixture, SandboxGuard)> {
    let fixture = start().await?;
    let sandbox = described(&fixture).create().await?;
    announce("created", sandbox.name());
    Ok((fixture, sandbox))
}
