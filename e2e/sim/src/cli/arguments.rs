//! The part of the real command line that the simulator takes.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// A simulator of the OpenShell CLI.
#[derive(Parser)]
#[command(name = "openshell")]
pub(super) struct Arguments {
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
    Sandbox(Verb),
    #[command(subcommand)]
    Workspace(WorkspaceVerb),
}

#[derive(Subcommand)]
pub(super) enum WorkspaceVerb {
    Create {
        #[arg(long)]
        name: String,
    },
    Delete {
        name: String,
    },
}

#[derive(Subcommand)]
pub(super) enum Verb {
    Create(Create),
    List(List),
    Get {
        name: String,
        #[arg(short, long)]
        output: Option<Format>,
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
    Exec {
        #[arg(short, long)]
        name: String,
        #[arg(long)]
        no_tty: bool,
        #[arg(long, default_value_t = 0)]
        timeout: u64,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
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
    #[arg(long, conflicts_with = "command")]
    pub(super) upload: Vec<String>,
    #[arg(short, long, conflicts_with = "command")]
    pub(super) output: Option<Format>,
    #[command(flatten)]
    _ignored: Ignored,
    #[arg(last = true)]
    pub(super) command: Vec<String>,
}

/// Flags that change nothing in a sandbox without an image, a policy or a terminal.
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
    from: Option<String>,
    #[arg(long)]
    policy: Option<String>,
    #[arg(long)]
    cpu: Option<String>,
    #[arg(long)]
    memory: Option<String>,
}

#[derive(Args)]
pub(super) struct List {
    #[arg(long, default_value = "")]
    pub(super) selector: String,
    #[arg(long)]
    pub(super) names: bool,
    #[arg(short, long)]
    pub(super) output: Option<Format>,
    /// Before 0.1.
    #[arg(long)]
    pub(super) limit: Option<usize>,
    /// Before 0.1.
    #[arg(long)]
    pub(super) offset: Option<usize>,
    /// Since 0.1.
    #[arg(long)]
    pub(super) page_size: Option<usize>,
    /// Since 0.1.
    #[arg(long)]
    pub(super) page_token: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Json,
}
