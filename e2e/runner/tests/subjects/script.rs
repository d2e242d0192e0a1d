//! The soak's subject: it takes the steps in `SUBJECT_STEPS`, and the last of them is its ending.

use std::io::Write;
use std::time::Duration;

use sandbox_harness::{Error, Fixture, Result, SandboxGuard};

use crate::driver::setting;
use crate::escapes::fork_a_daemon;

/// Tells the driver that something with this name exists now.
fn made(kind: &str, name: &str) -> Result<()> {
    let path = format!("{}/made", setting("SUBJECT_DIR").unwrap_or_default());
    Ok(std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)?
        .write_all(format!("{kind} {name}\n").as_bytes())?)
}

struct Script<'a> {
    fixture: &'a Fixture,
    workspace: String,
    provider: Option<String>,
    sandboxes: Vec<SandboxGuard>,
}

impl Script<'_> {
    async fn take(&mut self, step: &str) -> Result<()> {
        let fixture = self.fixture;
        let builder = fixture.sandbox().workspace(&self.workspace);
        let builder = self.provider.iter().fold(builder, |builder, provider| builder.provider(provider));
        let (verb, name) = step.split_once('=').unwrap_or((step, ""));
        match (verb, self.sandboxes.last()) {
            ("workspace", _) => {
                (self.workspace, self.provider) = (fixture.workspace().create().await?.name().into(), None);
                made("extra", &self.workspace)?;
            }
            ("provider", _) => {
                let profile = fixture.profile("display_name: Soak").workspace(&self.workspace).create().await?;
                let provider =
                    fixture.provider(profile.name()).credential("KEY", "not-a-real-key").workspace(&self.workspace);
                made("extra", self.provider.insert(provider.create().await?.name().into()))?;
            }
            ("defer", _) => {
                fixture.defer_openshell(["workspace", "delete", name]).await?;
                fixture.openshell(["workspace", "create", "--name", name]).await?;
                made("extra", name)?;
            }
            ("create", _) => self.hold(builder.create().await?)?,
            ("begin", _) => self.hold(builder.begin().await?)?,
            ("chosen", _) => self.hold(builder.name(name).create().await?)?,
            ("reserve", _) => {
                let sandbox = fixture.reserve().await?;
                fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await?;
                self.hold(sandbox)?;
            }
            ("adopt", _) => drop(fixture.adopt(name).await),
            ("stray", _) => {
                let sandbox = fixture.sandbox().create().await?;
                sandbox.delete().await?;
                let name = if name.is_empty() { sandbox.name() } else { name };
                fixture.openshell(["sandbox", "create", "--detach", "--name", name]).await?;
            }
            ("exec", Some(sandbox)) => drop(sandbox.exec(["true"]).await?),
            ("intrude", Some(sandbox)) => drop(sandbox.exec(["touch", "intruder"]).await),
            ("sleep", _) => tokio::time::sleep(Duration::from_secs(1)).await,
            ("stop", Some(sandbox)) => sandbox.stop().await?,
            ("delete", Some(sandbox)) => sandbox.delete().await?,
            ("drop-in-task", _) => {
                let sandbox = self.sandboxes.pop();
                tokio::task::spawn_blocking(move || drop(sandbox));
            }
            ("chdir", _) => std::env::set_current_dir("/")?,
            ("fork", _) => drop(fork_a_daemon(5)),
            ("empty-state", _) => drop(std::fs::remove_dir_all(setting("SANDBOX_E2E_STATE_DIR").unwrap_or_default())),
            ("exec" | "intrude" | "stop" | "delete", None) => {}
            _ => panic!("there is no step {step}"),
        }
        Ok(())
    }

    fn hold(&mut self, sandbox: SandboxGuard) -> Result<()> {
        // The resource's name, because another workspace may have a sandbox of the same name.
        made("sandbox", &format!("{}--{}", sandbox.workspace(), sandbox.name()))?;
        self.sandboxes.push(sandbox);
        Ok(())
    }
}

#[tokio::test]
async fn run() -> Result<()> {
    let steps = setting("SUBJECT_STEPS").expect("the driver gives steps");
    let (steps, ending) = steps.rsplit_once(' ').expect("there is a step and an ending");
    let fixture = Fixture::start().await?;
    let mut script = Script { fixture: &fixture, workspace: "default".into(), provider: None, sandboxes: Vec::new() };
    let take_all = async {
        for step in steps.split(' ') {
            script.take(step).await?;
        }
        Ok::<_, Error>(())
    };
    match ending.strip_prefix("cancel-after=").and_then(|millis| millis.parse().ok()) {
        Some(millis) => tokio::time::timeout(Duration::from_millis(millis), take_all).await.unwrap_or(Ok(()))?,
        None => take_all.await?,
    }
    let sandboxes = script.sandboxes;
    match ending {
        "return" => return Ok(()),
        "error" => return Err(Error::Failed("on purpose".into())),
        "panic" => panic!("on purpose"),
        "exit" => std::process::exit(0),
        "abort" => std::process::abort(),
        "forget" => {
            std::mem::forget((sandboxes, fixture));
            return Ok(());
        }
        _ => {}
    }
    fixture.finish().await
}
