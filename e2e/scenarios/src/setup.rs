//! What a sandbox can be given when it is created, and how Kubernetes sees it.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use sandbox_harness::{Condition, Fixture, ResourceHandle, Result};

pub async fn environment_and_files_are_there_when_ready(fixture: &Fixture) -> Result<()> {
    let local = tempfile::NamedTempFile::new()?;
    fs::write(&local, "up\n")?;
    let main = r#"test -s /sandbox/in && echo "$WHO" > /sandbox/out; exec sleep 600"#;
    let sandbox = fixture
        .sandbox()
        .command(["sh", "-c", main])
        .env("WHO", "me")
        .upload(&local, "/sandbox/in")
        .ready_when(Condition::succeeds(["test", "-s", "/sandbox/out"]))
        .create()
        .await?;

    assert_eq!(sandbox.exec(["cat", "/sandbox/in", "/sandbox/out"]).await?.stdout(), "up\nme\n");
    Ok(())
}

pub const KEY: &str = "not-a-real-key";

/// A provider whose `API_KEY` may go to the endpoint with these fields.
pub async fn provider_for(fixture: &Fixture, endpoint: &str) -> Result<ResourceHandle> {
    let credential = "name: key, env_vars: [API_KEY], required: true, auth_style: bearer, header_name: authorization";
    let yaml = format!(
        "display_name: Test\ncredentials: [{{ {credential} }}]\nendpoints: [{{ {endpoint} }}]\nbinaries: [/usr/bin/perl]"
    );
    let profile = fixture.profile(yaml).create().await?;
    fixture.provider(profile.name()).credential("API_KEY", KEY).create().await
}

pub async fn a_provider_gives_a_placeholder_for_its_credential(fixture: &Fixture) -> Result<()> {
    let provider = provider_for(fixture, "host: api.example.test, port: 443, protocol: rest, access: full").await?;

    let seen = fixture.sandbox().provider(provider.name()).run(["printenv", "API_KEY"]).await?;
    assert!(seen.stdout().starts_with("openshell:resolve:env:"), "{seen:?}");
    Ok(())
}

pub async fn kubernetes_has_the_resource_and_its_pods(fixture: &Fixture) -> anyhow::Result<()> {
    let sandbox = fixture.sandbox().ready_when(Condition::settled()).create().await?;

    let labels = &sandbox.resource().await?["metadata"]["labels"];
    assert_eq!(labels["openshell.ai/sandbox-id"], sandbox.id().await?);
    assert_eq!(labels["openshell.ai/sandbox-workspace"], sandbox.workspace());

    let pod: Pod = serde_json::from_value(sandbox.pods().await?.remove(0))?;
    let pods = kube::Api::<Pod>::namespaced(fixture.kube()?, pod.metadata.namespace.as_deref().unwrap_or_default());
    assert_eq!(pods.get(pod.metadata.name.as_deref().unwrap_or_default()).await?.metadata.uid, pod.metadata.uid);

    let image = pod.spec.and_then(|spec| spec.containers.into_iter().next()?.image).unwrap_or_default();
    let _same_image = fixture.sandbox().image(image).create().await?;

    sandbox.stop().await?;
    sandbox.wait_until(Condition::settled()).await?;
    assert_eq!(sandbox.pods().await?.len(), 0);
    Ok(())
}
