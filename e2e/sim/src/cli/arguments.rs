//! The part of the real command line that the simulator accepts.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// A simulator of the OpenShell CLI.
#[derive(Parser)]
#[command(name = "openshell")]
pub(super) struct Arguments {
    #[arg(long, short, global = true, env = "OPENSHELL_GATEWAY")]
    pub(super) gateway: Option<String>,
    #[arg(long, global = true, env = "OPENSHELL_GATEWAY_ENDPOINT")]
    pub(super) gateway_endpoint: Option<String>,
    #[arg(long, global = true, env = "OPENSHELL_WORKSPACE", default_value = "default")]
    pub(super) workspace: String,
    #[command(subcommand)]
    pub(super) noun: Noun,
}

#[derive(Subcommand)]
pub(super) enum Noun {
    #[command(subcommand)]
    Gateway(GatewayVerb),
    #[command(subcommand)]
    Sandbox(SandboxVerb),
    #[command(subcommand)]
    Workspace(WorkspaceVerb),
    #[command(subcommand)]
    Provider(ProviderVerb),
    #[command(subcommand)]
    Policy(PolicyVerb),
    #[command(subcommand)]
    Forward(ForwardVerb),
    #[command(subcommand)]
    Secret(AssetVerb),
    Logs(Logs),
}

/// For the sandbox templates and secrets of 0.1.
#[derive(Subcommand)]
pub(super) enum AssetVerb {
    Get {
        name: String,
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub(super) enum GatewayVerb {
    Add {
        endpoint: String,
        #[arg(long, default_value = "openshell")]
        name: String,
        #[arg(long)]
        local: bool,
    },
    Select {
        name: String,
    },
    Remove {
        name: String,
    },
    List {
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
}

#[derive(Subcommand)]
pub(super) enum WorkspaceVerb {
    Create {
        #[arg(long)]
        name: String,
        #[arg(long)]
        label: Vec<String>,
    },
    Get {
        name: String,
    },
    List {
        #[arg(long, default_value = "")]
        label_selector: String,
        #[command(flatten)]
        page: Page,
    },
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub(super) enum ProfileVerb {
    Import {
        #[arg(long, short, required_unless_present = "from")]
        file: Option<PathBuf>,
        #[arg(long)]
        from: Option<PathBuf>,
    },
    Export {
        id: String,
    },
    Delete {
        id: String,
    },
}

#[derive(Subcommand)]
pub(super) enum ProviderVerb {
    /// Only those that were imported, and only as JSON.
    ListProfiles {
        #[arg(long, short, value_parser = ["json"])]
        output: String,
    },
    Profile {
        #[arg(long, global = true)]
        global: bool,
        #[command(subcommand)]
        verb: ProfileVerb,
    },
    Create {
        #[arg(long)]
        name: String,
        #[arg(long = "type")]
        kind: String,
        #[arg(long, required = true)]
        credential: Vec<String>,
        #[arg(long)]
        config: Vec<String>,
    },
    Get {
        name: String,
    },
    List {
        #[arg(long, conflicts_with = "output")]
        names: bool,
        #[arg(long)]
        all_workspaces: bool,
        #[command(flatten)]
        page: Page,
    },
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(Subcommand)]
pub(super) enum PolicyVerb {
    Set {
        name: String,
        #[arg(long)]
        policy: PathBuf,
        #[arg(long)]
        wait: bool,
        #[arg(long)]
        timeout: Option<u64>,
    },
    Get {
        name: String,
        #[arg(long)]
        full: bool,
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
}

#[derive(Subcommand)]
pub(super) enum ForwardVerb {
    Service {
        name: String,
        #[arg(long)]
        target_port: u16,
        #[arg(long)]
        local: Option<String>,
    },
}

#[derive(Subcommand)]
pub(super) enum SandboxVerb {
    Create(Create),
    List(List),
    Get {
        name: String,
        #[arg(short, long, default_value = "table")]
        output: Format,
    },
    Stop {
        name: String,
    },
    Start {
        name: String,
    },
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
    #[command(subcommand)]
    Template(AssetVerb),
    Exec(Exec),
    Connect {
        name: String,
    },
    Upload {
        name: String,
        local: PathBuf,
        destination: Option<String>,
        #[arg(long)]
        no_git_ignore: bool,
    },
    Download {
        name: String,
        remote: String,
        destination: PathBuf,
    },
}

#[derive(Args)]
pub(super) struct Create {
    #[arg(long)]
    pub(super) name: Option<String>,
    #[arg(long)]
    pub(super) label: Vec<String>,
    #[arg(long)]
    pub(super) env: Vec<String>,
    #[arg(long)]
    pub(super) from: Option<String>,
    #[arg(long)]
    pub(super) policy: Option<PathBuf>,
    #[arg(long)]
    pub(super) provider: Vec<String>,
    #[arg(long, conflicts_with = "command")]
    pub(super) upload: Vec<String>,
    #[arg(long, conflicts_with = "detach")]
    pub(super) no_keep: bool,
    #[arg(short, long, default_value = "table", conflicts_with = "command")]
    pub(super) output: Format,
    #[command(flatten)]
    _ignored: Ignored,
    #[arg(last = true)]
    pub(super) command: Vec<String>,
}

/// Flags that change nothing in a sandbox without a terminal or limits.
#[derive(Args)]
struct Ignored {
    #[arg(long)]
    detach: bool,
    #[arg(long)]
    tty: bool,
    #[arg(long)]
    no_tty: bool,
    #[arg(long)]
    no_git_ignore: bool,
    #[arg(long)]
    no_auto_providers: bool,
    #[arg(long)]
    cpu: Option<String>,
    #[arg(long)]
    memory: Option<String>,
}

#[derive(Args)]
pub(super) struct Exec {
    #[arg(short, long)]
    pub(super) name: String,
    #[arg(long)]
    pub(super) workdir: Option<String>,
    #[arg(long)]
    pub(super) env: Vec<String>,
    #[arg(long, default_value_t = 0)]
    pub(super) timeout: u64,
    /// Accepted, but a command never gets a terminal.
    #[arg(long, overrides_with = "no_tty")]
    tty: bool,
    #[arg(long, overrides_with = "tty")]
    no_tty: bool,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub(super) command: Vec<String>,
}

#[derive(Args)]
pub(super) struct Logs {
    pub(super) name: String,
    #[arg(short = 'n', default_value_t = 200)]
    pub(super) lines: usize,
    #[arg(long)]
    pub(super) tail: bool,
    #[arg(long, default_value = "all")]
    pub(super) source: Vec<String>,
}

#[derive(Args)]
pub(super) struct List {
    #[arg(long, default_value = "")]
    pub(super) selector: String,
    #[arg(long)]
    pub(super) names: bool,
    #[arg(long)]
    pub(super) all_workspaces: bool,
    #[command(flatten)]
    pub(super) page: Page,
    /// Since 0.1, in place of --limit.
    #[arg(long)]
    pub(super) page_size: Option<usize>,
    /// Since 0.1, in place of --offset.
    #[arg(long)]
    pub(super) page_token: Option<usize>,
}

#[derive(Args)]
pub(super) struct Page {
    #[arg(long)]
    pub(super) limit: Option<usize>,
    #[arg(long)]
    pub(super) offset: Option<usize>,
    #[arg(short, long, default_value = "table")]
    pub(super) output: Format,
}

impl Page {
    /// The items of `all` that are on this page.
    pub(super) fn of<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        let rest = all.get(self.offset.unwrap_or(0)..).unwrap_or_default();
        &rest[..rest.len().min(self.limit.unwrap_or(100)).min(1000)]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
}
