//! The public API of release 0.1.0, as a program that uses every item of it. Nothing here runs: if
//! this stops compiling, a change has broken that release's users. Add to it at each release, and
//! never edit what is there.

#![expect(dead_code, reason = "it only has to compile")]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::path::Path;
use std::time::{Duration, SystemTime};

use sandbox_harness::invariants::{self, Finding, Invariant, Verdict, Violation};
use sandbox_harness::timeline::{Event, Life, Outcome, Timeline, Verb, What};
use sandbox_harness::{Error, Fixture, Leak, Output, Phase, Record, Result, SandboxBuilder, SandboxGuard, compat};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Awaits a future that must be `Send`, and must yield a `T`.
async fn yields<T>(future: impl Future<Output = Result<T>> + Send) -> Result<T> {
    future.await
}

fn traits() {
    fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    fn cloned<T: Clone + Debug + Send + Sync + 'static>() {}
    fn compared<T: Clone + Debug + PartialEq + Send + Sync>() {}
    fn stored<T: Clone + Debug + PartialEq + Serialize + DeserializeOwned>() {}
    fn copied<T: Copy + Debug + Send + Sync>() {}
    fn equal<T: Eq>() {}
    fn shown<T: Display>() {}
    fn error<T: std::error::Error + From<std::io::Error> + From<Leak> + std::panic::UnwindSafe>() {}
    fn sent<T: Send + Sync>() {}
    fn timeline<T: Default + FromIterator<Event>>() {}
    fn read<T: DeserializeOwned>() {}

    let _ = [shared::<Fixture>, shared::<SandboxGuard>, shared::<compat::SandboxGuard>, sent::<SandboxBuilder>];
    let _ = [cloned::<Error>, cloned::<Leak>, cloned::<Output>, error::<Error>, timeline::<Timeline>, read::<Record>];
    let _ = [compared::<Record>, compared::<Timeline>, compared::<Finding>, compared::<Verdict>, compared::<Violation>];
    let _ = [stored::<Phase>, stored::<Event>, stored::<What>, stored::<Verb>, stored::<Life>, stored::<Outcome>];
    let _ = [copied::<Invariant>, copied::<Verb>, copied::<Life>, copied::<Outcome>];
    let _ = [equal::<Record>, equal::<Phase>, equal::<Verb>, equal::<Life>, equal::<Outcome>];
    let _ = [shown::<Leak>, shown::<Phase>, shown::<Timeline>, shown::<What>, shown::<Verb>, shown::<Outcome>];
    let _ = [shown::<Finding>, shown::<Verdict>];
}

async fn fixture(named: Fixture) -> Result<()> {
    let fixture = yields::<Fixture>(Fixture::start()).await?;
    yields::<Fixture>(Fixture::named("a")).await?.finish_with(Ok(())).await?;
    yields::<()>(named.finish_with(Err(std::io::Error::other("a").into()))).await?;
    drop(yields::<SandboxGuard>(fixture.reserve()).await?);
    drop(yields::<SandboxGuard>(fixture.adopt("a")).await?);
    yields::<Option<Record>>(fixture.get("a")).await?;
    yields::<Vec<Record>>(fixture.list(&[("a", "b")])).await?;
    yields::<Vec<Record>>(fixture.list_in("a", &[])).await?;
    yields::<Output>(fixture.openshell([OsString::new()])).await?;
    drop(tokio::spawn(fixture.openshell(["a"])));
    fixture.defer("a", fixture.openshell(["a"]));
    fixture.defer::<u8, &str>(String::new(), async { Err("a") });
    let _: (Timeline, Result<()>) = (fixture.timeline(), fixture.assert(invariants::ALL));
    yields::<()>(fixture.finish()).await
}

async fn builder(builder: SandboxBuilder, other: SandboxBuilder) -> Result<SandboxGuard> {
    let builder = builder.name("a").label("a", String::new()).command(["a"]).workspace("a").args([Path::new("a")]);
    drop(yields::<SandboxGuard>(builder.timeout(Duration::ZERO).create()).await?);
    yields(other.begin()).await
}

async fn guard(sandbox: &SandboxGuard) -> Result<()> {
    let output = yields::<Output>(sandbox.exec([sandbox.name()])).await?;
    let _: (Option<i32>, bool, &str, &str) = (output.status(), output.success(), output.stdout(), output.stderr());
    yields::<Output>(sandbox.try_exec(vec![String::new()])).await?;
    yields::<()>(sandbox.upload("a", Path::new("b"))).await?;
    yields::<()>(sandbox.download("a", Path::new("b"))).await?;
    yields::<()>(sandbox.stop()).await?;
    yields::<()>(sandbox.start()).await?;
    yields::<Record>(sandbox.wait_for(Phase::Ready)).await?;
    yields::<Record>(sandbox.wait_for_exit()).await?;
    let Record { id, name, workspace, phase, labels, .. } = yields(sandbox.get()).await?;
    let _: ([String; 3], bool, BTreeMap<String, String>) = ([id, name, workspace], phase.is_terminal(), labels);
    let _: fn(&SandboxGuard) = SandboxGuard::keep;
    yields(sandbox.delete()).await
}

