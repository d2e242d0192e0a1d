//! The local lane's cluster: real etcd, API server and controller manager.
//!
//! Only the API server has a port, on loopback, and it answers nobody who has no token.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use sandbox_e2e_host::tool::{free_port, until};
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::Kind;
use serde_json::{Value, json};

use crate::{CRD, LaneHandle, SandboxApi};

pub const CONTEXT: &str = "sandbox-e2e-local";
const CONTROLLERS: &str = "garbage-collector-controller,namespace-controller,resourcequota-controller,\
                           persistentvolumeclaim-protection-controller";
const STARTUP: Duration = Duration::from_secs(120);

/// A free port may be taken between choosing it and binding it.
const TRIES: usize = 3;

pub fn start(lane: &mut LaneHandle, api: SandboxApi, crd: Value) -> Result<()> {
    lane.use_state_dir(lane.path("ledgers"));
    lane.config.settings.audit_log = Some(lane.path("audit.log"));
    lane.environment.set("KUBECACHEDIR", lane.path("kubectl-cache"));

    let cluster = ui::step("start etcd and the API server", || {
        for _ in 1..TRIES {
            match start_api_server(lane) {
                Err(_) if lane.servers.iter().any(|server| server.output().contains("address already in use")) => {
                    lane.servers.drain(..).for_each(|server| _ = std::fs::remove_file(&server.log));
                }
                result => return result,
            }
        }
        start_api_server(lane)
    })?;
    ui::step(&format!("serve the Sandbox API as {api}"), || {
        match cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": lane.settings().namespace } })) {
            Err(error) if error.http_status() != Some(409) => return Err(error.into()),
            _ => {}
        }
        serve_sandboxes(&cluster, crd)?;
        // It starts last, so that its garbage collector already sees the Sandbox kind.
        let manager = lane.tool("kube-controller-manager").args([
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--flex-volume-plugin-dir=flex-volumes",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            &format!("--controllers={CONTROLLERS}"),
        ]);
        lane.serve("kube-controller-manager", manager)
    })
}

fn start_api_server(lane: &mut LaneHandle) -> Result<Cluster> {
    let api = free_port()?;
    write_credentials(lane, api)?;

    // Unix sockets in the lane's private folder; etcd wants their names in the shape HOST:PORT. Those of an
    // earlier try are still there, so each try has its own.
    let [clients, peers] = ["clients", "peers"].map(|whom| format!("unix://etcd-{whom}:{api}"));
    let etcd = lane.tool("etcd").args([
        format!("--data-dir=etcd-{api}"),
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=default={peers}"),
        // A single member has nobody to wait for, and its data goes with the run.
        "--heartbeat-interval=10".into(),
        "--election-timeout=100".into(),
        "--unsafe-no-fsync".into(),
    ]);
    lane.serve("etcd", etcd)?;
    let server = lane.tool("kube-apiserver").args([
        &format!("--etcd-servers={clients}"),
        &format!("--secure-port={api}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--kubelet-client-certificate=server.crt",
        "--kubelet-client-key=server.key",
        "--anonymous-auth=false",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount",
        "--audit-policy-file=audit-policy.json",
        "--audit-log-path=audit.log",
        "--audit-log-maxsize=100",
        "--audit-log-maxbackup=1",
    ]);
    lane.serve("kube-apiserver", server)?;

    let cluster = lane.cluster()?;
    until("the API server", STARTUP, || lane.check_servers().map(|()| cluster.is_ready().then_some(())))?;
    Ok(cluster)
}

fn write_credentials(lane: &mut LaneHandle, port: u16) -> Result<()> {
    let (server, accounts) =
        (rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?, rcgen::KeyPair::generate()?);
    let certificate = lane.write("server.crt", server.cert.pem())?;
    lane.write("server.key", server.signing_key.serialize_pem())?;
    lane.write("accounts.key", accounts.serialize_pem())?;
    lane.write("accounts.pub", accounts.public_key_pem())?;
    let token = uuid::Uuid::new_v4().to_string();
    lane.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;

    // The timeline reads attempts to suspend a sandbox from the audit log.
    let sandboxes = json!([{ "group": "agents.x-k8s.io", "resources": ["sandboxes"] }]);
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{ "level": "Request", "verbs": ["create", "update", "patch"], "resources": sandboxes }],
    });
    lane.write("audit-policy.json", policy.to_string())?;

    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": CONTEXT,
        "clusters": [{
            "name": CONTEXT,
            "cluster": { "server": format!("https://127.0.0.1:{port}"), "certificate-authority": certificate },
        }],
        "users": [{ "name": CONTEXT, "user": { "token": token } }],
        "contexts": [{
            "name": CONTEXT,
            "context": { "cluster": CONTEXT, "user": CONTEXT, "namespace": lane.settings().namespace },
        }],
    });
    lane.use_context(lane.write("kubeconfig", kubeconfig.to_string())?, CONTEXT);
    Ok(())
}

fn serve_sandboxes(cluster: &Cluster, crd: Value) -> Result<()> {
    let created = cluster.create(CRD, crd)?;
    let name = created["metadata"]["name"].as_str().unwrap_or_default();
    let mut conditions = until("the Sandbox CRD to be established", STARTUP, || {
        let crd = cluster.list_typed::<CustomResourceDefinition>(&Select::everywhere().named(name))?.pop();
        let conditions = crd.and_then(|crd| crd.status?.conditions);
        Ok(conditions.filter(|all| all.iter().any(|found| found.type_ == "Established" && found.status == "True")))
    })?;
    // For five seconds after a CRD is established, the API server delays each create by two, so
    // that its peers can catch up. This one has no peers, so the CRD is backdated.
    conditions.iter_mut().for_each(|condition| condition.last_transition_time = Some(Time(Timestamp::UNIX_EPOCH)));
    cluster.patch(CRD, None, &format!("{name}/status"), json!({ "status": { "conditions": conditions } }))?;
    until("the Sandbox API", STARTUP, || Ok(cluster.sandbox_kind().ok())).map(drop)
}
