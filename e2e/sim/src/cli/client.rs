//! The CLI's calls to the gateway.

use std::cell::RefCell;
use std::fmt::Debug;

use anyhow::{Result, anyhow, ensure};
use hyper::Request;
use hyper::header::{CONTENT_TYPE, TE};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, Unreachable};
use super::style::Style;
use crate::Behaviour;
use crate::behaviour::variable;
use crate::grpc::messages::{
    DeleteResponse, DeleteSecretResponse, Empty, ListRequest, Page, SandboxResponse, SimulatorRequest,
    SimulatorResponse,
};
use crate::grpc::{self, BEHAVIOUR_HEADER, Body, Fields, Method, Scope, Status, TOKEN_HEADER, to_header};
use crate::protocol::{Location, Phase};

/// The CLI asks for a whole list at once, and cuts out the page that it prints.
const WHOLE_LIST: u32 = i32::MAX as u32;

pub(super) struct Client {
    /// Without its path.
    endpoint: String,
    workspace: String,
    connection: RefCell<Option<Connection>>,
    pub(super) behaviour: Behaviour,
    pub(super) style: Style,
}

impl Client {
    /// A path in `endpoint` names the gateway's namespace, so that one port can serve several gateways.
    pub(super) fn new(endpoint: &str, workspace: String, mut behaviour: Behaviour) -> Self {
        let mut endpoint = endpoint.trim_end_matches('/');
        if let Some((address, namespace)) = endpoint.rsplit_once('/').filter(|(address, _)| address.contains("://")) {
            (endpoint, behaviour.namespace) = (address, namespace.into());
        }
        let workspace = if workspace.is_empty() { "default".into() } else { workspace };
        Self {
            endpoint: endpoint.into(),
            workspace,
            connection: RefCell::default(),
            style: Style::of(&behaviour),
            behaviour,
        }
    }

    /// The CLI's own workspace.
    pub(super) fn scope(&self) -> Scope {
        Scope::Workspace(self.workspace.clone())
    }

    pub(super) fn call<R: Message + Default>(&self, method: Method, request: impl Message) -> Result<R> {
        self.call_in(self.scope(), method, request)
    }

    pub(super) fn call_in<R: Message + Default>(
        &self,
        scope: Scope,
        method: Method,
        request: impl Message,
    ) -> Result<R> {
        self.send(method, request, &method.write_scope(&self.behaviour, scope))
    }

    pub(super) fn on_sandbox(&self, method: Method, name: &str) -> Result<SandboxResponse> {
        self.call_named(method, name)
    }

    pub(super) fn call_named<R: Message + Default>(&self, method: Method, name: &str) -> Result<R> {
        self.send(method, Empty {}, &self.naming(method, name))
    }

    fn naming(&self, method: Method, name: &str) -> Fields {
        let mut fields = method.write_scope(&self.behaviour, self.scope());
        fields.set_bytes(method.name_field(), name);
        fields
    }

    pub(super) fn list_all<M: Message + Debug + Default>(
        &self,
        method: Method,
        label_selector: String,
        all_workspaces: bool,
    ) -> Result<Vec<M>> {
        let scope = if all_workspaces { Scope::AllWorkspaces } else { self.scope() };
        let page: Page<M> = self.call_in(scope, method, ListRequest { page_size: WHOLE_LIST, label_selector })?;
        Ok(page.items)
    }

    /// Calls `delete` for each of `names`. 0.0.111 stops at the first failure. 0.1 prints that failure's reason on a
    /// line of its own and goes on, and its error has only the names.
    pub(super) fn delete_each(&self, noun: &str, names: &[String], delete: impl Fn(&str) -> Result<()>) -> Result<()> {
        let mut failed = Vec::new();
        for name in names {
            match delete(name) {
                Err(error) if self.behaviour.modern && !error.is::<Unreachable>() => {
                    eprintln!("{} Failed to delete {noun} {name}: {error:#}", self.style.warning());
                    failed.push(name.as_str());
                }
                result => result?,
            }
        }
        let plural = if failed.len() == 1 { "" } else { "s" };
        ensure!(failed.is_empty(), "failed to delete {} {noun}{plural}: {}", failed.len(), failed.join(", "));
        Ok(())
    }

    /// Says whether anything was deleted. Only 0.1 can be told that a missing name is no error.
    pub(super) fn delete_if_present(&self, method: Method, name: &str) -> Result<bool> {
        let mut fields = self.naming(method, name);
        if let Some(flag) = method.allow_missing_field(&self.behaviour) {
            fields.set_number(flag, 1);
        }
        let response: DeleteResponse = match method {
            Method::DeleteSecret => self.send::<DeleteSecretResponse>(method, Empty {}, &fields)?.into(),
            _ => self.send(method, Empty {}, &fields)?,
        };
        Ok(response.has_deleted())
    }

    /// Calls a method of the simulator's own service, about the sandbox with this name.
    pub(super) fn ask_simulator<T: DeserializeOwned>(
        &self,
        method: Method,
        name: &str,
        argument: impl Serialize,
    ) -> Result<T> {
        let request = SimulatorRequest { name: name.into(), argument_json: serde_json::to_string(&argument)? };
        Ok(serde_json::from_str(&self.call::<SimulatorResponse>(method, request)?.json)?)
    }

    pub(super) fn locate(&self, name: &str) -> Result<Location> {
        self.ask_simulator(Method::Locate, name, ())
    }

    pub(super) fn locate_ready(&self, name: &str) -> Result<Location> {
        let location = self.locate(name)?;
        let phase = location.record.phase;
        ensure!(
            phase == Phase::Ready,
            "sandbox '{name}' is not ready (phase: {phase:?}); wait for it to reach Ready state"
        );
        Ok(location)
    }

    fn send<R: Message + Default>(&self, method: Method, request: impl Message, fields: &Fields) -> Result<R> {
        ensure!(!self.behaviour.faults.gateway_down, Unreachable);
        let mut held = self.connection.borrow_mut();
        // The gateway may have been restarted since the last call.
        let open = held.take().filter(Connection::is_open);
        let connection = held.insert(open.map_or_else(|| Connection::open(&self.endpoint), Ok)?);

        let mut message = request.encode_to_vec();
        fields.encode(&mut message);
        let mut head = Request::post(format!("{}{}", self.endpoint, method.path()))
            .header(CONTENT_TYPE, grpc::CONTENT_TYPE)
            .header(TE, "trailers")
            .header(BEHAVIOUR_HEADER, to_header(&serde_json::to_string(&self.behaviour)?));
        if let Some(token) = variable("SANDBOX_SIM_TOKEN") {
            let mut token = to_header(&token);
            token.set_sensitive(true);
            head = head.header(TOKEN_HEADER, token);
        }
        Ok(R::decode(connection.call(head.body(Body::request(&message))?)?.message()?)?)
    }
}

/// The real CLI words some refusals itself. This prints one with `status` as its message and `hint`, with no code.
pub(super) fn reworded(error: anyhow::Error, status: Status, hint: &str) -> anyhow::Error {
    match status.message_of(&error) {
        Some(message) => anyhow!("{message}{hint}"),
        None => error,
    }
}
