//! How a test comes to own things, and how those other than its sandboxes go at its end.

mod adoption;
pub mod deferred;
pub mod other_things;
mod sandboxes;
pub mod shared_sandboxes;
