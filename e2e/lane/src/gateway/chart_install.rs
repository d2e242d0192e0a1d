//! From a chart and the settings to what `helm install` or `helm upgrade` is given.

use std::path::PathBuf;

use anyhow::Result;
use sandbox_harness_core::model::upstream::chart::GATEWAY_ID;
use sandbox_harness_core::policy::lane::own_gateway_id;
use serde_json::{Value, json};

use super::chart::Chart;
use super::values::ChartValues;
use super::{database, login};
use crate::LaneHandle;
use crate::helm::{Helm, values_flags};
use crate::rendered::ChartInstall;

/// Writes the values files into `folder` of the lane's own. Helm merges them in a dry run, because the grant and the
/// undo step must be right before the install.
pub fn settle(lane: &LaneHandle, helm: &Helm, chart: &Chart, folder: &str, is_openshift: bool) -> Result<ChartInstall> {
    let (values, replicas) = (ChartValues::ask(helm, chart)?, lane.record().plan.replicas);
    let write = |name: &str, values: Value| lane.write(&format!("{folder}/{name}.json"), values.to_string());
    let mut files = vec![write("defaults", values.defaults()?)?, write(login::VALUES, json!({}))?];
    if replicas.is_some() {
        files.push(write("database", values.with_database(&database::name(&lane.run))?)?);
    }
    if is_openshift {
        files.push(lane.write(&format!("{folder}/openshift.yaml"), include_str!("openshift-values.yaml"))?);
    }
    if let Some(host) = &chart.route_host {
        files.push(write("route", values.with_certificate_for(host))?);
    }
    files.extend(chart.extra_values.iter().cloned());
    files.push(write("overrides", values.overrides(chart, replicas)?)?);

    let arguments = |files: &[PathBuf]| [chart.full_reference(), values_flags(files)].concat();
    let mut rendered = helm.dry_run("install", &arguments(&files))?;
    if rendered.client_secret().is_none() {
        // Without TLS the lane has no credential to show.
        login::waive(lane, &values, folder)?;
    }
    if rendered.needs_own_gateway_id() {
        files.push(write("gateway-id", values.with_only(GATEWAY_ID, own_gateway_id(&lane.run))?)?);
        rendered = helm.dry_run("install", &arguments(&files))?;
    }
    Ok(ChartInstall {
        arguments: arguments(&files),
        facts: rendered.facts(&helm.namespace)?,
        topology: rendered.topology(),
        needs_privileged_scc: values.needs_privileged_scc(),
        expects_certificate_login: values.expects_certificate_login(),
    })
}
