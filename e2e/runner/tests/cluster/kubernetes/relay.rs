//! A proxy on loopback that speaks HTTP CONNECT and SOCKS5. Whatever host it is asked for, it
//! connects to one local port.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub struct Relay {
    pub port: u16,
    asked: Arc<Mutex<Option<String>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), asked: Arc::default() };
        let asked = Arc::clone(&relay.asked);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut first = [0];
                let greeted =
                    client.peek(&mut first).and_then(|_| if first == [5] { socks(&client) } else { connect(&client) });
                *asked.lock().unwrap() = greeted.ok();
                let server = TcpStream::connect(("127.0.0.1", target)).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
                }
            }
        });
        relay
    }

    /// The protocol, login and destination of the latest connection since the last call.
    pub fn take(&self) -> Option<String> {
        self.asked.lock().unwrap().take()
    }
}

fn connect(mut client: &TcpStream) -> io::Result<String> {
    let lines: Vec<_> =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let login = lines.iter().find_map(|line| BASE64_STANDARD.decode(line.split_once("Basic ")?.1).ok());
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(format!("http {}@{}", String::from_utf8_lossy(&login.unwrap_or_default()), lines[0].split(' ').nth(1).unwrap()))
}

fn socks(mut client: &TcpStream) -> io::Result<String> {
    let source = client;
    let bytes = |count: u8| {
        let (mut bytes, mut source) = (vec![0; count.into()], source);
        source.read_exact(&mut bytes).map(|()| bytes)
    };
    let text = || Ok::<_, io::Error>(String::from_utf8_lossy(&bytes(bytes(1)?[0])?).into_owned());
    let has_login = bytes(bytes(2)?[1])?.contains(&2);
    client.write_all(&[5, if has_login { 2 } else { 0 }])?;
    let mut login = String::new();
    if has_login {
        bytes(1)?;
        login = format!("{}:{}", text()?, text()?);
        client.write_all(&[1, 0])?;
    }
    let host = if bytes(4)?[3] == 3 { text()? } else { format!("{:?}", bytes(4)?) };
    let port = bytes(2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("socks5 {login}@{host}:{}", u16::from_be_bytes([port[0], port[1]])))
}
