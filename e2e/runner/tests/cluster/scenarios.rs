//! What the built-in scenarios say when they fail.

use crate::support::World;

const DEFECT: &str = r#"defect "a lost exit status""#;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lost_exit_status_is_named_and_another_wrong_status_is_not() {
    let world = World::new();
    // This CLI carries an exec or an upload out, and then reports the wrong status.
    let script = r#"#!/bin/sh
        case "$*" in *"sandbox exec "* | *"sandbox upload "*) ;; *) exec openshell "$@" ;; esac
        openshell "$@"
        case "$*" in *upload*) echo "Error:   × ssh tar extract exited with status exit status: $WRONG" >&2; exit 1 ;; esac
        exit $WRONG"#;
    let cli = world.program("cli", script);
    let names = ["exec_keeps_arguments_whole", "exec_returns_its_status", "a_file_goes_up", "can_be_expected_to_fail"];
    for name in names {
        let failure =
            |wrong| world.e2e(["scenarios", name]).env("OPENSHELL_BIN", &cli).env("WRONG", wrong).run().fails();
        failure("1").says(DEFECT);
        let other = failure("2").says("1 failed");
        assert!(!other.text.contains(DEFECT), "{}", other.text);
    }
}
