//! How a call ends.

use std::fmt;

use anyhow::{Context, Result};
use hyper::HeaderMap;

use super::{from_header, to_header};

const CODE_HEADER: &str = "grpc-status";
const MESSAGE_HEADER: &str = "grpc-message";

/// The gRPC status codes that the simulator uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Status {
    Ok = 0,
    /// A failure that the real CLI finds by itself, such as a wait that ends badly. It is printed without a code.
    Unknown = 2,
    InvalidArgument = 3,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    FailedPrecondition = 9,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

/// A call that failed. It displays as the real CLI prints it.
#[derive(Debug)]
struct Refusal {
    status: Status,
    message: String,
}

impl Status {
    pub(crate) fn error(self, message: impl fmt::Display) -> anyhow::Error {
        Refusal { status: self, message: message.to_string() }.into()
    }

    /// The message of `error`, if that is a refusal with this status.
    pub(crate) fn message_of(self, error: &anyhow::Error) -> Option<&str> {
        let refusal = error.downcast_ref::<Refusal>()?;
        (refusal.status == self).then_some(&refusal.message)
    }

    /// The trailers of a call that ends with `result`.
    pub(crate) fn trailers(result: Result<()>) -> HeaderMap {
        let mut trailers = HeaderMap::new();
        let mut status = Self::Ok;
        if let Err(error) = result {
            let unknown = |error| Refusal { status: Self::Unknown, message: format!("{error:#}") };
            let refusal = error.downcast().unwrap_or_else(unknown);
            trailers.insert(MESSAGE_HEADER, to_header(&refusal.message));
            status = refusal.status;
        }
        trailers.insert(CODE_HEADER, i32::from(status).into());
        trailers
    }

    /// The reverse of [`Self::trailers`].
    pub(crate) fn check(trailers: &HeaderMap) -> Result<()> {
        let code = trailers.get(CODE_HEADER).and_then(|code| from_header(code).parse::<i32>().ok());
        match Self::try_from(code.context("transport error: the reply has no gRPC status")?).unwrap_or(Self::Unknown) {
            Self::Ok => Ok(()),
            status => Err(status.error(trailers.get(MESSAGE_HEADER).map(from_header).unwrap_or_default())),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = &self.message;
        let code = match self.status {
            Status::Ok | Status::Unknown | Status::Unauthenticated => return f.write_str(message),
            Status::Unavailable => return write!(f, "transport error: {message}"),
            Status::InvalidArgument => "Client specified an invalid argument",
            Status::NotFound => "Some requested entity was not found",
            Status::AlreadyExists => "Some entity that we attempted to create already exists",
            Status::PermissionDenied => "The caller does not have permission to execute the specified operation",
            Status::FailedPrecondition => "The system is not in a state required for the operation's execution",
            Status::Unimplemented => "Operation is not implemented or not supported",
            Status::Internal => "Internal error",
        };
        write!(f, "code: '{code}', message: \"{message}\"")
    }
}

impl std::error::Error for Refusal {}
