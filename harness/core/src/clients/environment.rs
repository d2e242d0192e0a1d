//! Reading environment variables. No other module does.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::{Error, Result};

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// This process's environment, with changes that apply to readers and to child processes.
///
/// Values are trimmed, and a blank one counts as unset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    changes: BTreeMap<&'static str, Option<OsString>>,
}

impl Environment {
    /// Sets `name` for readers and for commands.
    pub fn set(&mut self, name: &'static str, value: impl AsRef<OsStr>) {
        self.changes.insert(name, Some(value.as_ref().into()));
    }

    /// Hides `name` from readers and from commands.
    pub fn unset(&mut self, name: &'static str) {
        self.changes.insert(name, None);
    }

    /// Every variable that a command would get.
    pub fn whole(&self) -> BTreeMap<String, String> {
        let changes = self.changes.iter().map(|(name, value)| (OsString::from(name), value.clone()));
        let all = BTreeMap::from_iter(std::env::vars_os().map(|(name, value)| (name, Some(value))).chain(changes));
        all.into_iter()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value?.into_string().ok()?)))
            .collect()
    }

    /// The environment that has these `variables` and no others, as those of another process.
    pub fn of_exactly(variables: BTreeMap<String, String>) -> Self {
        let mut environment = Self::default();
        environment.change(environment.whole().into_keys().map(|name| (name, None)));
        environment.change(variables.into_iter().map(|(name, value)| (name, Some(value))));
        environment
    }

    /// Sets or unsets variables whose names are known only at run time. A process meets few, so those are never freed.
    pub fn change(&mut self, changes: impl IntoIterator<Item = (String, Option<String>)>) {
        self.changes.extend(changes.into_iter().map(|(name, value)| (&*name.leak(), value.map(OsString::from))));
    }

    /// What has been set or unset.
    pub fn changes(&self) -> impl Iterator<Item = (&'static str, Option<&OsStr>)> {
        self.changes.iter().map(|(name, value)| (*name, value.as_deref()))
    }

    /// Fixes `name` at its present value, so that a later `set_var` cannot change it.
    pub(crate) fn pin(&mut self, name: &'static str) {
        self.changes.insert(name, self.text(name).map(OsString::from));
    }

    /// Like [`pin`](Self::pin) for a path, which is made absolute.
    pub(crate) fn pin_path(&mut self, name: &'static str) {
        self.changes.insert(name, self.path(name).map(OsString::from));
    }

    /// A command that runs in this environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        self.apply_to(&mut command);
        command
    }

    pub(crate) fn apply_to(&self, command: &mut Command) {
        for (name, value) in &self.changes {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// The value of `name`.
    #[expect(clippy::disallowed_methods, reason = "this is the one place that reads them")]
    pub fn text(&self, name: &str) -> Option<String> {
        let value = self.changes.get(name).cloned().unwrap_or_else(|| std::env::var_os(name))?;
        Some(value.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// An absolute path, which stays right when the working folder changes.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).and_then(|text| std::path::absolute(text).ok())
    }

    /// A colon-separated list of paths.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let list = self.text(name).unwrap_or_default();
        list.split(':').filter_map(|path| std::path::absolute(Path::new(path.trim())).ok()).collect()
    }

    /// The files of `KUBECONFIG`, or else the default one.
    pub fn kubeconfigs(&self) -> Vec<PathBuf> {
        let listed = self.paths("KUBECONFIG");
        if listed.is_empty() {
            Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
        } else {
            listed
        }
    }

    /// A duration above zero and of at most a day.
    pub fn duration(&self, name: &'static str, default: Duration) -> Result<Duration> {
        self.duration_up_to(name, default, DAY)
    }

    pub(crate) fn duration_up_to(&self, name: &'static str, default: Duration, longest: Duration) -> Result<Duration> {
        let Some(text) = self.text(name) else { return Ok(default) };
        let problem = format!("`{text}` is not a duration; write a number and a unit, such as 90s or 2m");
        let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| Error::Setting { name, problem })?;
        check_duration(name, duration, longest)
    }

    /// One of `choices`, in any letter case. The first is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name);
        let found = choices.iter().find(|(word, _)| text.as_ref().is_none_or(|text| text.eq_ignore_ascii_case(word)));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            Error::setting(name, format!("`{}` is not one of {}", text.unwrap_or_default(), words.join(", ")))
        })
    }

    /// A switch that is off by default.
    pub fn flag(&self, name: &'static str) -> Result<bool> {
        self.choice(name, &[("0", false), ("1", true), ("false", false), ("true", true), ("no", false), ("yes", true)])
    }
}

pub(super) fn check_duration(name: &'static str, duration: Duration, longest: Duration) -> Result<Duration> {
    if !duration.is_zero() && duration <= longest {
        return Ok(duration);
    }
    let (text, hours) = (humantime::format_duration(duration), longest.as_secs() / 3600);
    Err(Error::Setting { name, problem: format!("`{text}` must be above zero and at most {hours}h") })
}
