//! What may be deleted, and when. These are pure functions over facts that the caller has gathered.
//!
//! Every call that deletes something takes a [`Permit`], and only this module can build one.

pub(crate) mod adoption;
pub mod contents;
pub mod lane;
pub mod owners;
pub mod ownership;
pub(crate) mod raw_delete;
pub mod removal;
pub mod sweep;

use std::ops::Deref;

/// Leave to delete one thing.
#[derive(Clone, Debug)]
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
