//! The sandbox templates and secrets of 0.1. They can be created, found and deleted, and no sandbox uses them.

use std::time::SystemTime;

use anyhow::Result;

use super::Gateway;
use super::call::{Call, reply};
use crate::grpc::messages::{CreateSecretRequest, DeleteResponse, DeleteSecretResponse, Metadata, One};
use crate::grpc::{Body, Status};
use crate::protocol::{Asset, AssetKind, Deletion, timestamp};

impl Gateway {
    /// A template's specification and a secret's value are not kept.
    pub(super) fn create_asset(&self, kind: AssetKind, call: &Call) -> Result<Body> {
        let (name, labels) = match kind {
            AssetKind::Template => {
                let metadata = call.request::<One<One<Metadata>>>()?.item.item;
                (metadata.name, metadata.labels)
            }
            AssetKind::Secret => {
                let request: CreateSecretRequest = call.request()?;
                (request.name, request.labels)
            }
        };
        if name.is_empty() {
            return Err(Status::InvalidArgument.error("name is required"));
        }
        let asset = Asset {
            kind,
            id: uuid::Uuid::new_v4().to_string(),
            name,
            workspace: call.workspace().into(),
            labels,
            created_at: timestamp(SystemTime::now()),
        };
        let catalog = &mut self.store().catalog;
        catalog.check_active(call.namespace(), call.workspace())?;
        let assets = catalog.assets(call.namespace());
        if position(assets, kind, call.workspace(), &asset.name).is_ok() {
            return Err(Status::AlreadyExists.error(format_args!("{kind} already exists")));
        }
        assets.push(asset.clone());
        catalog.save().map(|()| asset_reply(asset))
    }

    pub(super) fn get_asset(&self, kind: AssetKind, call: &Call) -> Result<Body> {
        let mut store = self.store();
        let assets = store.catalog.assets(call.namespace());
        let at = position(assets, kind, call.workspace(), call.name()?)?;
        Ok(asset_reply(assets[at].clone()))
    }

    pub(super) fn delete_asset(&self, kind: AssetKind, call: &Call) -> Result<Body> {
        let catalog = &mut self.store().catalog;
        let assets = catalog.assets(call.namespace());
        let removed = position(assets, kind, call.workspace(), call.name()?).map(|at| assets.remove(at));
        catalog.save()?;
        let response: DeleteResponse = call.deletion(removed.map(|_| Deletion::Completed))?;
        Ok(match kind {
            AssetKind::Template => reply(response),
            AssetKind::Secret => reply(DeleteSecretResponse { outcome: response.outcome }),
        })
    }
}

fn position(assets: &[Asset], kind: AssetKind, workspace: &str, name: &str) -> Result<usize> {
    let found =
        assets.iter().position(|asset| asset.kind == kind && asset.workspace == workspace && asset.name == name);
    found.ok_or_else(|| Status::NotFound.error(format_args!("{kind} not found")))
}

/// A template and a secret both have their metadata in their first field.
fn asset_reply(asset: Asset) -> Body {
    reply(One { item: One { item: Metadata::from(asset) } })
}
