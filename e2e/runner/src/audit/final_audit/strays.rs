//! What appeared during the run, and nobody claims. It is reported, never removed.

use std::time::Duration;

use sandbox_harness::{Phase, Result};
use sandbox_harness_core::cleanup::inventory::Found;
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::process::shell_line;

use super::FinalAudit;

impl FinalAudit<'_> {
    /// Reports the providers and workspaces that are new and nobody's.
    pub(super) fn check_for_other_strays(&mut self, others: &[Found]) {
        // The gateway makes its default workspace itself.
        for Found { item, resource, owner } in
            others.iter().filter(|found| found.item.noun != Noun::Workspace || found.item.name != "default")
        {
            if self.first_others.as_ref().is_some_and(|first| !first.contains(&item.id)) && owner.is_unproven(resource)
            {
                let why = format!("{item} appeared during the run and is nobody's, so it was not removed");
                self.report_stray(&item.name, format!("{why}\n  inspect: {}", item.command_line("get")));
                self.result.other_leaks += 1;
            }
        }
    }

    pub(super) fn check_for_strays(&mut self, sandboxes: Vec<Found>) -> Result<()> {
        let (cluster, settings) = (&self.inventory.cluster, self.inventory.settings());
        let (bare, sandboxes): (Vec<_>, Vec<_>) =
            sandboxes.into_iter().partition(|found| found.resource.uid.is_empty());
        let (before, new): (Vec<_>, Vec<_>) =
            sandboxes.into_iter().partition(|found| self.baseline.contains(&found.resource.uid));
        let ownerless =
            before.iter().filter(|found| !matches!(found.owner.status, OwnerStatus::Live | OwnerStatus::Undecided));
        self.result.there_before = ownerless.map(|found| found.resource.sandbox_name().into()).collect();

        let strays =
            new.into_iter().filter(|found| found.owner.is_unproven(&found.resource)).map(|found| found.resource);
        let (going, staying) = strays.partition::<Vec<_>, _>(Object::is_terminating);
        // One that is being deleted gets its time. Another run may also have just removed its own, and its claim.
        let going = cluster.await_gone(going, Deadline::after(settings.audit_timeout))?;
        let staying = cluster.await_gone(staying, Deadline::after(Duration::from_secs(1)))?;
        for stray in going.iter().chain(&staying) {
            let (name, age, inspect) = (stray.sandbox_name(), brief(stray.age()), cluster.kubectl("describe", stray));
            let why =
                format!("sandbox {name} appeared during the run and is nobody's (age {age}), so it was not removed");
            self.save_stray(stray);
            self.report_stray(name, format!("{why}\n  inspect: {inspect}"));
            self.result.other_leaks += 1;
        }
        bare.iter().try_for_each(|found| self.check_bare_record(found))
    }

    /// A record without a resource still takes up its name.
    fn check_bare_record(&mut self, Found { resource, owner, .. }: &Found) -> Result<()> {
        let (name, workspace, id) = (resource.sandbox_name(), resource.workspace(), resource.sandbox_id());
        let is_new = self.first_records.as_ref().zip(id).is_some_and(|(first, id)| !first.contains(id));
        if !is_new || !owner.is_unproven(resource) {
            return Ok(());
        }
        let cli = self.inventory.cli.clone()?.by(Deadline::after(self.inventory.settings().delete_timeout));
        if cli.in_workspace(workspace).get(name)?.is_some_and(|record| record.phase != Phase::Deleting) {
            let inspect = shell_line(["openshell", "--workspace", workspace, "sandbox", "get", name]);
            let why = format!("sandbox {name} appeared during the run and is nobody's, so it was not removed");
            self.report_stray(name, format!("{why}\n  it has a record and no resource\n  inspect: {inspect}"));
            self.result.other_leaks += 1;
        }
        Ok(())
    }
}
