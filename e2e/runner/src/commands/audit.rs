//! `sandbox-e2e audit`: what is in the namespace, and which of it is a leak. It changes nothing.

use anyhow::Result;
use sandbox_e2e_host::{status, ui};
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::object::Object;
use serde_json::json;

use super::sandbox_table;
use crate::audit::NamespaceAudit;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let inventory = Inventory::new(Settings::read(Environment::default())?)?;
    let mut runs = inventory.runs()?;
    let undecided = inventory.undecided_owners(&mut runs)?;
    sandbox_table::watch(&mut runs, &undecided)?;
    let audit = NamespaceAudit::run(&inventory, runs)?;

    let (namespace, leaks) = (&inventory.settings().namespace, audit.leaks());
    let caveat = sandbox_table::print_unchecked(&audit.unchecked);
    let (sandboxes, others) = sandbox_table::split(&audit.rows);
    if arguments.json {
        let orphan = |found: &Object| json!({ "kind": found.kind.name, "name": found.name, "namespace": found.namespace, "why": found.why_it_remains() });
        let document = json!({
            "format": 1,
            "namespace": namespace,
            "leaks": leaks,
            "sandboxes": sandboxes,
            "others": others,
            "orphans": audit.orphans.iter().map(orphan).collect::<Vec<_>>(),
            "not_audited": audit.unchecked,
        });
        ui::result(format_args!("{document:#}"));
    } else {
        sandbox_table::print(&audit.rows);
        for orphan in &audit.orphans {
            let (state, inspect) = (orphan.why_it_remains(), inventory.cluster().kubectl("describe", orphan));
            ui::result(format_args!("{orphan} has outlived its Sandbox, and is {state}\n  inspect: {inspect}"));
        }
        let (sandboxes, leaks) = (ui::count(sandboxes.len(), "sandbox"), ui::count(leaks, "leak"));
        ui::result(format_args!("namespace {namespace}: {sandboxes}, {leaks}{caveat}"));
    }
    Ok(match leaks {
        1.. => status::FINDING,
        0 if audit.unchecked.is_empty() => status::CLEAN,
        0 => status::UNKNOWN,
    })
}
