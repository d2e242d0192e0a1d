//! The audit of a namespace at any time: what is in it, and which of that is a leak. It changes nothing.

use std::collections::{BTreeSet, HashSet};

use sandbox_e2e_host::ui;
use sandbox_harness::Result;
use sandbox_harness_core::cleanup::dependents;
use sandbox_harness_core::cleanup::inventory::{Found, Inventory, Listing};
use sandbox_harness_core::cleanup::row::{Row, RowVerdict};
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::model::look::Unchecked;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::policy::sweep::{Scope, is_leak};
use sandbox_harness_core::util::deadline::Deadline;

/// What an audit of the namespace found.
pub struct NamespaceAudit {
    /// One for each sandbox, and for each provider and workspace that is some run's.
    pub rows: Vec<Row>,
    /// The objects that have outlived their Sandbox.
    pub orphans: Vec<Object>,
    /// What could not be seen, and so may hide a leak.
    pub unchecked: Unchecked,
}

impl NamespaceAudit {
    /// Audits. A run counts as dead only if `runs` has been [watched](Runs::watch) for long enough.
    pub fn run(inventory: &Inventory, mut runs: Runs) -> Result<Self> {
        inventory.check_namespace()?;
        let settings = inventory.settings();
        let Listing { sandboxes, others, mut unchecked, not_permitted } = inventory.list(&mut runs)?;
        not_permitted.lines().for_each(ui::warn);
        runs.note_if_forbidden(&mut unchecked);
        let row = |found: &Found| {
            let verdict = match found.owner.status {
                OwnerStatus::Unknown => RowVerdict::Unknown,
                status if is_leak(status, settings.scope) => RowVerdict::Leak,
                _ => RowVerdict::Ok,
            };
            Row::new(found, verdict, found.owner.status)
        };
        let orphans = match settings.scope {
            Scope::Namespace => orphans(inventory, &sandboxes, &mut unchecked)?,
            Scope::Owned => Vec::new(),
        };
        // People make providers and workspaces to last, so one that is nobody's is no leak.
        let others = others.iter().filter(|found| !found.owner.is_unproven(&found.resource));
        Ok(Self { rows: sandboxes.iter().chain(others).map(row).collect(), orphans, unchecked })
    }

    /// How many leaks there are.
    pub fn leaks(&self) -> usize {
        self.rows.iter().filter(|row| row.verdict == RowVerdict::Leak).count() + self.orphans.len()
    }
}

/// The objects whose Sandbox is gone, and that do not follow it within the audit's timeout.
fn orphans(inventory: &Inventory, sandboxes: &[Found], unchecked: &mut Unchecked) -> Result<Vec<Object>> {
    let (settings, cluster) = (inventory.settings(), &inventory.cluster);
    let namespaces = sandboxes.iter().filter_map(|found| found.resource.namespace.as_deref());
    let namespaces: BTreeSet<_> = namespaces.chain([settings.namespace.as_str()]).collect();
    let mut objects = dependents::list(cluster, namespaces, unchecked)?;
    let keep_orphans = |objects: &mut Vec<Object>, sandboxes: HashSet<&String>| {
        objects.retain(|object| {
            object.owner_references.iter().any(|owner| owner.kind == "Sandbox" && !sandboxes.contains(&owner.uid))
        });
    };
    keep_orphans(&mut objects, sandboxes.iter().map(|found| &found.resource.uid).collect());
    if !objects.is_empty() {
        // Their Sandbox may just be newer than the first list.
        keep_orphans(&mut objects, inventory.resources()?.0.iter().map(|resource| &resource.uid).collect());
    }
    cluster.await_gone(objects, Deadline::after(settings.audit_timeout))
}
