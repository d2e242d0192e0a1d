//! The PostgreSQL that a gateway's replicas share. Its data goes with its Pod, and that with the lane.

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::util::redact::remember_secret;
use serde_json::{Value, json};

use crate::{DATABASE_POD, Helm, LaneHandle, SERVICE_ACCOUNT, TeardownStep, diagnosis};

pub const IMAGE_VARIABLE: &str = "SANDBOX_E2E_POSTGRES_IMAGE";

/// In the order in which they are made. A namespace gets its default account only some time after it is created.
pub const KINDS: [Kind; 4] = [SERVICE_ACCOUNT, Kind::SECRET, Kind::SERVICE, Kind::POD];

const PORT: u16 = 5432;

/// That of `postgres` in the official image.
const USER_ID: u32 = 999;

/// What one Pod of OpenShell 0.1 opens at most: ten for its data and four for its locks.
const CONNECTIONS_OF_A_GATEWAY: usize = 14;

/// For PostgreSQL's own reserve, for requests that were cancelled, and for somebody who looks in.
const SPARE_CONNECTIONS: usize = 30;

pub fn image(environment: &Environment) -> String {
    environment.text(IMAGE_VARIABLE).unwrap_or("docker.io/library/postgres:17".into())
}

/// The name of each of its objects.
pub fn name(run: &RunId) -> String {
    format!("{}-postgres", run.resource_name())
}

pub fn start(lane: &LaneHandle, helm: &Helm, is_openshift: bool) -> Result<()> {
    let (cluster, name, namespace) = (lane.cluster()?, name(&lane.run), &helm.namespace);
    let password = uuid::Uuid::new_v4().simple().to_string();
    remember_secret(&password, None);
    let uri = format!("postgresql://postgres:{password}@{name}.{namespace}.svc:{PORT}/postgres");
    let mut labels = lane.ownership()?.labels();
    labels.insert("app.kubernetes.io/name".into(), DATABASE_POD.into());
    let replicas = lane.record().plan.replicas.unwrap_or(1);
    let objects = [
        json!({ "automountServiceAccountToken": false }),
        json!({ "stringData": { "password": password, "uri": uri } }),
        json!({ "spec": { "selector": labels, "ports": [{ "port": PORT }] } }),
        json!({ "spec": pod(&name, &image(&lane.environment), replicas, is_openshift) }),
    ];
    lane.will_undo(TeardownStep::Database)?;
    for (kind, mut object) in KINDS.into_iter().zip(objects) {
        object["metadata"] = json!({ "name": name, "namespace": namespace, "labels": labels });
        cluster.create(kind, object)?;
    }
    // A gateway that finds no database exits, and Kubernetes then backs off.
    let wait =
        ["wait", "--for=condition=Ready", &format!("--timeout={}s", helm.timeout.as_secs().max(1)), "pod", &name];
    diagnosis::run_watching_pods(helm.kubectl().args(wait).within(helm.timeout * 2), helm)
}

/// In a rollout the old Pods keep their connections while the new ones start, and a Deployment adds a quarter more.
fn most_connections(replicas: usize) -> usize {
    (2 * replicas + replicas.div_ceil(4)) * CONNECTIONS_OF_A_GATEWAY + SPARE_CONNECTIONS
}

/// It meets the `restricted` Pod Security Standard. OpenShift chooses the user itself.
fn pod(name: &str, image: &str, replicas: usize, is_openshift: bool) -> Value {
    let password = json!({ "secretKeyRef": { "name": name, "key": "password" } });
    let container = json!({
        "name": "postgres",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["postgres", "-c", format!("max_connections={}", most_connections(replicas))],
        // `initdb` must own its folder, and nobody but root owns the volume's.
        "env": [{ "name": "POSTGRES_PASSWORD", "valueFrom": password }, { "name": "PGDATA", "value": "/data/postgres" }],
        // The image's entry point first runs a server that listens only on its Unix socket.
        "readinessProbe": { "tcpSocket": { "port": PORT }, "periodSeconds": 1 },
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    });
    let user = (!is_openshift).then_some(USER_ID);
    json!({
        "containers": [container],
        "serviceAccountName": name,
        "securityContext": { "runAsNonRoot": true, "runAsUser": user, "seccompProfile": { "type": "RuntimeDefault" } },
        "terminationGracePeriodSeconds": 1,
        "volumes": [{ "name": "data", "emptyDir": {} }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_more_connections_than_openshell_asks_for() {
        for (replicas, asked_for) in [(2, 70), (3, 98), (4, 126), (6, 196)] {
            let setting = format!("max_connections={}", asked_for + SPARE_CONNECTIONS);
            assert_eq!(pod("a", "b", replicas, false)["containers"][0]["args"], json!(["postgres", "-c", setting]));
        }
    }
}
