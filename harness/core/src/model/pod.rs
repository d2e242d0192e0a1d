//! What a Pod's spec and status say.

use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Pod, PodCondition,
};

use super::fields::items;

/// Such as `Running`. A Pod that has no status yet is `Pending`.
pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// Whether all its containers have ended for good.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Whether it is being deleted.
pub fn is_going(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// Its condition of this type.
pub fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    items(&pod.status.as_ref()?.conditions).iter().find(|condition| condition.type_ == type_)
}

/// Whether it is ready, and not being deleted.
pub fn is_ready(pod: &Pod) -> bool {
    !is_going(pod) && condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// The containers of its spec, without the init containers.
pub fn containers(pod: &Pod) -> &[Container] {
    pod.spec.as_ref().map_or(&[], |spec| &spec.containers)
}

/// The names of the volume claims that it mounts.
pub fn volume_claims(pod: &Pod) -> impl Iterator<Item = &str> {
    let volumes = pod.spec.iter().flat_map(|spec| items(&spec.volumes));
    volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
}

/// The status of each container, init containers first.
pub fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| items(&status.init_container_statuses).iter().chain(items(&status.container_statuses)))
}

/// What a container is doing now.
#[derive(Clone, Copy, Debug)]
pub enum Activity<'a> {
    Waiting(&'a ContainerStateWaiting),
    Running,
    Terminated(&'a ContainerStateTerminated),
}

impl<'a> Activity<'a> {
    /// `None` if the kubelet has not said.
    pub fn of(container: &'a ContainerStatus) -> Option<Self> {
        let state = container.state.as_ref()?;
        let running = state.running.as_ref().map(|_| Self::Running);
        running.or(state.terminated.as_ref().map(Self::Terminated)).or(state.waiting.as_ref().map(Self::Waiting))
    }
}

/// Whether a container waits only because its Pod is still being set up.
pub fn is_starting(waiting: &ContainerStateWaiting) -> bool {
    matches!(waiting.reason.as_deref(), Some("ContainerCreating" | "PodInitializing"))
}
