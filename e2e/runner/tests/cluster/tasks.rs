//! Which tools the mise tasks install for a lane that is chosen when they are run.

use std::os::unix::fs::symlink;
use std::process::Command;

#[test]
#[cfg_attr(not(all(target_os = "linux", target_arch = "x86_64")), ignore = "the local lane's tools do not exist here")]
fn only_the_local_lane_gets_its_tools() {
    let checkout = tempfile::tempdir().unwrap();
    std::fs::create_dir(checkout.path().join("scripts")).unwrap();
    symlink(which::which("echo").unwrap(), checkout.path().join("scripts/mise")).unwrap();
    for (variable, arguments, is_local) in [
        ("", "up", true),
        ("", "up --lane kind", false),
        ("", "explore --lane=k3s -- cargo test --lane local", false),
        ("", "explore -- cargo test --lane kind", true),
        (" Local ", "up", true),
        ("attach", "races", false),
        ("kind", "up --lane LOCAL", true),
    ] {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-lane-tools"))
            .current_dir(&checkout)
            .envs([("SANDBOX_E2E_LANE", variable), ("LOCAL_LANE_TOOLS", "etcd@3 server@1")])
            .arg("echo")
            .args(arguments.split(' '))
            .output();
        let prefix = if is_local { "exec etcd@3 server@1 -- echo " } else { "" };
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), format!("{prefix}{arguments}\n"));
    }
}
