//! Puts the findings of the run's final audit into its summary.

use anyhow::{Result, ensure};

use crate::audit::FinalAudit;
use sandbox_e2e_report::summary::{Sandboxes, Summary};

/// Fails if the audit is incomplete. What it did find is in `summary` either way.
pub fn finish(audit: &mut FinalAudit<'_>, summary: &mut Summary) -> Result<()> {
    let findings = audit.finish();
    let leftovers = summary.sandboxes.leaked;
    summary.sandboxes = Sandboxes { incomplete: !findings.errors.is_empty(), ..Sandboxes::count(&findings.claims) };
    summary.sandboxes.leaked += findings.other_leaks + leftovers;
    summary.leaks.extend(findings.leaks.iter().cloned());
    summary.kept.extend(findings.kept.iter().cloned());
    summary.there_before.clone_from(&findings.there_before);
    summary.warnings.extend(findings.not_permitted.lines().chain(&findings.retained).cloned());

    let errors: Vec<_> = findings.errors.iter().map(ToString::to_string).collect();
    ensure!(errors.is_empty(), errors.join("\n  "));
    Ok(())
}
