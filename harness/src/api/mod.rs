//! What a test calls. Each method hands its work to an [`Attempt`](crate::attempt::Attempt).

mod builder;
pub mod compat;
mod fixture;
mod guard;
#[cfg(feature = "scenario")]
pub mod scenario;

pub use self::builder::SandboxBuilder;
pub use self::fixture::Fixture;
pub use self::guard::SandboxGuard;
