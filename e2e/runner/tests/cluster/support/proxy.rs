//! A relay in front of the lane's API server, so that one test can freeze it or drop its watches.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use super::World;

pub struct Proxy {
    pub kubeconfig: PathBuf,
    frozen: Arc<AtomicBool>,
    /// `None` during an outage.
    clients: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn new(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut server = String::new();
        let kubeconfig = world.kubeconfig(|config| {
            let address = &mut config["clusters"][0]["cluster"]["server"];
            server = address.as_str().unwrap().replace("https://", "");
            *address = format!("https://{}", listener.local_addr().unwrap()).into();
        });
        let proxy = Self { kubeconfig, frozen: Arc::default(), clients: Arc::new(Mutex::new(Some(Vec::new()))) };
        let (frozen, clients) = (Arc::clone(&proxy.frozen), Arc::clone(&proxy.clients));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(clients) = &mut *clients.lock().unwrap() else { continue };
                let upstream = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                    let (from, to, frozen) = (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&frozen));
                    thread::spawn(move || pump(from, to, &frozen));
                }
                clients.push(client);
            }
        });
        proxy
    }

    /// From now on it accepts everything and answers nothing.
    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::SeqCst);
    }

    /// Drops every connection, and every new one until `outage` returns.
    pub fn interrupt(&self, outage: impl FnOnce()) {
        let open = self.clients.lock().unwrap().take();
        open.into_iter().flatten().for_each(|client| drop(client.shutdown(Shutdown::Both)));
        outage();
        *self.clients.lock().unwrap() = Some(Vec::new());
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, frozen: &AtomicBool) {
    let mut buffer = [0; 16 << 10];
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !frozen.load(Ordering::SeqCst) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
