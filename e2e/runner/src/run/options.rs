//! The flags of `run` that say what to do about its command.

use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(Clone, Default, clap::Args)]
pub struct RunOptions {
    /// Take the tests' verdicts from this JUnit file, which the command writes
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// What happens to a test that passes and leaves something behind. The thing is removed either way
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub leftovers: Leftovers,
    /// Make a create wait while the run has this many sandboxes [default: as many as the quotas allow]
    #[arg(long, value_name = "COUNT")]
    pub max_sandboxes: Option<NonZeroUsize>,
    /// The explorer creates nothing but through the harness, so it gets no gateway proxy.
    #[arg(skip)]
    pub is_exploring: bool,
}

impl RunOptions {
    /// Those of the flags that a rerun of one test needs too.
    pub fn flags(&self) -> Vec<String> {
        let leftovers = (self.leftovers == Leftovers::Remove).then(|| "--leftovers=remove".into());
        leftovers.into_iter().chain(self.max_sandboxes.map(|count| format!("--max-sandboxes={count}"))).collect()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Leftovers {
    /// The test fails
    #[default]
    Fail,
    /// The run prints a warning
    Remove,
}
