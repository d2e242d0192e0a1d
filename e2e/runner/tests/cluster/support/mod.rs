//! What the cluster tests share.

mod chart;
mod credentials;
mod job;
mod programs;
mod proxy;
mod stand_ins;
mod state;
mod world;

use std::fmt::Debug;
use std::time::Duration;

use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::deadline::Deadline;

pub use self::chart::ChartLane;
pub use self::job::{Done, Job, Running};
pub use self::programs::SUBJECTS;
pub use self::proxy::Proxy;
pub use self::world::World;

/// For anything that should happen, on however busy a machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const NOTHING: [&str; 0] = [];

pub fn variable(name: &str) -> Option<String> {
    Environment::default().text(name)
}

/// Twelve digits that no other test has, even one that starts at the same instant.
pub fn unique() -> String {
    (100_000_000_000 + uuid::Uuid::new_v4().as_u128() % 900_000_000_000).to_string()
}

#[track_caller]
pub fn until<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    Deadline::after(PATIENCE).ticks().find_map(|()| find()).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn eventually_equals<T: PartialEq<U> + Debug, U: Debug>(look: impl Fn() -> T, expected: U) {
    if !Deadline::after(PATIENCE / 4).ticks().any(|()| look() == expected) {
        assert_eq!(look(), expected);
    }
}

/// The command lines of the processes that mention `text`.
pub fn processes_with(text: &str) -> Vec<String> {
    let listing = std::process::Command::new("ps").args(["-axww", "-o", "args="]).output().unwrap().stdout;
    String::from_utf8_lossy(&listing).lines().filter(|line| line.contains(text)).map(String::from).collect()
}