async fn drop_in() -> Result<tokio::process::Child, String> {
    use compat::SandboxGuard as Guard;
    let _: [Guard; 7] = [
        Guard::create(&["a"]).await?,
        Guard::create_keep(&["a"], "a").await?,
        Guard::create_keep_with_args(&["a"], &["a"], "a").await?,
        Guard::create_detached_main(&["a"]).await?,
        Guard::create_detached_main_with_args(&["a"], &["a"]).await?,
        Guard::create_with_upload("a", "a", &["a"]).await?,
        Guard::create_with_uploads(&[("a", "a")], &["a"]).await?,
    ];
    let mut guard = Guard::manage_existing(compat::unique_sandbox_name());
    let _: [String; 7] = [
        guard.name.clone(),
        guard.create_output.clone(),
        guard.exec(&["a"]).await?,
        guard.upload("a", "a").await?,
        guard.upload_to_workdir("a").await?,
        guard.upload_with_gitignore("a", "a", Path::new("a")).await?,
        guard.download("a", "a").await?,
    ];
    let ((), ()) = (guard.delete().await?, guard.cleanup().await);
    guard.spawn_forward(1_u16)
}

fn errors(error: Error) -> (Option<u16>, Vec<String>) {
    let texts = match error.clone() {
        Error::Setting { name, problem, .. } => vec![<&'static str>::into(name), problem],
        Error::Invalid(text) | Error::NameTaken(text) | Error::NotFound(text) | Error::Failed(text) => vec![text],
        Error::Command { command, status: Some(1_i32), message, .. } => vec![command, message],
        Error::Timeout { awaited, waited: Duration::ZERO, .. } => vec![awaited],
        Error::Kubernetes { action, context, status: Some(1_u16), cause, .. } => vec![action, context, cause],
        Error::Phase { sandbox, wanted: Phase::Ready, found: Phase::Other(found), .. } => vec![sandbox, found],
        Error::Mismatch { sandbox, context, searched, .. } => vec![sandbox, context, searched],
        Error::Rescued { sandbox, test, .. } => vec![sandbox, test],
        Error::Io { action, cause, .. } => vec![action, cause],
        Error::Invariant(Verdict::Inconclusive(why)) => vec![why],
        Error::Several(errors) => errors.iter().map(Error::to_string).collect(),
        Error::Leak(leak) if leak.age == Duration::ZERO => {
            let Leak { sandbox, tests, reasons, inspect, .. } = *leak;
            [vec![sandbox, inspect], tests, reasons].concat()
        }
        _ => Vec::new(),
    };
    (error.http_status(), texts)
}

fn events(at: SystemTime, finding: &Finding) -> Vec<What> {
    use Phase::*;
    let _ = [Provisioning, Ready, Stopping, Stopped, Starting, Suspending, Suspended, Completed, Error, Deleting];
    let _ = [Verb::Create, Verb::Stop, Verb::Start, Verb::Delete, Verb::Get, Verb::Exec, Verb::Other];
    let _ = [Outcome::Passed, Outcome::Failed, Outcome::Unfinished, Outcome::Killed];
    let text = String::new;
    vec![
        What::Called { call: 1_u64, verb: Verb::Get, command: text() },
        What::Returned { call: 1_u64, verb: Verb::Get, status: Some(1_i32) },
        What::Phase { phase: Ready, asked: at },
        What::Resource { uid: text(), life: Life::Present, suspended: true, ready: true, detail: text() },
        What::Pod {
            name: text(),
            uid: text(),
            life: Life::Terminating,
            finished: Life::Gone == Life::Present,
            detail: text(),
        },
        What::Audited,
        What::SuspendAttempt { user: text(), status: 1_u16 },
        What::WatchedFromHere,
        What::Gap { why: text() },
        What::Removed { rescued: true },
        What::Leaked { why: text() },
        What::Kept,
        What::Violation { invariant: text(), message: text(), when: at },
        What::Ended { outcome: Outcome::Passed, message: Some(text()) },
        What::from(finding),
    ]
}

fn timelines(timeline: &Timeline) -> Option<&'static str> {
    use invariants::*;
    const OWN: Invariant = Invariant::new("own", |history| Some(Violation::at(history.first()?, "a")));
    let _: (&[Event], bool, Option<&Event>) = (timeline.events(), timeline.has_attempts(), timeline.notable().next());
    let _: BTreeMap<&str, Vec<&Event>> = timeline.by_sandbox();
    let Event { at, sandbox, what, .. } = Event::new(SystemTime::now(), Some("a"), What::Kept);
    let _: (SystemTime, Option<String>, What) = (at, sandbox, what);

    let all =
        [OWN, STARTED_POD_SURVIVES, NO_EARLY_SUSPEND, NO_ERROR_DURING_START, NO_FALL_BACK, DELETE_REMOVES_RESOURCE];
    let Verdict::Violated(mut findings) = timeline.check(&all) else { return Some(OWN.name()) };
    let Finding { invariant, sandbox, at, message, lead_up, .. } = findings.pop()?;
    let _: ([String; 2], SystemTime, Timeline, Verdict) = ([sandbox, message], at, lead_up, Verdict::Holds);
    Some(invariant)
}

#[cfg(feature = "scenario")]
fn scenarios() -> [std::process::ExitCode; 2] {
    use sandbox_harness::scenario::{self, Body, Scenario};
    async fn body(_: &Fixture) -> Result<()> {
        Ok(())
    }
    let pointer: Body = |fixture| Box::pin(body(fixture));
    let listed: Vec<Scenario> =
        vec![Scenario::new("a", pointer), Scenario::new("a", |_| Box::pin(async { Ok(()) })).ignore("a")];
    fn traits(_: &(impl Clone + Debug + Send + Sync)) {}
    traits(&listed);
    [scenario::main(listed), scenario::main_under(&["a"], sandbox_harness::scenarios![body])]
}
