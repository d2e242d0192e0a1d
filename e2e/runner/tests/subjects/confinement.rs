//! A test whose commands try to change the user's files, which are in its working folder.

use sandbox_harness::{Fixture, Result};

#[sandbox_harness::test]
async fn changes_only_its_own_files(fixture: &Fixture) -> Result<()> {
    let outside = std::env::current_dir()?.display().to_string();
    let main = ["sh", "-c", r#"echo changed >"$0/mine"; echo up >/dev/stdout; sleep 300"#, &outside];
    let sandbox = fixture.sandbox().command(main).ready_when(sandbox_harness::Condition::line("up")).create().await?;
    for script in ["touch new", "echo changed >>mine", "rm mine", "mv mine moved", "truncate -s 0 mine", "mkdir new"] {
        let refused = sandbox.exec(["sh", "-c", &format!(r#"cd "$0" && {script}"#), &outside]).fails().await?;
        assert!(refused.stderr().contains("Permission denied"), "{script}: {refused:?}");
    }
    sandbox.exec(["ln", "-s", &outside, "link"]).await?;
    sandbox.upload("mine", "/sandbox/link/new").await.unwrap_err();

    let own = "echo a >/tmp/a && mv /tmp/a /sandbox/a && cp a $(mktemp) && cat /tmp/tmp.* 2>/dev/null";
    assert_eq!(sandbox.exec(["sh", "-c", own]).await?.stdout(), "a\n");
    Ok(())
}
