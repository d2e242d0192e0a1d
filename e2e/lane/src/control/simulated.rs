//! The simulated gateway as a child of the supervisor, which can kill it and start another.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use sandbox_e2e_host::tool::{Server, Tool, own_program};
use sandbox_e2e_proxy::interposer::Endpoint;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

/// Breaks the session of the sandbox with this id.
type CutSession = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

pub struct Simulated {
    pub(super) cut_session: CutSession,
    environment: Mutex<Environment>,
    arguments: Vec<OsString>,
    folder: PathBuf,
    log: PathBuf,
    server: Mutex<Option<Server>>,
}

impl Simulated {
    /// It will be this program with `arguments`, working in `folder`. Nothing is started yet.
    pub fn new(
        environment: Environment,
        arguments: Vec<OsString>,
        folder: PathBuf,
        log: PathBuf,
        cut_session: CutSession,
    ) -> Self {
        Self { cut_session, environment: Mutex::new(environment), arguments, folder, log, server: Mutex::default() }
    }

    /// Gives it a kubeconfig of its own in the control `folder`, which names the interposer.
    pub fn route_through(&self, Endpoint { address, certificate }: &Endpoint, folder: &Path) -> Result<()> {
        let mut environment = lock(&self.environment);
        let (lanes, own, trusted) =
            (environment.kubeconfigs(), folder.join("kubeconfig"), folder.join("interposer.crt"));
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(lanes.first().context("no kubeconfig")?)?)?;
        kubeconfig["clusters"][0]["cluster"] =
            json!({ "server": format!("https://{address}"), "certificate-authority": trusted });
        fs::write(trusted, certificate)?;
        fs::write(&own, kubeconfig.to_string())?;
        environment.set("KUBECONFIG", own);
        Ok(())
    }

    pub fn restart(&self) -> Result<()> {
        let mut server = lock(&self.server);
        drop(server.take());
        let tool = Tool::new(&lock(&self.environment), own_program()?).args(&self.arguments);
        *server = Some(tool.serving_from(&self.folder).serve(self.log.clone())?);
        Ok(())
    }

    /// Fails if it has exited by itself.
    pub fn check(&self) -> Result<()> {
        lock(&self.server).as_mut().map_or(Ok(()), Server::check)
    }

    pub fn stop(&self) {
        lock(&self.server).take();
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }
}
