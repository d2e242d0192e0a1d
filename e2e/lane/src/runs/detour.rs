//! Leads a command through the gateway proxy: by its endpoint, or by a view of the CLI's configuration in which the
//! gateway is registered at the proxy's port. It also offers pytest the plugin that tells tests apart.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::ui;
use sandbox_e2e_proxy::gateway::{self, Tls, Upstream, Witness};
use sandbox_e2e_proxy::port::Port;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::faults::protocol::SOCKET_FILE;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::proxy::{Detour, PROXY_VARIABLE};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::CONTROL_FOLDER;
use crate::config_folder::Overlay;

const ENDPOINT: &str = "OPENSHELL_GATEWAY_ENDPOINT";
const CONFIG_HOME: &str = "XDG_CONFIG_HOME";

/// pytest loads the plugins that any distribution on Python's path names.
const PLUGIN: [(&str, &str); 3] = [
    ("sandbox_e2e_pytest.py", include_str!("sandbox_e2e_pytest.py")),
    ("sandbox_e2e_pytest-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sandbox-e2e-pytest\nVersion: 1\n"),
    ("sandbox_e2e_pytest-1.dist-info/entry_points.txt", "[pytest11]\nsandbox_e2e = sandbox_e2e_pytest\n"),
];

/// Dropping it closes the proxy.
pub struct OpenDetour {
    _port: Port,
    overlay: Option<Overlay>,
    _folder: TempDir,
}

impl OpenDetour {
    /// Also returns the variables for the command.
    pub fn open(
        run: &RunId,
        settings: &Settings,
        scratch: &Path,
        witness: Arc<dyn Witness>,
    ) -> Result<(Self, BTreeMap<String, String>)> {
        let environment = &settings.environment;
        let gateway = settings.gateway.get().context("no gateway is selected")?;
        let endpoint = gateway.endpoint.as_deref().context("the gateway is not registered")?;
        let (registered, is_secure) = (settings.gateway.folder(), endpoint.to_lowercase().starts_with("https:"));
        let mut metadata = registered.as_deref().map(read_metadata).transpose()?;
        ensure!(!endpoint.contains('@'), "its endpoint has a password");
        ensure!(
            metadata.as_ref().is_none_or(|metadata| metadata["auth_mode"] != "cloudflare_jwt"),
            "it is behind an edge tunnel"
        );
        ensure!(
            !is_secure || !environment.flag("OPENSHELL_GATEWAY_INSECURE").unwrap_or(true),
            "OPENSHELL_GATEWAY_INSECURE is set"
        );
        ensure!(!is_secure || registered.is_some(), "it uses TLS and is not registered with the CLI");

        let tls = registered.as_ref().filter(|_| is_secure).map(|folder| Tls::new(&folder.join("mtls"))).transpose()?;
        let authorities = tls.as_ref().map(|tls| tls.authorities.clone());
        let port = gateway::open(Upstream::new(endpoint, tls)?, witness)?;
        let own_endpoint = format!("{}://127.0.0.1:{}", if is_secure { "https" } else { "http" }, port.number());
        let (folder, mut proxied) = (tempfile::Builder::new().prefix("run-").tempdir_in(scratch)?, BTreeMap::new());
        if environment.text(ENDPOINT).is_some() {
            proxied.insert(ENDPOINT.to_owned(), own_endpoint.clone());
        }
        let mut overlay = None;
        if let (Some(registered), Some(metadata)) = (registered, &mut metadata) {
            (metadata["gateway_endpoint"], metadata["gateway_port"]) = (json!(own_endpoint), json!(port.number()));
            let (home, own) = (
                folder.path().join("config"),
                Path::new("openshell/gateways").join(registered.file_name().unwrap_or_default()),
            );
            let mut view = Overlay::new(&home);
            view.link(Path::new(""), &environment.path(CONFIG_HOME).unwrap_or_default(), &own)?;
            view.link(&own, &registered, Path::new("mtls"))?;
            view.replace(own.join("metadata.json"), &metadata.to_string())?;
            authorities.iter().try_for_each(|pem| view.replace(own.join("mtls/ca.crt"), pem))?;
            proxied.insert(CONFIG_HOME.to_owned(), home.display().to_string());
            overlay = Some(view);
        }

        let direct = proxied.keys().map(|name| (name.clone(), environment.text(name))).collect();
        let detour =
            Detour { run: run.clone(), socket: scratch.join(CONTROL_FOLDER).join(SOCKET_FILE), proxied, direct };
        let mut variables = detour.proxied.clone();
        variables.insert(PROXY_VARIABLE.into(), json!(detour).to_string());
        let python_path =
            [write_plugin(folder.path())?.display().to_string()].into_iter().chain(environment.text("PYTHONPATH"));
        variables.insert("PYTHONPATH".into(), Vec::from_iter(python_path).join(":"));
        Ok((Self { _port: port, overlay, _folder: folder }, variables))
    }
}

impl Drop for OpenDetour {
    fn drop(&mut self) {
        self.overlay.iter().try_for_each(Overlay::give_back).unwrap_or_else(|error| ui::warn(ui::describe(&error)));
    }
}

fn read_metadata(folder: &Path) -> Result<Value> {
    let path = folder.join("metadata.json");
    let metadata = serde_json::from_slice(&fs::read(&path)?).ok().filter(Value::is_object);
    metadata.with_context(|| format!("{} is not a gateway's metadata", path.display()))
}

fn write_plugin(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join("python");
    for (name, text) in PLUGIN {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text))?;
    }
    Ok(folder)
}
