//! What is assumed of the Helm chart. A lane that installs it has relied on more of it already, to come up at all.

use sandbox_e2e_host::ui;
use sandbox_e2e_lane::Config;
use sandbox_e2e_lane::checks::InstalledRelease;

use super::notebook::Notebook;
use super::notebook::Subject::Chart;

pub fn check(notebook: &mut Notebook, config: &Config) {
    let release = match InstalledRelease::read(config) {
        Ok(release) => release,
        Err(error) => return notebook.skip(Chart, "its values, configuration and ports", ui::describe(&error)),
    };
    notebook.note(Chart, "it has a value for each setting that a lane gives it", release.check_values());
    notebook.note(Chart, "its `gateway.toml` says where sandboxes go", release.check_configuration());
    notebook.note(Chart, "the gateway's ports are named `grpc` and `health`", release.check_ports());
}
