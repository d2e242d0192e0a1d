//! The variables that point a shell or an IDE at a lane that is up.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::{DEFAULT_RUNS_DIR, RUNS_VARIABLE};
use sandbox_harness_core::util::process::shell_line;

use crate::inputs;
use crate::state::{LANES_DIR, LaneFolder, LaneRecord};

pub struct Variables {
    pub set: BTreeMap<String, String>,
    /// Inherited variables that would lead to another gateway.
    pub unset: Vec<String>,
}

impl Variables {
    pub fn of(folder: &LaneFolder, record: &LaneRecord) -> Result<Self> {
        let mut environment = Environment::default();
        record.apply_variables(&mut environment)?;
        let names = record.local.variables.keys();
        let mut set: BTreeMap<_, _> =
            names.clone().filter_map(|name| Some((name.clone(), environment.text(name)?))).collect();
        // With these, a `run` in that shell describes the same gateway.
        set.extend(record.local.settings.clone());
        let names = names.cloned().chain(inputs::absent(record).map(String::from));
        let unset = names.filter(|name| !set.contains_key(name)).collect();
        set.insert("SANDBOX_E2E_LANE".into(), record.plan.lane.to_string());
        set.insert(LANES_DIR.into(), folder.path.parent().unwrap_or(&folder.path).display().to_string());
        set.insert(RUNS_VARIABLE.into(), std::path::absolute(DEFAULT_RUNS_DIR)?.display().to_string());
        Ok(Self { set, unset })
    }

    /// Commands for a POSIX shell to `eval`.
    pub fn script(&self) -> String {
        let exports = self.set.iter().map(|(name, value)| format!("export {name}={}", shell_line([value])));
        exports.chain(self.unset.iter().map(|name| format!("unset {name}"))).collect::<Vec<_>>().join("\n")
    }

    /// Writes a dotenv file, and returns a path to it that is the same each time this kind of lane is up.
    /// If another lane of the kind has that path, the file's own is returned.
    pub fn write_file(&self, folder: &LaneFolder, record: &LaneRecord) -> Result<PathBuf> {
        let lines = self.set.iter().map(|(name, value)| format!("{name}={}\n", shell_line([value])));
        // Such a file cannot unset what an IDE inherits, but a blank value counts as none.
        let inherited = self.unset.iter().filter(|name| Environment::default().text(name).is_some());
        let (file, link) = folder.dotenv_and_link(record);
        let text: String = lines.chain(inherited.map(|name| format!("{name}=\n"))).collect();
        fs::write(&file, text).with_context(|| format!("could not write {}", file.display()))?;
        if !link.exists() {
            let _ = fs::remove_file(&link);
            let _ = std::os::unix::fs::symlink(&file, &link);
        }
        Ok(if fs::read_link(&link).is_ok_and(|target| target == file) { link } else { file })
    }
}
