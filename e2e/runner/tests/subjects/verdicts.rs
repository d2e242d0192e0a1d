//! Tests of which the harness alone cannot tell whether they passed. The names say what libtest reports.

use sandbox_harness::{Fixture, Result, compat};

use crate::driver::setting;

mod mixed {
    use super::*;

    #[tokio::test]
    #[should_panic = "as expected"]
    async fn passes_by_panicking() {
        let _sandbox = compat::SandboxGuard::create(&[]).await.unwrap();
        panic!("as expected");
    }

    #[tokio::test]
    async fn passes_without_finish() -> Result<()> {
        Fixture::start().await.map(drop)
    }

    #[tokio::test]
    async fn fails_by_panicking() {
        drop(compat::SandboxGuard::create(&[]).await.unwrap());
        let _sandbox = compat::SandboxGuard::create(&[]).await.unwrap();
        panic!("on purpose");
    }

    #[tokio::test]
    async fn fails_without_finish() -> Result<()> {
        let _fixture = Fixture::start().await?;
        Err(std::io::Error::other("on purpose").into())
    }

    #[tokio::test]
    async fn fails_after_finish() {
        Fixture::start().await.unwrap().finish().await.unwrap();
        panic!("on purpose");
    }
}

/// Fails in the first of nextest's attempts or the second of its rounds, by a leak if the driver asks for one.
#[sandbox_harness::test]
async fn fails_once(fixture: &Fixture) -> Result<()> {
    let round = setting("NEXTEST_STRESS_CURRENT").filter(|round| round != "none");
    if round.or(setting("NEXTEST_ATTEMPT")).as_deref() == Some("1") {
        assert!(setting("SUBJECT_LEAKS").is_some(), "on purpose");
        fixture.openshell(["sandbox", "create", "--detach", "--name", "left"]).await?;
    }
    Ok(())
}

#[tokio::test]
#[should_panic = "as expected"]
async fn panics_as_expected_and_leaks() {
    let fixture = Fixture::start().await.unwrap();
    fixture.openshell(["sandbox", "create", "--detach", "--name", "left"]).await.unwrap();
    panic!("as expected");
}

#[tokio::test]
async fn ignores_its_leak() {
    let fixture = Fixture::start().await.unwrap();
    fixture.openshell(["workspace", "create", "--name", "left"]).await.unwrap();
    let _ = fixture.finish().await;
}

#[sandbox_harness::test]
async fn expects_failures(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["false"]).fails().await?;
    for unstarted in [
        sandbox.exec(["no-such-curl"]),
        sandbox.openshell(["sandbox", "exec", "--name", sandbox.name(), "--", "no-such-curl"]),
        sandbox.exec(["sh", "-c", "no-such-curl 2>&-"]),
        sandbox.exec(["false"]).current_dir("nowhere"),
    ] {
        let error = unstarted.fails().await.unwrap_err().to_string();
        assert!(error.contains("could not even be started"), "{error}");
    }
    Ok(())
}

#[sandbox_harness::test]
async fn fails_at_length(_: &Fixture) {
    panic!("the beginning {} the end", "<".repeat(10_000_000));
}

/// One test ends the process with status 0 while the other is in mid-call.
mod cut_off {
    use super::*;
    use crate::driver::{announce, until};

    #[tokio::test]
    async fn by_another_tests_exit() {
        let folder = std::path::PathBuf::from(setting("SUBJECT_DIR").unwrap());
        until(|| folder.join("created").exists()).await;
        std::process::exit(0);
    }

    #[sandbox_harness::test]
    async fn in_mid_call(fixture: &Fixture) -> Result<()> {
        let sandbox = fixture.sandbox().create().await?;
        announce("created", "");
        sandbox.exec(["sleep", "300"]).await.map(drop)
    }
}

/// Copies of this binary stand for two files in `tests/`. Each test fails in the copy that has its name.
mod twins {
    use super::*;

    async fn fail_in(binary: &str) -> Result<()> {
        let _fixture = Fixture::start().await?;
        let is_here = std::env::current_exe()?.ends_with(binary);
        if is_here { Err(std::io::Error::other("on purpose").into()) } else { Ok(()) }
    }

    #[tokio::test]
    async fn network() -> Result<()> {
        fail_in("network").await
    }

    #[tokio::test]
    async fn storage() -> Result<()> {
        fail_in("storage").await
    }
}

/// The driver steps the wall clock back between two calls.
#[sandbox_harness::test]
async fn across_a_clock_step(fixture: &Fixture) -> Result<()> {
    use sandbox_harness::timeline::{Verb, What};

    let sandbox = fixture.sandbox().create().await?;
    let before = std::time::SystemTime::now();
    crate::driver::pause("ready", "").await;
    assert!(before.elapsed().is_err(), "the clock has not stepped back");
    sandbox.stop().await?;
    sandbox.start().await?;
    let called = |what: &What| if let What::Called { verb, .. } = what { Some(*verb) } else { None };
    let mut verbs = Vec::from_iter(fixture.timeline().events().iter().filter_map(|event| called(&event.what)));
    verbs.retain(|verb| *verb != Verb::Get);
    assert_eq!(verbs, [Verb::Create, Verb::Stop, Verb::Start]);
    fixture.assert(sandbox_harness::invariants::ALL)
}
