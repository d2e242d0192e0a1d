//! What may be deleted, and when. These are pure functions over facts that the caller has gathered.

pub(crate) mod adoption;
pub(crate) mod ownership;
pub(crate) mod removal;
pub(crate) mod sweep;
