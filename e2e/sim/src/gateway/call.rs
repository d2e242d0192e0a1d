//! One call to the gateway, read as the caller's version lays it out.

use std::fmt::{Debug, Display};

use anyhow::Result;
use prost::Message;

use crate::Behaviour;
use crate::grpc::messages::{DeleteResponse, Page};
use crate::grpc::{Body, Fields, Method, Scope, Status};
use crate::protocol::Deletion;

const PAGE_SIZE_FIELD: u32 = 1;
/// An offset in 0.0, and a page token in 0.1. The simulator's token is the offset as text.
const PAGE_START_FIELD: u32 = 2;
const DEFAULT_PAGE_SIZE: usize = 100;

pub(super) struct Call<'a> {
    pub(super) method: Method,
    pub(super) behaviour: Behaviour,
    scope: Scope,
    message: &'a [u8],
    fields: Fields,
}

impl<'a> Call<'a> {
    pub(super) fn new(method: Method, behaviour: Behaviour, message: &'a [u8]) -> Result<Self> {
        let fields = Fields::decode(message).map_err(malformed)?;
        let scope = method.read_scope(&behaviour, &fields).map_err(malformed)?;
        Ok(Self { method, behaviour, scope, message, fields })
    }

    pub(super) fn request<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.message).map_err(malformed)
    }

    pub(super) fn name(&self) -> Result<&str> {
        self.fields.text(self.method.name_field()).map_err(malformed)
    }

    /// The namespace of the gateway that is called.
    pub(super) fn namespace(&self) -> &str {
        &self.behaviour.namespace
    }

    pub(super) fn named_workspace(&self) -> Option<&str> {
        match &self.scope {
            Scope::Workspace(name) => Some(name),
            Scope::Unset | Scope::AllWorkspaces => None,
        }
    }

    pub(super) fn workspace(&self) -> &str {
        self.named_workspace().unwrap_or("default")
    }

    /// Whether a list is to include what is in `workspace`.
    pub(super) fn covers(&self, workspace: &str) -> bool {
        self.scope == Scope::AllWorkspaces || workspace == self.workspace()
    }

    /// Replies to a list with the page that it asks for.
    pub(super) fn page<M: Message + Debug + Default>(&self, all: impl IntoIterator<Item = M>) -> Result<Body> {
        let start = match self.fields.text(PAGE_START_FIELD).map_err(malformed)? {
            "" => usize::try_from(self.fields.number(PAGE_START_FIELD))?,
            token => token.parse().map_err(|_| Status::InvalidArgument.error("invalid page token"))?,
        };
        let size = match self.fields.number(PAGE_SIZE_FIELD) {
            0 => DEFAULT_PAGE_SIZE,
            size => usize::try_from(size)?,
        };
        let mut rest = all.into_iter().skip(start);
        let mut page = Page { items: rest.by_ref().take(size).collect(), next_page_token: String::new() };
        if self.behaviour.modern && rest.next().is_some() {
            page.next_page_token = (start + size).to_string();
        }
        Ok(reply(page))
    }

    /// Replies to a delete.
    pub(super) fn deleted(&self, result: Result<Deletion>) -> Result<Body> {
        self.deletion(result).map(reply)
    }

    pub(super) fn deletion(&self, result: Result<Deletion>) -> Result<DeleteResponse> {
        let flag = self.method.allow_missing_field(&self.behaviour);
        let allows_missing = flag.is_some_and(|flag| self.fields.number(flag) != 0);
        let deletion = match result {
            Err(error) if allows_missing && Status::NotFound.message_of(&error).is_some() => Deletion::NothingDeleted,
            result => result?,
        };
        Ok(DeleteResponse::of(deletion, &self.behaviour))
    }
}

pub(super) fn reply(message: impl Message) -> Body {
    Body::reply(&message.encode_to_vec())
}

fn malformed(error: impl Display) -> anyhow::Error {
    Status::InvalidArgument.error(format_args!("{error}; is the client made for this SANDBOX_SIM_VERSION?"))
}
