//! The commands that stream: `sandbox exec`, `sandbox connect`, `logs` and `forward service`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::ExitCode;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::arguments::{self, Logs};
use super::client::Client;
use super::connection::dial;
use super::pairs;
use crate::grpc::Method;
use crate::protocol::{Envelope, Exec, Location, Phase, Record, frame};
use crate::scratch::Ending;

/// The real CLI's limit.
const MOST_STDIN_BYTES: usize = 4 << 20;
/// How often a file that is being followed is read again.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// How often a forward checks that its sandbox is still ready, as the real one does.
const HEALTH_INTERVAL: Duration = Duration::from_secs(2);

impl Client {
    pub(super) fn exec(&self, exec: arguments::Exec) -> Result<ExitCode> {
        let Location { pod, node, .. } = self.locate_ready(&exec.name)?;
        let node = node.context("the simulated node is not running")?;
        let mut stdin = Vec::new();
        if !io::stdin().is_terminal() {
            io::stdin().take(MOST_STDIN_BYTES as u64 + 1).read_to_end(&mut stdin)?;
        }
        ensure!(
            stdin.len() <= MOST_STDIN_BYTES,
            "stdin payload exceeds {MOST_STDIN_BYTES} byte limit; pipe smaller inputs or use `sandbox upload`"
        );
        let request = Exec {
            pod,
            command: exec.command,
            env: pairs("--env", &exec.env)?,
            workdir: exec.workdir,
            timeout: (exec.timeout > 0).then(|| Duration::from_secs(exec.timeout)),
            stdin_bytes: stdin.len(),
        };
        let mut socket = dial(&node.endpoint)?;
        socket.write_all(&Envelope { token: node.token, request }.line()?).context("transport error")?;
        socket.write_all(&stdin)?;
        loop {
            let (kind, data) = read_frame(&mut socket).context("transport error")?;
            match (kind, &data[..]) {
                (frame::STDOUT, _) => io::stdout().write_all(&data).and_then(|()| io::stdout().flush())?,
                (frame::STDERR, _) => io::stderr().write_all(&data)?,
                (frame::EXIT, [status]) => return Ok(ExitCode::from(*status)),
                _ => bail!("{}", String::from_utf8_lossy(&data)),
            }
        }
    }

    /// Prints the main process's output from its start, until it ends. The real CLI does this through `ssh`.
    pub(super) fn connect(&self, name: &str) -> Result<ExitCode> {
        let pod = self.locate_ready(name)?.files.current_pod().context("the sandbox has no Pod")?;
        let (mut stdout, mut stderr) = (File::open(pod.stdout())?, File::open(pod.stderr())?);
        loop {
            let ending = pod.ending()?;
            io::copy(&mut stdout, &mut io::stdout())?;
            io::stdout().flush()?;
            io::copy(&mut stderr, &mut io::stderr())?;
            match ending.map(|ending| if let Ending::Exited(status) = ending { status } else { 255 }) {
                Some(status) if status == 0 || self.behaviour.modern => return Ok(u8::try_from(status)?.into()),
                Some(status) => bail!("ssh exited with status exit status: {status}"),
                None => ensure!(pod.stdout().exists(), "the simulator has ended"),
            }
            sleep(FOLLOW_INTERVAL);
        }
    }

    pub(super) fn logs(&self, logs: Logs) -> Result<()> {
        let path = self.locate(&logs.name)?.files.log();
        let mut log = BufReader::new(File::options().create(true).append(true).read(true).open(&path)?);
        let is_wanted = |line: &String| {
            let source = line.split("] [").nth(1).unwrap_or_default().trim();
            logs.source.iter().any(|wanted| wanted == "all" || wanted == source)
        };
        let mut new_lines = || (&mut log).lines().collect::<io::Result<Vec<_>>>();
        let mut lines = new_lines()?;
        lines.drain(..lines.len().saturating_sub(logs.lines));
        loop {
            lines.into_iter().filter(is_wanted).try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
            if !logs.tail || !path.exists() {
                return Ok(());
            }
            sleep(FOLLOW_INTERVAL);
            lines = new_lines()?;
        }
    }

    /// Relays a local port to one of the sandbox's, which here is a port of this machine too.
    pub(super) fn forward(&self, name: &str, target_port: u16, local: Option<String>) -> Result<()> {
        self.check_still_ready(name)?;
        let local = local.unwrap_or(target_port.to_string());
        let local = if local.contains(':') { local } else { format!("127.0.0.1:{local}") };
        let listener = TcpListener::bind(&local).with_context(|| format!("failed to bind local forward on {local}"))?;
        let address = listener.local_addr()?;
        ensure!(address.port() != target_port, "a simulated sandbox shares this machine's ports: give another --local");
        let tick = self.style.tick();
        eprintln!("{tick} Forwarding {address} -> 127.0.0.1:{target_port} in sandbox {name} via gRPC");
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                thread::spawn(move || relay(&client, &TcpStream::connect(("127.0.0.1", target_port))?));
            }
        });
        loop {
            sleep(HEALTH_INTERVAL);
            self.check_still_ready(name)?;
        }
    }

    fn check_still_ready(&self, name: &str) -> Result<()> {
        match self.on_sandbox(Method::GetSandbox, name).and_then(|found| Ok(Record::try_from(found.sandbox)?.phase)) {
            Ok(Phase::Ready) => Ok(()),
            Ok(phase) => bail!("sandbox '{name}' is no longer ready (phase: {phase:?}); stopping service forward"),
            Err(error) if error.to_string().contains("sandbox not found") => {
                bail!("sandbox '{name}' no longer exists; stopping service forward")
            }
            Err(error) => Err(error),
        }
    }
}

fn read_frame(socket: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    socket.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let mut data = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut data)?;
    Ok((kind, data))
}

/// Copies both ways, until each side has closed.
fn relay(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    let copy =
        |mut from: &TcpStream, mut to: &TcpStream| io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write));
    thread::scope(|scope| {
        scope.spawn(|| copy(client, server));
        copy(server, client)
    })
}
