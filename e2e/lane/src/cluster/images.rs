//! Loads images from the local Docker engine into a Kind or k3d cluster.
//!
//! Both programs import with `ctr --all-platforms`. Docker's containerd store lists every platform of a
//! pulled image but holds only one, so that import fails unless one platform is saved to an archive first.

use std::path::Path;

use anyhow::Result;

use super::provider::SLOW;
use crate::{LaneHandle, Provider};
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::ui;

/// `docker image save --platform` came with this version of Docker's API.
const PLATFORM_API: (u32, u32) = (1, 48);

/// k3d's direct import often fails by a race between its streams, and then works when it is repeated.
const K3D_TRIES: usize = 5;

impl Provider {
    /// Loads those of `images` that Docker has. The cluster pulls the rest.
    pub fn load_images(self, lane: &LaneHandle, images: &[String]) -> Result<()> {
        let docker = || lane.tool("docker").within(SLOW);
        for image in images {
            let inspect = ["image", "inspect", "--format", "{{.Os}}/{{.Architecture}}", "--", image];
            let Ok(platform) = docker().args(inspect).run() else { continue };
            if image.contains('@') {
                // Docker saves such an image without a name, so the node would not find it.
                ui::warn(format_args!("the cluster will pull {image}: to load it from Docker, name it by a tag"));
                continue;
            }
            ui::step(&format!("load image {image}"), || {
                let api = docker().args(["version", "--format", "{{.Client.APIVersion}}"]).run()?;
                let platform = can_save_one_platform(&api).then(|| format!("--platform={}", platform.trim()));
                let archive = scopeguard::guard(lane.path("image.tar"), |path| drop(std::fs::remove_file(path)));
                let output = ["--output".as_ref(), archive.as_os_str()];
                docker().args(["image", "save"]).args(platform).args(output).args(["--", image]).run()?;
                self.import(lane, &archive)
            })?;
        }
        Ok(())
    }

    fn import(self, lane: &LaneHandle, archive: &Path) -> Result<()> {
        let name = lane.run.resource_name();
        let (load, mut tries_left) = match self {
            Self::Kind => (vec!["load", "image-archive", "--name", &name], 1),
            // In its default mode, k3d only logs a failed import and exits 0.
            Self::K3d => (vec!["image", "import", "--mode", "direct", "--cluster", &name], K3D_TRIES),
        };
        loop {
            tries_left -= 1;
            match self.tool(&lane.environment).args(&load).args([archive]).run() {
                Err(error) if tries_left > 0 && !error.is::<Interrupted>() => {
                    ui::say("sandbox-e2e: the import failed, so it is tried again");
                }
                result => return result.map(drop),
            }
        }
    }
}

fn can_save_one_platform(api_version: &str) -> bool {
    let version =
        api_version.trim().split_once('.').and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
    version.is_some_and(|version| version >= PLATFORM_API)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_versions_compare_as_numbers() {
        assert_eq!(
            ["1.47", "1.48\n", "1.5", "1.100", ""].map(can_save_one_platform),
            [false, true, false, true, false]
        );
    }
}
