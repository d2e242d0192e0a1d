//! What the node reports about a Pod: its status, and an Event.

use std::time::SystemTime;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::workload::first_container;

pub(super) enum ContainerState {
    Waiting { reason: &'static str, message: String },
    Running,
    Exited(i32),
}

impl ContainerState {
    /// The node pulls nothing, so it goes by the image's name to imitate a pull that fails.
    pub(super) fn of_bad_image(pod: &Pod) -> Option<Self> {
        let image = first_container(pod).ok()?.image.as_deref()?;
        let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
        if image.contains(' ') || repository.contains(char::is_uppercase) {
            let message = format!("couldn't parse image name {image:?}: invalid reference format");
            Some(Self::Waiting { reason: "InvalidImageName", message })
        } else if image.contains("does-not-exist") {
            let message = format!("Back-off pulling image {image:?}: ErrImagePull: {image}: not found");
            Some(Self::Waiting { reason: "ImagePullBackOff", message })
        } else {
            None
        }
    }

    /// A merge patch for the Pod, and the Event that goes with it.
    pub(super) fn status_and_event(&self, pod: &Pod) -> Result<(Value, Value)> {
        let exited = |code: i32, reason: &str| json!({ "terminated": { "exitCode": code, "reason": reason } });
        let (phase, reason, state) = match self {
            Self::Waiting { reason, message } => {
                ("Pending", *reason, json!({ "waiting": { "reason": reason, "message": message } }))
            }
            Self::Running => ("Running", "Started", json!({ "running": {} })),
            Self::Exited(0) => ("Succeeded", "Completed", exited(0, "Completed")),
            Self::Exited(code) => ("Failed", "Error", exited(*code, "Error")),
        };
        let (container, ready) = (first_container(pod)?, matches!(self, Self::Running));
        let status = json!({
            "phase": phase,
            "podIP": "127.0.0.1",
            "conditions": [{ "type": "Ready", "status": if ready { "True" } else { "False" } }],
            "containerStatuses": [{
                "name": container.name, "image": container.image, "imageID": "",
                "ready": ready, "restartCount": 0, "state": state,
            }],
        });
        let (severity, message) = match self {
            Self::Waiting { message, .. } => ("Warning", message.clone()),
            _ => ("Normal", format!("container {} is {phase} on the simulated node", container.name)),
        };
        let event = json!({
            "metadata": { "name": format!("{}.{}", pod.uid().unwrap_or_default(), reason.to_lowercase()) },
            "involvedObject": { "kind": "Pod", "namespace": pod.namespace(), "name": pod.name_any(), "uid": pod.uid() },
            "type": severity, "reason": reason, "message": message,
            "lastTimestamp": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        });
        Ok((json!({ "metadata": { "uid": pod.uid() }, "status": status }), event))
    }
}
