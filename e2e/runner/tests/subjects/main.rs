//! Tests as users write them, most of which end badly on purpose. The cluster tests run each as a
//! child process, and meet it at its pauses.

mod readme;

use std::sync::OnceLock;
use std::time::Duration;

use sandbox_harness::timeline::{Verb, What};
use sandbox_harness::tooling::Environment;
use sandbox_harness::{Error, Fixture, Phase, Result, SandboxBuilder, SandboxGuard, compat, invariants};

fn setting(name: &str) -> Option<String> {
    Environment::default().text(name)
}

/// Tells the driver that `point` is reached.
fn announce(point: &str, text: &str) {
    let folder = Environment::default().path("SUBJECT_DIR").expect("a cluster test runs this");
    std::fs::write(folder.join("next"), text)
        .and_then(|()| std::fs::rename(folder.join("next"), folder.join(point)))
        .expect("it can write");
}

/// Announces `point`, and waits for the driver's word.
async fn pause(point: &str, text: &str) {
    announce(point, text);
    let go = Environment::default().path("SUBJECT_DIR").unwrap_or_default().join(format!("{point}.go"));
    until(|| go.exists()).await;
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(300), poll).await.expect("the driver answers");
}

/// A sandbox with the name and workspace that the driver asks for, if any.
fn described(fixture: &Fixture) -> SandboxBuilder {
    let builder = setting("SUBJECT_NAME").into_iter().fold(fixture.sandbox(), SandboxBuilder::name);
    setting("SUBJECT_WORKSPACE").into_iter().fold(builder, SandboxBuilder::workspace)
}

async fn with_sandbox() -> Result<(Fixture, SandboxGuard)> {
    let fixture = Fixture::start().await?;
    let sandbox = described(&fixture).create().await?;
    announce("created", sandbox.name());
    Ok((fixture, sandbox))
}

mod ends {
    use super::*;

    #[tokio::test]
    async fn with_explicit_cleanup() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        sandbox.delete().await?;
        fixture.finish().await
    }

    #[tokio::test]
    async fn by_returning() -> Result<()> {
        with_sandbox().await.map(drop)
    }

    #[tokio::test]
    async fn with_an_error() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        sandbox.exec(["sh", "-c", "echo on purpose >&2; exit 3"]).await?;
        fixture.finish().await
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn with_a_panic() {
        let _held = with_sandbox().await.unwrap();
        panic!("on purpose");
    }

    #[tokio::test]
    async fn with_a_failed_create() -> Result<()> {
        let fixture = Fixture::start().await?;
        described(&fixture).command(["false"]).create().await?.wait_for(Phase::Stopped).await.map(drop)
    }

    #[tokio::test]
    async fn with_a_cancelled_create() -> Result<()> {
        let fixture = Fixture::start().await?;
        let is_create = |what: &What| matches!(what, What::Called { verb: Verb::Create, .. });
        tokio::select! {
            biased;
            () = until(|| fixture.timeline().events().iter().any(|event| is_create(&event.what))) => {}
            created = described(&fixture).command(["sleep", "600"]).create() => panic!("it was not cancelled: {created:?}"),
        }
        fixture.finish().await
    }

    #[tokio::test]
    async fn with_exit() {
        let _held = with_sandbox().await.unwrap();
        std::process::exit(3);
    }

    #[tokio::test]
    async fn with_abort() {
        let _held = with_sandbox().await.unwrap();
        std::process::abort();
    }

    #[tokio::test]
    async fn with_forget() -> Result<()> {
        with_sandbox().await.map(std::mem::forget)
    }

    #[tokio::test]
    async fn with_a_static() {
        static SHARED: OnceLock<compat::SandboxGuard> = OnceLock::new();
        SHARED.set(compat::SandboxGuard::create(&[]).await.unwrap()).unwrap();
    }

    /// For signals and timeouts.
    #[tokio::test]
    async fn never() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        sandbox.exec(["sleep", "300"]).await?;
        fixture.finish().await
    }

    #[test]
    fn outside_any_runtime() -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let (fixture, sandbox) = runtime.block_on(with_sandbox())?;
        drop(runtime);
        std::thread::spawn(move || drop(sandbox)).join().unwrap();
        assert!(fixture.timeline().events().iter().any(|event| event.what == What::Removed { rescued: false }));
        Ok(())
    }
}

mod waits {
    use super::*;

