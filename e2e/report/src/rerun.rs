//! The line that runs one test again, in a new shell and after any rebuild.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cargo_metadata::{Metadata, MetadataCommand};
use sandbox_e2e_host::tool::own_program;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::RUNS_VARIABLE;
use sandbox_harness_core::model::upstream::chart::IMAGES;
use sandbox_harness_core::store::run_folder::Header;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::{redact, suggests_a_secret};
use sandbox_harness_core::util::threads::lock;
use serde::{Deserialize, Serialize};

/// How the names of the settings begin.
const SETTINGS: [&str; 10] = [
    "SANDBOX_E2E_",
    "SANDBOX_SIM_",
    "OPENSHELL_",
    "KUBECONFIG",
    "IMAGE_TAG",
    IMAGES[0].variable,
    IMAGES[1].variable,
    IMAGES[2].variable,
    "AGENT_SANDBOX_VERSION",
    "XDG_CONFIG_HOME",
];

/// These belong to one run.
const NOT_SETTINGS: [&str; 8] = [
    RUNS_VARIABLE,
    "SANDBOX_E2E_RUN",
    "SANDBOX_E2E_ARTIFACTS",
    "SANDBOX_E2E_CONTROL",
    "SANDBOX_E2E_NOTICES",
    "SANDBOX_E2E_PROXY",
    "SANDBOX_E2E_RELAY",
    "SANDBOX_E2E_LANE",
];

/// Cargo's flags that decide what is built, each with whether it takes a value.
const BUILD_FLAGS: [(&str, bool); 13] = [
    ("--manifest-path", true),
    ("--workspace", false),
    ("--package", true),
    ("-p", true),
    ("--features", true),
    ("-F", true),
    ("--all-features", false),
    ("--no-default-features", false),
    ("--release", false),
    ("--profile", true),
    ("--target", true),
    ("--config-file", true),
    ("--test", true),
];

/// How `sandbox-e2e` was called. It prints as the shell's words for calling it so again.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    folder: Option<String>,
    settings: BTreeMap<String, String>,
    /// Its path, if `PATH` does not lead to it.
    program: Option<String>,
}

impl Invocation {
    /// A rerun sets the variables that are `of_the_lane` by itself.
    pub fn of_this_process(of_the_lane: impl Fn(&str) -> bool) -> Self {
        let is_wanted = |name: &String| {
            SETTINGS.iter().any(|start| name.starts_with(start))
                && !NOT_SETTINGS.contains(&name.as_str())
                && !suggests_a_secret(name)
                && !of_the_lane(name)
        };
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_wanted);
        let on_path = which::which("sandbox-e2e").ok().and_then(|path| path.canonicalize().ok());
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        Self {
            folder: std::env::current_dir().ok().map(text),
            settings: names
                .filter_map(|name| Some((name.clone(), redact(&Environment::default().text(&name)?))))
                .collect(),
            program: own_program().ok().filter(|own| Some(own) != on_path.as_ref()).map(text),
        }
    }

    /// The command for the test of `header`, which a run's `command` ran. A test binary's name changes
    /// with its dependencies, and the old file stays, so cargo is asked for it wherever that can be done.
    pub fn test_command(&self, command: &str, header: &Header) -> String {
        let (command, rerun) =
            (shlex::split(command).unwrap_or_default(), shlex::split(&header.rerun).unwrap_or_default());
        let is_cargo = command.first().is_some_and(|program| Path::new(program).ends_with("cargo"));
        let mut flags = if is_cargo { build_flags(&command) } else { Vec::new() };
        match rerun.as_slice() {
            [cargo, nextest, _, rest @ ..] if cargo == "cargo" && nextest == "nextest" => {
                shell_line([&rerun[..3], &flags.concat(), rest].concat())
            }
            [program, rest @ ..] if let Some((manifest, target)) = self.cargo_target(Path::new(program)) => {
                flags.retain(|flag| flag[0].split('=').next() != Some("--test"));
                if !is_cargo {
                    flags.push(vec!["--manifest-path".into(), manifest.to_string_lossy().into()]);
                }
                shell_line([&["cargo".into(), "test".into()], &*flags.concat(), &target, &["--".into()], rest].concat())
            }
            _ => header.rerun.clone(),
        }
    }

    /// The manifest that `program` was built from, and the flags that select it. Cargo is asked which target has the
    /// root file that rustc has listed first beside the program.
    fn cargo_target(&self, program: &Path) -> Option<(PathBuf, Vec<String>)> {
        let sources = std::fs::read_to_string(program.with_extension("d")).ok()?;
        let root_file = sources.lines().next()?.split_once(": ")?.1.split(' ').next()?;
        let folders = program.ancestors().chain(self.folder.iter().flat_map(|folder| Path::new(folder).ancestors()));
        let workspace = workspace_of(folders.into_iter().find(|folder| folder.join(root_file).is_file())?)?;
        let root_file = workspace.workspace_root.join(root_file);
        workspace.packages.iter().find_map(|package| {
            let target = package.targets.iter().find(|target| target.src_path == root_file)?;
            let flags: &[&str] = match target {
                _ if target.is_test() => &["--test", &target.name],
                _ if target.is_bin() => &["--bin", &target.name],
                _ => &["--lib"],
            };
            Some((package.manifest_path.clone().into(), flags.iter().map(ToString::to_string).collect()))
        })
    }
}

/// What Cargo knows of the workspace in `folder`. A run may have thousands of tests, so it is asked only once.
fn workspace_of(folder: &Path) -> Option<Arc<Metadata>> {
    static KNOWN: Mutex<BTreeMap<PathBuf, Option<Arc<Metadata>>>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let mut cargo = MetadataCommand::new();
        cargo.current_dir(folder).no_deps().other_options(["--offline".into()]).exec().ok().map(Arc::new)
    };
    lock(&KNOWN).entry(folder.into()).or_insert_with(ask).clone()
}

/// The [`BUILD_FLAGS`] in a cargo command, each with its value.
fn build_flags(command: &[String]) -> Vec<Vec<String>> {
    let (mut words, mut flags) = (command.iter().take_while(|word| *word != "--"), Vec::new());
    while let Some(word) = words.next() {
        if let Some((flag, takes_value)) =
            BUILD_FLAGS.into_iter().find(|(flag, _)| word.split('=').next() == Some(flag))
        {
            let value = if takes_value && word == flag { words.next() } else { None };
            flags.push([word].into_iter().chain(value).cloned().collect());
        }
    }
    flags
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.iter().try_for_each(|folder| write!(f, "cd {} && ", shell_line([folder])))?;
        self.settings.iter().try_for_each(|(name, value)| write!(f, "{name}={} ", shell_line([value])))?;
        f.write_str(&shell_line([self.program.as_deref().unwrap_or("sandbox-e2e")]))
    }
}
