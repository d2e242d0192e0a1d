//! What may be deleted, and when. These are pure functions over facts that the caller has gathered.
//!
//! Every call that deletes something takes a [`Permit`], and only this module can build one.

pub(crate) mod adoption;
pub mod contents;
pub mod lane;
pub mod owners;
pub mod ownership;
pub mod plan;
pub mod removal;
pub mod sweep;
pub mod test_command;
pub mod verdicts;

use std::ops::Deref;

/// Leave to delete one thing. Its type says what, and so which client takes it:
///
/// | `T` | Deleted by |
/// |---|---|
/// | [`Item`](crate::model::item::Item) | the CLI |
/// | [`TestCommand`](test_command::TestCommand) | the CLI, in a test's own words |
/// | [`Object`](crate::model::object::Object) | the API server |
/// | [`HelmRelease`](lane::HelmRelease) | Helm |
/// | [`DockerCluster`](lane::DockerCluster) | kind, k3d and Docker |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit<T>(T);

impl<T> Deref for Permit<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Why something gets no [`Permit`]. The text follows the thing's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It has another id than the one that was seen.
    #[error("it took the name after the run's own had gone")]
    Successor,
    /// Only a record says that it is ours.
    #[error("nothing on it shows that it is that run's")]
    Unmarked,
    /// It is outside the namespace of the record that names it.
    #[error("it is in another namespace than the record that names it")]
    OutOfReach,
    /// Deleting it would delete what it holds.
    #[error("it holds what is not this run's")]
    InUse,
}
