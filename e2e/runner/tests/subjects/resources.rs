//! Tests that watch their own process's files and children.

use sandbox_harness::{Fixture, Result};

fn open_files() -> usize {
    std::fs::read_dir("/dev/fd").expect("the system lists open files").count()
}

#[sandbox_harness::test]
async fn many_at_once(fixture: &Fixture) -> Result<()> {
    let mut held = Vec::new();
    for _ in 0..3 {
        let sandbox = fixture.sandbox().create().await?;
        for _ in 0..8 {
            held.push(sandbox.exec(["sleep", "300"]).spawn().await?);
        }
        std::mem::forget(sandbox);
    }
    assert!(open_files() > 40);
    Ok(())
}

mod ended {
    use super::*;

    /// Connections to the API server come and go, so the count is not exact.
    const SLACK: usize = 8;

    #[sandbox_harness::test]
    async fn sandboxes(fixture: &Fixture) -> Result<()> {
        let mut counts = Vec::new();
        for _ in 0..8 {
            fixture.sandbox().command(["sleep", "600"]).create().await?.delete().await?;
            counts.push(open_files());
        }
        assert!(counts[7] < counts[0] + SLACK, "{counts:?}");
        Ok(())
    }

    #[tokio::test]
    async fn fixtures_with_settings_of_their_own() -> Result<()> {
        let mut counts = Vec::new();
        for number in 0..12 {
            let fixture = Fixture::builder().image(&format!("image:{number}")).start().await?;
            fixture.sandbox().create().await?.delete().await?;
            fixture.finish().await?;
            counts.push(open_files());
        }
        assert!(counts[11] < counts[0] + SLACK, "{counts:?}");
        Ok(())
    }
}