    #[tokio::test]
    async fn with_a_sandbox() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        pause("ready", sandbox.name()).await;
        drop(sandbox);
        announce("dropped", "");
        fixture.finish().await
    }

    #[tokio::test]
    async fn with_a_bare_guard() {
        let sandbox = compat::SandboxGuard::create(&[]).await.unwrap();
        pause("ready", &sandbox.name).await;
        assert_eq!(setting("SUBJECT_PANICS"), None, "on purpose");
    }

    #[tokio::test]
    async fn with_nothing() -> Result<()> {
        let fixture = Fixture::start().await?;
        pause("ready", "").await;
        fixture.finish().await
    }

    #[tokio::test]
    async fn with_nothing_too() -> Result<()> {
        let fixture = Fixture::start().await?;
        pause("ready", "").await;
        fixture.finish().await
    }

    #[tokio::test]
    async fn and_then_restarts() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        pause("ready", sandbox.name()).await;
        sandbox.stop().await?;
        sandbox.start().await?;
        until(|| fixture.timeline().to_string().contains("is gone")).await;
        let verdict = fixture.assert(invariants::ALL);
        fixture.finish_with(verdict).await
    }
}

/// Three tests in one process, of which the leaky one ends last.
mod threads {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    static FINISHED: AtomicUsize = AtomicUsize::new(0);
    static LEAKED: OnceLock<()> = OnceLock::new();

    async fn neighbour(name: &str) -> Result<()> {
        let fixture = Fixture::start().await?;
        let _sandbox = fixture.sandbox().name(name).create().await?;
        until(|| LEAKED.get().is_some()).await;
        let result = fixture.finish().await;
        FINISHED.fetch_add(1, SeqCst);
        result
    }

    #[tokio::test]
    async fn first_neighbour() -> Result<()> {
        neighbour("first").await
    }

    #[tokio::test]
    async fn second_neighbour() -> Result<()> {
        neighbour("second").await
    }

    #[tokio::test]
    async fn leaky() -> Result<()> {
        let fixture = Fixture::start().await?;
        while fixture.list(&[]).await?.len() < 2 {}
        fixture.openshell(["sandbox", "create", "--detach", "--name", "raw"]).await?;
        LEAKED.get_or_init(|| ());
        until(|| FINISHED.load(SeqCst) == 2).await;
        fixture.finish().await
    }
}

mod uses {
    use super::*;

    #[tokio::test]
    async fn keep() -> Result<()> {
        let (fixture, sandbox) = with_sandbox().await?;
        sandbox.keep();
        let _another = fixture.sandbox().create().await?;
        if setting("SUBJECT_WAITS").is_some() {
            pause("ready", sandbox.name()).await;
        }
        fixture.finish().await
    }

    #[tokio::test]
    async fn a_create_that_fails_and_goes_on() -> Result<()> {
        let fixture = Fixture::start().await?;
        assert!(described(&fixture).create().await.is_err());
        fixture.finish().await
    }

    #[tokio::test]
    async fn reserve() -> Result<()> {
        let fixture = Fixture::start().await?;
        let sandbox = fixture.reserve().await?;
        fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await?;
        setting("SUBJECT_KEEPS").inspect(|_| sandbox.keep());
        fixture.finish().await
    }

    #[tokio::test]
    async fn reserve_adopt_and_defer() -> Result<()> {
        let fixture = Fixture::start().await?;
        let reserved = fixture.reserve().await?;
        for name in [reserved.name(), "by-hand"] {
            fixture.openshell(["sandbox", "create", "--detach", "--name", name]).await?;
        }
        let _adopted = fixture.adopt("by-hand").await?;
        assert!(matches!(fixture.adopt("missing").await, Err(Error::NotFound(_))));
        assert_eq!(
            fixture.adopt("e2e-zzzzzz-aaaaaaaa").await.unwrap_err().to_string(),
            "sandbox e2e-zzzzzz-aaaaaaaa belongs to run zzzzzz"
        );

        // The workspace cannot be deleted while it has a sandbox.
        fixture.openshell(["workspace", "create", "--name", "team"]).await?;
        fixture.defer("delete the workspace", fixture.openshell(["workspace", "delete", "team"]));
        let _inside = fixture.sandbox().args(["--workspace=team", "--name", "inside"]).create().await?;
        assert_eq!(fixture.list_in("team", &[]).await?[0].name, "inside");
        fixture.finish().await
    }

    #[tokio::test]
    async fn cleanups_that_fail() -> Result<()> {
        let fixture = Fixture::start().await?;
        fixture.defer("fail", async { Err::<(), _>("on purpose") });
        fixture.defer("hang", std::future::pending::<Result<()>>());
        fixture.defer::<(), Error>("panic", async { panic!("on purpose") });
        fixture.finish().await
    }

