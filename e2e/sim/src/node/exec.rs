//! Runs the CLI's `exec` commands in a Pod, and streams their output back.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::Node;
use super::mounts::Mounts;
use super::workload::exit_code;
use crate::protocol::{Exec, frame};
use crate::server::{NODE_FILE, listen, read_request};

/// After a command has ended, how long a process that it left behind may keep the output open in silence.
const LAST_OUTPUT: Duration = Duration::from_millis(100);
const TIMED_OUT: i32 = 124;

pub(super) async fn serve(node: Arc<Node>) -> Result<()> {
    let (listener, ready) = listen(&node.scratch.join(NODE_FILE)).await?;
    loop {
        let (socket, node, token) = (listener.accept().await?.0, Arc::clone(&node), ready.token.clone());
        tokio::spawn(async move {
            socket.set_nodelay(true)?;
            let mut socket = BufReader::new(socket);
            match run(&node, &mut socket, &token).await {
                Ok(status) => send(&mut socket, frame::EXIT, &[u8::try_from(status)?]).await,
                Err(error) => send(&mut socket, frame::FAILURE, format!("{error:#}").as_bytes()).await,
            }
        });
    }
}

/// Returns the command's exit status.
async fn run(node: &Node, socket: &mut BufReader<TcpStream>, token: &str) -> Result<i32> {
    let exec: Exec = read_request(socket, token).await?;
    let mut input = vec![0; exec.stdin_bytes];
    socket.read_exact(&mut input).await?;

    let (spawned, mounts) = {
        let workloads = node.workloads();
        let workload = workloads.get(&exec.pod).context("the sandbox has no Pod")?;
        let folder = workload.mounts.home.join(workload.mounts.on_host(exec.workdir.as_deref().unwrap_or_default()));
        let mut command = workload.command(&exec.command, &exec.env)?;
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        (folder.is_dir().then(|| workload.spawn(command.kill_on_drop(true))), workload.mounts.clone())
    };
    // The real supervisor runs the command through a shell, so these two failures are the shell's.
    let Some(spawned) = spawned else {
        let message = format!("cd: {}: No such file or directory\n", exec.workdir.unwrap_or_default());
        return send(socket, frame::STDERR, message.as_bytes()).await.map(|()| 1);
    };
    let mut child = match spawned {
        // An error with a cause is the simulator's own.
        Err(error) if error.source().is_none() => {
            let message = format!("{}: command not found\n", exec.command[0]);
            return send(socket, frame::STDERR, message.as_bytes()).await.map(|()| 127);
        }
        spawned => spawned?,
    };

    let mut stdin = child.stdin.take().context("no stdin")?;
    tokio::spawn(async move { stdin.write_all(&input).await });
    let output = relay_output(&mut child, socket, &mounts);
    match exec.timeout {
        Some(limit) => timeout(limit, output).await.unwrap_or(Ok(TIMED_OUT)),
        None => output.await,
    }
}

/// Sends the child's output as it comes, and returns its exit status.
async fn relay_output(child: &mut Child, socket: &mut BufReader<TcpStream>, mounts: &Mounts) -> Result<i32> {
    let mut stdout = child.stdout.take().context("no stdout")?;
    let mut stderr = child.stderr.take().context("no stderr")?;
    let (mut out, mut err) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut stdout_open, mut stderr_open, mut has_exited) = (true, true, false);
    while stdout_open || stderr_open {
        let (kind, bytes, open) = tokio::select! {
            biased;
            read = stdout.read(&mut out), if stdout_open => (frame::STDOUT, &out[..read?], &mut stdout_open),
            read = stderr.read(&mut err), if stderr_open => (frame::STDERR, &err[..read?], &mut stderr_open),
            _ = child.wait(), if !has_exited => {
                has_exited = true;
                continue;
            }
            () = sleep(LAST_OUTPUT), if has_exited => break,
        };
        *open = !bytes.is_empty();
        send(socket, kind, &mounts.in_pod(bytes)).await?;
    }
    Ok(exit_code(child.wait().await?))
}

async fn send(socket: &mut (impl AsyncWrite + Unpin), kind: u8, data: &[u8]) -> Result<()> {
    let length = u32::try_from(data.len())?.to_be_bytes();
    Ok(socket.write_all(&[&[kind], &length[..], data].concat()).await?)
}
