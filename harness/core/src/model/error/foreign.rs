//! Errors of other types, inside ours.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::Error;

/// The error underneath an [`Error`]. It is shared, so that `Error` can be cloned.
#[derive(Clone, Debug)]
pub struct Source(Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>);

impl Source {
    pub(crate) fn new(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(Arc::new(AssertUnwindSafe(error.into())))
    }
}

impl Deref for Source {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &***self.0
    }
}

impl Error {
    /// Wraps an error of any other type, such as `anyhow::Error`, a boxed error or a `String`.
    ///
    /// The result is an [`Error::Failed`] with that error's text, and with its causes if it is boxed
    /// or prints them for `{:#}`. An `Error` is returned as it is.
    pub fn other(error: impl fmt::Display + 'static) -> Self {
        let any: &dyn Any = &error;
        if let Some(ours) = any.downcast_ref::<Self>() {
            return ours.clone();
        }
        let local = any.downcast_ref::<Box<dyn std::error::Error>>().and_then(|boxed| boxed.source());
        let sendable = any.downcast_ref::<Box<dyn std::error::Error + Send + Sync>>().and_then(|boxed| boxed.source());
        let mut text = format!("{error:#}");
        for cause in std::iter::successors(local.or(sendable), |cause| cause.source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self::Failed(crate::util::redact::redact(&text))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    fn missing() -> Error {
        Error::io("read a")(io::ErrorKind::NotFound.into())
    }

    #[test]
    fn the_source_is_the_original_error() {
        let error = missing();
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn other_errors_keep_their_causes() {
        let chained = || anyhow::anyhow!("refused").context("could not call");
        assert_eq!(Error::other(chained()).to_string(), "could not call: refused");
        assert_eq!(Error::other(Box::<dyn std::error::Error>::from(chained())).to_string(), "could not call: refused");
        assert_eq!(Error::other("plain").to_string(), "plain");
        assert!(matches!(Error::other(missing()), Error::Io { .. }));
    }
}
