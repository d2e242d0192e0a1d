//! A test runner that gives each scenario a fixture, and always audits.
//!
//! It takes libtest's arguments, so `cargo test` and nextest both drive it. Give the test
//! target `harness = false` and this `main`:
//!
//! ```no_run
//! use sandbox_harness::{Fixture, Result, scenario, scenarios};
//!
//! async fn says_hello(fixture: &Fixture) -> Result<()> {
//!     let sandbox = fixture.sandbox().create().await?;
//!     assert_eq!(sandbox.exec(["echo", "hello"]).await?.stdout(), "hello\n");
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     scenario::main(scenarios![says_hello])
//! }
//! ```

use std::fmt;
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::{Overrides, TOPOLOGY_VARIABLE};
use sandbox_harness_core::model::upstream;
use sandbox_harness_core::store::run_folder::Header;
use tracing::Instrument;
use tracing::level_filters::LevelFilter;

use super::attribute::{TestResult, run_body};
use crate::{Fixture, Result};

type Closure = dyn for<'a> Fn(&'a Fixture) -> Pin<Box<dyn Future<Output = Result<()>> + 'a>> + Send + Sync;

/// A named test that borrows a fixture.
#[derive(Clone)]
pub struct Scenario {
    name: String,
    body: Arc<Closure>,
    ignored: Option<String>,
    sandboxes: Option<usize>,
}

/// Lists `async fn(&Fixture)` functions as scenarios, each named by its path. They may return any
/// [`TestResult`].
#[macro_export]
macro_rules! scenarios {
    ($($body:path),* $(,)?) => {
        ::std::vec![$(
            $crate::scenario::Scenario::from_fn(stringify!($body), async |fixture| $body(fixture).await)
        ),*]
    };
}

impl Scenario {
    /// A scenario from an async closure, so that a table can make them.
    ///
    /// ```
    /// # use sandbox_harness::scenario::Scenario;
    /// let scenarios = ["sh", "curl"].map(|tool| {
    ///     Scenario::from_fn(format!("has_{tool}"), async move |fixture| {
    ///         fixture.sandbox().run(["which", tool]).await.map(drop)
    ///     })
    /// });
    /// ```
    pub fn from_fn<R: TestResult>(
        name: impl Into<String>,
        body: impl AsyncFn(&Fixture) -> R + Send + Sync + 'static,
    ) -> Self {
        let body = Arc::new(body);
        let body: Arc<Closure> = Arc::new(move |fixture| {
            let body = Arc::clone(&body);
            Box::pin(async move { body(fixture).await.into_result() })
        });
        Self { name: name.into(), body, ignored: None, sandboxes: None }
    }

    /// Marks it as ignored, as `#[ignore]` would.
    ///
    /// There is no way to skip once it runs, because nextest would show that as a pass.
    pub fn ignore(self, reason: impl Into<String>) -> Self {
        Self { ignored: Some(reason.into()), ..self }
    }

    /// Takes room for so many sandboxes at once, as [`FixtureBuilder::sandboxes`](crate::FixtureBuilder::sandboxes) does.
    pub fn sandboxes(self, count: usize) -> Self {
        Self { sandboxes: Some(count), ..self }
    }

    fn run(self, subcommand: &[&str]) -> Result<()> {
        let span = tracing::info_span!("scenario", name = self.name);
        let test = async {
            let fixture = Fixture::start_as(Header::of_test(self.name, subcommand), Overrides::default()).await?;
            run_body(fixture.with_room_for(self.sandboxes).await?, async |fixture| (self.body)(fixture).await).await
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test.instrument(span))
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario").field("name", &self.name).field("ignored", &self.ignored).finish_non_exhaustive()
    }
}

/// Whether the gateway's sandboxes take `exec`, `connect`, uploads and forwards. Those of the `proxy-pod`
/// topology do not. This contacts nothing, so it can decide which scenarios to [ignore](Scenario::ignore).
pub fn has_sessions() -> bool {
    upstream::has_sessions(Environment::default().text(TOPOLOGY_VARIABLE).as_deref())
}

/// Runs the scenarios that the command line selects. Listing them touches nothing.
///
/// `SANDBOX_E2E_LOG=info` prints every CLI call.
pub fn main(scenarios: Vec<Scenario>) -> ExitCode {
    main_under(&[], scenarios)
}

/// Like [`main`], for a program whose first arguments are `subcommand`.
pub fn main_under(subcommand: &'static [&'static str], scenarios: Vec<Scenario>) -> ExitCode {
    let arguments = Arguments::from_iter(std::env::args_os().skip(subcommand.len()));
    let levels = [("off", LevelFilter::OFF), ("info", LevelFilter::INFO), ("debug", LevelFilter::DEBUG)];
    match Environment::default().choice("SANDBOX_E2E_LOG", &levels) {
        // This fails, harmlessly, if the caller has set a subscriber already.
        Ok(level) => drop(tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).try_init()),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    }
    let mut reasons: Vec<_> = scenarios.iter().filter_map(|scenario| scenario.ignored.clone()).collect();
    let trials = scenarios.into_iter().map(|scenario| {
        let ignored = scenario.ignored.is_some();
        Trial::test(scenario.name.clone(), move || Ok(scenario.run(subcommand)?)).with_ignored_flag(ignored)
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if conclusion.num_ignored > 0 {
        reasons.sort();
        reasons.dedup();
        reasons.iter().for_each(|reason| println!("ignored: {reason}\n"));
    }
    conclusion.exit_code()
}
