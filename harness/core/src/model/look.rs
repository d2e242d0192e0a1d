//! Not seen is not absent. These types keep "could not tell" apart from "nothing there".

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Serialize;

use crate::{Error, Result};

/// The answer to "does it exist?".
#[derive(Clone, Debug)]
#[must_use]
pub enum Look<T> {
    /// It was seen.
    There(T),
    /// Every place where it could be was read, and it is in none.
    Gone,
    /// Some place could not be read. This never counts as clean, and never permits a delete.
    CouldNotTell(Error),
}

impl<T> Look<T> {
    /// For a caller that has to know, and fails if it cannot tell.
    pub fn known(self) -> Result<Option<T>> {
        match self {
            Self::There(found) => Ok(Some(found)),
            Self::Gone => Ok(None),
            Self::CouldNotTell(error) => Err(error),
        }
    }
}

impl<T> From<Result<Option<T>>> for Look<T> {
    fn from(result: Result<Option<T>>) -> Self {
        result.map_or_else(Self::CouldNotTell, |found| found.map_or(Self::Gone, Self::There))
    }
}

/// What an audit or a sweep could not check, one sentence each. It must be shown with the result.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Unchecked(BTreeSet<String>);

impl Unchecked {
    /// Notes that `what` was not checked, and why.
    pub fn add(&mut self, what: impl Display, why: impl Display) {
        self.0.insert(format!("{what} were not audited: {why}"));
    }

    /// Whether everything was checked.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sentences.
    pub fn lines(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }
}

impl Error {
    /// Whether the API server refused for lack of permission, so that asking again is pointless.
    #[doc(hidden)]
    pub fn is_forbidden(&self) -> bool {
        self.http_status() == Some(403)
    }
}
