//! The run's own evidence: versions, images, and the logs of the gateway and the controller.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandbox_e2e_lane::{CONTROLLER_NAMESPACE, LOGS, REPLICA_LIST, gateway_pods};
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::cleanup::snapshot::save_logs;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::faults::protocol::CONTROL_VARIABLE;
use sandbox_harness_core::model::pod::containers;
use sandbox_harness_core::store::run_folder::save_log;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::text::strip_ansi;

const PATIENCE: Duration = Duration::from_secs(20);

/// What cannot be read is noted in `logs/missing.txt`, and fails nothing.
pub fn save_cluster(inventory: &Inventory, folder: &Path, summary: &mut Summary) {
    let deadline = Deadline::after(PATIENCE.min(inventory.settings().delete_timeout));
    let (cluster, namespace) = (inventory.cluster().by(deadline), &inventory.settings().namespace);
    let versions = [
        ("sandbox-e2e", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ("openshell", Cli::new(inventory.settings()).ok().and_then(|cli| cli.by(deadline).version().ok())),
        ("kubernetes", cluster.get("/version").ok().and_then(|version| Some(version["gitVersion"].as_str()?.into()))),
        ("sandbox-api", cluster.sandbox_kind().ok().map(|kind| kind.api_version.into())),
    ];
    summary.versions.extend(versions.into_iter().filter_map(|(name, version)| Some((name.into(), version?))));
    if summary.simulated {
        return;
    }

    let mut missing = Vec::new();
    let controllers = cluster.list_typed(&Select::within(CONTROLLER_NAMESPACE)).map_err(Into::into);
    for (part, place, pods) in [
        ("gateway", &**namespace, gateway_pods(&cluster, namespace)),
        ("controller", CONTROLLER_NAMESPACE, controllers),
    ] {
        match pods {
            Ok(pods) if pods.is_empty() => missing.push(format!("the {part} has no Pod in namespace {place}\n")),
            Ok(pods) => pods.iter().for_each(|pod| {
                summary.images.extend(containers(pod).iter().filter_map(|container| container.image.clone()));
                missing.extend(
                    save_logs(&cluster, pod, &folder.join("logs").join(part)).iter().map(|error| format!("{error}\n")),
                );
            }),
            Err(error) => missing.push(format!("{error:#}\n")),
        }
    }
    if !missing.is_empty() {
        save_log(&folder.join("logs"), "missing.txt", &missing.concat());
    }
}

/// Saves the logs of the gateway's Pods that were replaced `since` the run began, and which Pod is which replica.
pub fn save_replaced(environment: &Environment, since: SystemTime, folder: &Path) {
    let kept = environment.path(CONTROL_VARIABLE).and_then(|control| fs::read_dir(control.join(LOGS)).ok());
    let is_new = |file: &DirEntry| file.metadata().and_then(|about| about.modified()).is_ok_and(|at| at >= since);
    let files = kept.into_iter().flatten().flatten().filter(|file| is_new(file) || file.file_name() == REPLICA_LIST);
    files.for_each(|file| save_copy(&file.path(), &folder.join("logs/gateway")));
}

/// Saves the logs of the servers that the lane started, such as etcd and the simulator.
pub fn save_servers<'a>(logs: impl IntoIterator<Item = &'a PathBuf>, folder: &Path) {
    logs.into_iter().for_each(|log| save_copy(log, &folder.join("logs")));
}

fn save_copy(log: &Path, folder: &Path) {
    let (name, text) = (log.file_name().unwrap_or_default(), fs::read(log).unwrap_or_default());
    save_log(folder, &name.to_string_lossy(), &strip_ansi(&String::from_utf8_lossy(&text)));
}
