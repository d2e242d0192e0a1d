//! The supervisor is the one process that sets a lane up and keeps it alive. It runs the lane's servers and proxies, renews
//! its Lease, and answers on its socket.
//!
//! It undoes nothing. Whoever asks it to stop takes the lane down. If it stops by itself or is killed, its reaper does.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::reaper::Reaper;
use sandbox_e2e_host::{tool, ui};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::util::threads::lock;

use self::idle::Idleness;
use self::server::Server;
use crate::control::GatewayControl;
use crate::state::LaneFolder;
use crate::{CONTROL_FOLDER, Config, Ending, LaneHandle};

mod idle;
mod server;
mod turns;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// What `sandbox-e2e supervise` does. Its stdin is a connection to the process that has started it, and until the lane
/// is set up its stderr is that process's. It returns when the lane should go down.
pub fn main(path: &Path, config: &Config) -> Result<()> {
    rustix::process::setsid().context("could not start a new session")?;
    interrupt::listen(|_| (), || ())?;
    let folder = LaneFolder::open(path)?;
    folder.become_owner()?;
    tool::give_children(Some(folder.children_lock()?));
    let mut reaper = folder.start_reaper()?;

    let record = folder.read()?.context("the lane's record is empty")?;
    let lane = LaneHandle::new(record, Some(LaneFolder::open(path)?), config)?;
    let (listener, log) = (Control::listen(&lane.path(CONTROL_FOLDER))?, lane.server_log("supervisor")?);
    let server = Server::new(lane);
    let has_starter = serve(&server, listener)?;

    let set_up = set_up(&mut lock(&server.lane));
    rustix::stdio::dup2_stderr(File::options().create(true).append(true).open(log)?)?;
    server.set_up.get_or_init(|| set_up.map_err(|error| ui::describe(&error)));
    let ended = keep_up(&server, &folder, &has_starter, &mut reaper);

    // Whoever is taking the lane down sees to its sandboxes, and does not wait for long.
    if !folder.is_stopping() {
        server.active_runs().iter().for_each(|run| drop(run.end(&Ending::default())));
    }
    server.control().inspect(|control| control.stop()).ok();
    lock(&server.lane).servers.clear();
    if !(matches!(ended, Ok(End::Asked)) && folder.is_in_teardown()) {
        // It acts once this process has gone.
        std::mem::forget(reaper);
    }
    ended.map(drop)
}

/// Begins to answer. The result says whether the process that has started this one is still connected.
fn serve(server: &Arc<Server>, listener: UnixListener) -> Result<Arc<AtomicBool>> {
    let starter = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (is_connected, main_thread) = (Arc::new(AtomicBool::new(true)), thread::current());
    let (accepting, server, has_starter) = (Arc::clone(server), Arc::clone(server), Arc::clone(&is_connected));
    thread::spawn(move || accepting.accept(&listener));
    thread::spawn(move || {
        server.converse(starter, || {
            if server.set_up.get().is_none() {
                interrupt::stop(Interrupted::Because("the process that started the lane has gone".into()));
            }
            is_connected.store(false, Ordering::Relaxed);
            main_thread.unpark();
        });
    });
    Ok(has_starter)
}

fn set_up(lane: &mut LaneHandle) -> Result<Option<Arc<GatewayControl>>> {
    lane.record().plan.set_up(lane)?;
    Ok(lane.control.clone())
}

/// Why the supervisor stops.
enum End {
    Asked,
    ByItself,
}

fn keep_up(server: &Server, folder: &LaneFolder, has_starter: &AtomicBool, reaper: &mut Reaper) -> Result<End> {
    let mut idleness = None;
    loop {
        // The starter sets the idle time before it leaves.
        let has_starter = has_starter.load(Ordering::Relaxed);
        let idle = lock(&server.lane).record().idle;
        if folder.is_stopping() || !has_starter && idle.is_none() {
            return Ok(End::Asked);
        }
        let trouble = match interrupt::reason() {
            Some(Interrupted::By(_)) => return Ok(End::ByItself),
            Some(reason) => Some(reason.to_string()),
            None => lock(&server.lane).check_servers().err().map(|error| ui::describe(&error)),
        };
        let is_due = match (trouble, idle) {
            // A run that is using the lane finds that out, and first saves the servers' logs.
            (Some(trouble), _) => !server.trouble.get_or_init(|| trouble).is_empty() && !has_starter,
            (None, Some(idle)) => match &mut idleness {
                Some(idleness) => Idleness::has_lasted(idleness, idle),
                none => none.insert(Idleness::of(&lock(&server.lane))?).has_lasted(idle),
            },
            (None, None) => false,
        };
        if is_due && server.stop_if_unused()?.is_empty() {
            return Ok(End::ByItself);
        }
        if !reaper.is_waiting() {
            *reaper = folder.start_reaper()?;
        }
        thread::park_timeout(LOOK_INTERVAL);
    }
}
