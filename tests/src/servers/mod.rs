//! Servers that record what they saw. They run until the lab ends.
//!
//! An address decides the side: loopback, unspecified and [`HOST`] are services of the lab's machine, and
//! all others are on the far side. A server records before it answers, so a client that has its answer is
//! in the record.

mod dns;
mod echo;
mod gitea;
mod http;
mod ssh;
mod tls;

use std::cell::{OnceCell, RefCell};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};

pub use dns::{Dns, Query, Transport, record};
pub use gitea::Gitea;
pub use http::{Request, Response, files};
use socket2::{SockAddr, Socket, Type};
pub use ssh::Ssh;
pub use tls::{CA_FILE, client_hello};

use crate::{HOST, HOST_V6, Lab, eventually, patience};

/// What one server saw, in order.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn seen(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    /// What was seen, once there are at least `count` entries.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<T> {
        eventually(&format!("the server has seen {count}"), || {
            self.0.lock().unwrap().len() >= count
        });
        self.seen()
    }

    fn push(&self, entry: T) -> usize {
        let mut entries = self.0.lock().unwrap();
        entries.push(entry);
        entries.len() - 1
    }
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// What a lab's servers share.
#[derive(Default)]
pub(crate) struct Servers {
    sockets: RefCell<Vec<Arc<Socket>>>,
    authority: OnceCell<tls::Authority>,
}

impl Drop for Servers {
    fn drop(&mut self) {
        for socket in self.sockets.get_mut() {
            // This wakes the server's thread, even where it reports that the socket is not connected.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Lab {
    fn bind(&self, address: &SockAddr, kind: Type) -> Arc<Socket> {
        let open = || Socket::new(address.domain(), kind, None).expect("open a server's socket");
        let socket = match address.as_socket() {
            Some(address) if is_far(address) => self.on_far_side(open),
            _ => open(),
        };
        if let Err(error) = socket.bind(address) {
            panic!("cannot bind {:?}: {error}", address.as_socket());
        }
        let socket = Arc::new(socket);
        self.servers.sockets.borrow_mut().push(Arc::clone(&socket));
        socket
    }

    /// Calls `accepted` for each connection in order, and runs what it returns on a new thread.
    fn serve_streams<Talk>(
        &self,
        address: &SockAddr,
        accepted: impl Fn(Socket) -> Talk + Send + 'static,
    ) where
        Talk: FnOnce() -> std::io::Result<()> + Send + 'static,
    {
        let listener = self.bind(address, Type::STREAM);
        listener.listen(1024).expect("listen");
        std::thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                stream
                    .set_read_timeout(Some(patience()))
                    .expect("bound reads");
                stream
                    .set_write_timeout(Some(patience()))
                    .expect("bound writes");
                // A broken connection is the client's to report.
                std::thread::spawn(accepted(stream));
            }
        });
    }

    fn serve_datagrams(
        &self,
        address: SocketAddr,
        answer: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + 'static,
    ) {
        let bound = self.bind(&address.into(), Type::DGRAM);
        let socket = UdpSocket::from(bound.try_clone().expect("copy a socket"));
        std::thread::spawn(move || {
            let mut buffer = vec![0; 65536];
            // Once the socket is shut down, a read succeeds with no sender.
            while bound
                .peek_from(&mut [MaybeUninit::uninit()])
                .is_ok_and(|(_, sender)| sender.as_socket().is_some())
            {
                let (length, client) = socket.recv_from(&mut buffer).expect("read a datagram");
                if let Some(reply) = answer(&buffer[..length]) {
                    // The client may be gone.
                    let _ = socket.send_to(&reply, client);
                }
            }
        });
    }
}

fn is_far(address: SocketAddr) -> bool {
    let ip = address.ip();
    !(ip.is_loopback() || ip.is_unspecified() || ip == HOST || ip == HOST_V6)
}
