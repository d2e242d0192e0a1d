//! Stand-ins for outside programs. They record their calls, and fail or hang on request.

use std::fs;
use std::path::{Path, PathBuf};

use super::World;

impl World {
    /// Puts recording stand-ins for `programs` first on `PATH`.
    pub fn stand_in_for(&mut self, programs: &[&str]) {
        let (folder, path) = (self.path("stand-ins"), self.get("PATH"));
        fs::create_dir(&folder).unwrap();
        for program in programs {
            std::os::unix::fs::symlink(fixture("stand-ins/program"), folder.join(program)).unwrap();
        }
        self.set("PATH", format!("{}:{path}", folder.display()));
        self.set("STAND_IN_PATH", path);
        self.set("OPENSHELL_BIN", "openshell");
        self.set("STAND_INS", folder);
    }

    pub fn calls(&self) -> Vec<String> {
        fs::read_to_string(self.path("stand-ins/calls")).unwrap_or_default().lines().map(String::from).collect()
    }
}

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}
