//! `openshell sandbox template` and `openshell secret`, which came with 0.1.

use anyhow::Result;
use serde_json::json;

use super::arguments::{AssetVerb, Format};
use super::client::Client;
use crate::grpc::Method;
use crate::grpc::messages::{Metadata, One};
use crate::protocol::AssetKind;

impl Client {
    pub(super) fn asset(&self, kind: AssetKind, verb: AssetVerb) -> Result<()> {
        let (get, delete, title) = match kind {
            AssetKind::Template => (Method::GetSandboxTemplate, Method::DeleteSandboxTemplate, "Sandbox template"),
            AssetKind::Secret => (Method::GetSecret, Method::DeleteSecret, "Secret"),
        };
        match verb {
            AssetVerb::Get { name, output } => {
                let Metadata { id, workspace, .. } = self.call_named::<One<One<Metadata>>>(get, &name)?.item.item;
                match output {
                    Format::Json => println!("{:#}", json!({ "id": id, "name": name, "workspace": workspace })),
                    Format::Table => {
                        let fields = [("Name:", name.as_str()), ("Workspace:", &workspace), ("Id:", &id)];
                        self.style.print_fields(&format!("{title}:"), &fields);
                    }
                }
            }
            AssetVerb::Delete { names } => {
                for name in names {
                    if self.delete_if_present(delete, &name)? {
                        println!("{} Deleted {kind} {name}", self.style.tick());
                    } else {
                        println!("{title} {name} not found.");
                    }
                }
            }
        }
        Ok(())
    }
}
