//! Describing a fixture before it starts.

use crate::store::run_folder::Header;
use crate::{Fixture, Result};

/// Describes one [`Fixture`]. Start with [`Fixture::builder`].
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens until `start` is awaited"]
pub struct FixtureBuilder {
    name: Option<String>,
}

impl FixtureBuilder {
    /// Names the test, as [`Fixture::named`] does.
    pub fn name(self, test: impl Into<String>) -> Self {
        Self { name: Some(test.into()) }
    }

    /// Starts the fixture, as [`Fixture::start`] does.
    pub async fn start(self) -> Result<Fixture> {
        Fixture::start_as(self.name.map_or_else(Header::of_current_test, Header::of_program)).await
    }
}
