//! Where an upload puts files. The simulator and the real CLI must both pass this.

use std::fs;

use sandbox_harness::{Fixture, Result};

#[sandbox_harness::test]
async fn land_where_the_manual_says(fixture: &Fixture) -> Result<()> {
    let local = tempfile::tempdir()?;
    let data = local.path().join("data");
    fs::create_dir_all(data.join("inner"))?;
    fs::write(data.join("a.txt"), "a")?;
    std::os::unix::fs::symlink("a.txt", data.join("link"))?;

    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["mkdir", "-p", "up/empty"]).await?;
    for (from, to) in [
        ("data", "/sandbox/up/folder"),
        ("data/", "up/slashes/"),
        ("data/.", "up/dot"),
        ("data/inner/..", "up/dots"),
        ("data/a.txt", "up/new/renamed"),
        ("data/a.txt", "up/inside/"),
        ("data/a.txt", "up/empty"),
        ("data/link", "up/linked"),
        ("data/a.txt", "/sandbox"),
    ] {
        sandbox.upload(local.path().join(from), to).await?;
    }
    for folder in ["up/folder", "."] {
        assert!(sandbox.upload(data.join("a.txt"), folder).await.is_err(), "a file replaced {folder}");
    }

    let list = "find a.txt up -type f -print -o -type l -printf '%p>%l\\n' | LC_ALL=C sort | tr '\\n' ' '";
    assert_eq!(
        sandbox.exec(["sh", "-c", list]).await?.stdout(),
        "a.txt up/dot/data/a.txt up/dot/data/link>a.txt up/dots/a.txt up/dots/link>a.txt up/empty \
         up/folder/data/a.txt up/folder/data/link>a.txt up/inside/a.txt up/linked>a.txt up/new/renamed \
         up/slashes/data/a.txt up/slashes/data/link>a.txt "
    );
    Ok(())
}
