//! A sandbox policy, as a file or as text.

use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Error, Result};

/// An OpenShell policy in YAML, for [`SandboxBuilder::policy`](crate::SandboxBuilder::policy) and
/// [`SandboxGuard::set_policy`](crate::SandboxGuard::set_policy).
#[derive(Clone, Debug)]
pub struct Policy(pub(super) PolicyText);

#[derive(Clone, Debug)]
pub(super) enum PolicyText {
    File(PathBuf),
    Text(String),
}

impl Policy {
    /// The policy in a local file.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self(PolicyText::File(path.as_ref().into()))
    }

    /// The policy that `yaml` holds.
    pub fn text(yaml: impl Into<String>) -> Self {
        Self(PolicyText::Text(yaml.into()))
    }

    /// The YAML, wherever it comes from.
    pub(super) fn contents(&self) -> Result<Vec<u8>> {
        match &self.0 {
            PolicyText::File(path) => {
                std::fs::read(path).map_err(Error::io(format!("read the policy {}", path.display())))
            }
            PolicyText::Text(yaml) => Ok(yaml.clone().into()),
        }
    }

    /// A path that the CLI can read. For text it is a temporary file, which goes with the second value.
    pub(super) fn to_file(&self) -> Result<(PathBuf, Option<TempPath>)> {
        match &self.0 {
            PolicyText::File(path) => Ok((path.clone(), None)),
            PolicyText::Text(yaml) => {
                let file = yaml_file("policy", yaml)?;
                Ok((file.to_path_buf(), Some(file)))
            }
        }
    }
}

/// A temporary file that holds `yaml`, which is a `what`.
pub(super) fn yaml_file(what: &str, yaml: &str) -> Result<TempPath> {
    let failed = || Error::io(format!("write the {what} to a temporary file"));
    let mut file = tempfile::Builder::new().prefix(&format!("{what}-")).suffix(".yaml").tempfile().map_err(failed())?;
    file.write_all(yaml.as_bytes()).map_err(failed())?;
    Ok(file.into_temp_path())
}
