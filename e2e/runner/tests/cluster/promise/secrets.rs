//! Secrets stay out of everything that is stored, and users' text cannot break a report.

use std::fs;

use rustix::process::Signal;

use super::paused;
use crate::support::World;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_tests_secrets_are_in_neither_its_evidence_nor_its_ledger() {
    let world = World::new();
    let (test, _) = paused(world.subject("escapes::secrets_then_wait").with_evidence());
    test.signal_group(Signal::KILL);
    let done = test.wait();
    world.assert_ends_empty();

    let files = [done.artifacts(), world.path("ledgers")].into_iter().flat_map(walkdir::WalkDir::new);
    let stored: String = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    assert!(stored.contains("booting with [redacted]") && stored.contains("out| [redacted] [redacted]"), "{stored}");
    assert!(!stored.contains("abcDEFgh") && !stored.contains("given-to-"), "{stored}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn junit_holds_only_characters_that_xml_allows() {
    let world = World::new();
    let done = world.attach("escapes::fail_with_odd_characters").run().fails();
    let junit = fs::read_to_string(done.artifacts().join("junit.xml")).unwrap();
    let is_allowed = |c| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    assert!(junit.contains("message=\"odd ") && junit.chars().all(is_allowed), "{junit:?}");
}