    #[tokio::test]
    async fn bad_requests() -> Result<()> {
        let fixture = Fixture::start().await?;
        let builders = [
            fixture.sandbox().name("--all"),
            fixture.sandbox().label("a=b", "c"),
            fixture.sandbox().args(["--gateway", "prod"]),
            fixture.sandbox().args(["--name"]),
            fixture.sandbox().workspace("missing").name("db"),
        ];
        for builder in builders {
            println!("Error: {}", builder.create().await.unwrap_err());
        }
        fixture.finish().await
    }

    #[tokio::test]
    async fn deadlines() -> Result<()> {
        let fixture = Fixture::start().await?;
        let sandbox = fixture.sandbox().timeout(Duration::from_secs(5)).create().await?;
        let (exec, wait) = tokio::join!(sandbox.exec(["sleep", "300"]), sandbox.wait_for(Phase::Stopped));
        println!("Error: {}\nError: {}", exec.unwrap_err(), wait.unwrap_err());
        fixture.finish().await
    }

    #[tokio::test]
    async fn every_page() -> Result<()> {
        let fixture = Fixture::start().await?;
        println!("listed {}", fixture.list(&[]).await?.len());
        fixture.finish().await
    }

    #[tokio::test]
    async fn secrets() -> Result<()> {
        let fixture = Fixture::start().await?;
        let main = "echo booting with $DATABASE; echo Authorization: Bearer sha256~on-the-log; sleep 300";
        let sandbox =
            fixture.sandbox().args(["--env", "DATABASE=correct-horse"]).command(["sh", "-c", main]).create().await?;
        sandbox.exec(["sh", "-c", "echo $DATABASE; exit 3"]).await?;
        fixture.finish().await
    }

    #[tokio::test]
    async fn no_guard_for_a_generated_name() -> Result<()> {
        let fixture = Fixture::start().await?;
        fixture.openshell(["sandbox", "create", "--detach", "--name", &compat::unique_sandbox_name()]).await?;
        fixture.finish().await
    }

    #[tokio::test]
    async fn the_drop_in() -> Result<(), Box<dyn std::error::Error>> {
        use compat::SandboxGuard as Guard;
        let folder = tempfile::tempdir()?;
        let local = |name: &str| folder.path().join(name).display().to_string();
        std::fs::write(local("note"), "up\n")?;

        let mut plain = Guard::create(&["--no-keep", "--", "sh", "-c", "echo out; echo err >&2"]).await?;
        assert!(plain.create_output.contains(&plain.name) && plain.create_output.ends_with("out\nerr\n"));
        let failed = plain.exec(&["sh", "-c", "echo out; echo err >&2; exit 7"]).await;
        assert_eq!(failed.unwrap_err(), "sandbox exec failed (exit Some(7)):\nout\nerr\n");
        plain.upload(&local("note"), "/sandbox/a").await?;
        plain.upload_to_workdir(&local("note")).await?;
        plain.upload_with_gitignore("note", "/sandbox/b", folder.path()).await?;
        assert_eq!(plain.exec(&["cat", "a", "note", "b"]).await?, "up\nup\nup\n");
        plain.download("/sandbox/a", &local("down")).await?;
        assert_eq!(std::fs::read_to_string(local("down"))?, "up\n");
        plain.spawn_forward(8123)?.wait().await?;
        plain.cleanup().await;
        plain.cleanup().await;
        assert!(plain.exec(&["true"]).await.is_err());

        let kept =
            Guard::create_keep_with_args(&["--name", "kept"], &["sh", "-c", "echo it is Ready; sleep 300"], "Ready")
                .await?;
        assert!(kept.name == "kept" && kept.create_output.ends_with("it is Ready\n"));
        assert!(Guard::create_keep(&["sleep", "2"], "Ready").await.is_err());
        assert!(Guard::create(&["--", "false"]).await.is_err());
        assert!(
            Guard::create_with_upload(&local("note"), "/sandbox/c", &["cat", "c"])
                .await?
                .create_output
                .ends_with("up\n")
        );
        Guard::create_detached_main(&["sleep", "300"]).await?.delete().await?;

        let _existing = Guard::manage_existing("by-hand".into());
        let early = Guard::manage_existing(compat::unique_sandbox_name());
        let mut create = tokio::process::Command::new(setting("OPENSHELL_BIN").unwrap());
        assert!(create.args(["sandbox", "create", "--name", &early.name]).status().await?.success());
        Ok(())
    }
}
