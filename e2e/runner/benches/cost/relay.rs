//! What the relay adds to a connection from a Pod to this machine.
//!
//! The Pod's program runs on this machine, and plain connections stand for the port-forward. So these rows time the
//! relay's own two ends. A cluster adds the way through its API server and its kubelet.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::tool::{Tool, free_port, until};
use sandbox_e2e_lane::relay::tunnel::{Exposed, PROGRAM, dial_loopback};
use sandbox_harness_core::clients::environment::Environment;

use crate::measure::{Spread, comparison, rotate, time};

const PATIENCE: Duration = Duration::from_secs(60);
const PING_ROUNDS: usize = 501;
const TRANSFER_ROUNDS: usize = 7;
const TRANSFER_MEGABYTES: usize = 200;
const MEGABYTE: usize = 1_000_000;

pub fn rows() -> Result<()> {
    let (folder, control_port) = (tempfile::tempdir()?, free_port()?);
    let program = Tool::new(&Environment::default(), "python3").args(["-c", PROGRAM, &control_port.to_string()]);
    let mut pod = program.serve(folder.path().join("relay.log"))?;
    until("the relay's program", PATIENCE, || {
        pod.check()?;
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, control_port)).ok())
    })?;
    let (direct, relayed) = (start_server()?, SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?)));
    let _exposed = Exposed::open(dial_loopback(control_port), relayed.port(), direct)?;

    let first_answer = |address| time(|| send(&mut connect(address)?, &[], 0));
    let sides = rotate(PING_ROUNDS, [&mut || first_answer(relayed), &mut || first_answer(direct)])?;
    print_latency("a new connection through the relay, to its first answer", sides);

    let (mut relayed, mut direct) = (connect(relayed)?, connect(direct)?);
    let mut compare = |rounds, chunk: &[u8], chunks| {
        let sample = |stream: &mut TcpStream| time(|| send(stream, chunk, chunks));
        rotate(rounds, [&mut || sample(&mut relayed), &mut || sample(&mut direct)])
    };
    print_latency("a round trip on an open connection through the relay", compare(PING_ROUNDS, &[], 0)?);
    let [ours, theirs] = compare(TRANSFER_ROUNDS, &vec![7; MEGABYTE], TRANSFER_MEGABYTES)?;
    let speed = format!("none; it is {:.0} MB/s", TRANSFER_MEGABYTES as f64 / ours.median());
    comparison("200 MB through the relay", ours, "direct", theirs, &speed);
    Ok(())
}

fn print_latency(measure: &str, [ours, theirs]: [Spread; 2]) {
    let added = format!("none; it adds {:.2} ms", (ours.median() - theirs.median()) * 1000.0);
    comparison(measure, ours, "direct", theirs, &added);
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Sends a length and then that many bytes, and waits for the server to say that it has them all.
fn send(stream: &mut TcpStream, chunk: &[u8], chunks: usize) -> Result<()> {
    stream.write_all(&(chunk.len() * chunks).to_be_bytes())?;
    for _ in 0..chunks {
        stream.write_all(chunk)?;
    }
    Ok(stream.read_exact(&mut [0])?)
}

/// The server lasts as long as this process.
fn start_server() -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(move || receive(client));
        }
    });
    Ok(address)
}

/// Answers each message with one byte, until the client hangs up.
fn receive(mut client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut length, mut buffer) = ([0; size_of::<usize>()], Vec::new());
    loop {
        client.read_exact(&mut length)?;
        let mut left = usize::from_be_bytes(length);
        while left > 0 {
            buffer.resize(left.min(MEGABYTE), 0);
            client.read_exact(&mut buffer)?;
            left -= buffer.len();
        }
        client.write_all(&[0])?;
    }
}
