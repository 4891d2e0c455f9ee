//! The stub resolver's sockets, to which the job's port 53 traffic is redirected.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use fence_common::table::{Control, PROXY_SLOT, ROUTE_SLOT, STUB_PORTS};
use fence_sys::ip_socket::{SocketKind, Transport};
use rustix::net::sockopt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::{AbortHandle, spawn_local};

use super::server::{Handler, Server};
use crate::os::inspector::NetworkNamespace;

const BIND_ATTEMPTS: usize = 64;

/// A range of consecutive ports on loopback, bound but not yet served.
pub struct Stub {
    pub port: u16,
    has_v6: bool,
    datagrams: Vec<std::net::UdpSocket>,
    streams: Vec<std::net::TcpListener>,
    /// Bound even if the proxy is unused. The hooks let the job connect to this port, so no other
    /// program may get it.
    pub proxy: Vec<std::net::TcpListener>,
    /// The listeners of each route's port.
    pub routes: Vec<Vec<std::net::TcpListener>>,
}

impl Stub {
    pub fn bind(routes: usize) -> Result<Self> {
        let has_v6 = std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        // Above the usual range of ephemeral ports, and of those that servers choose.
        let ports = 61_000..65_500 - u16::try_from(routes)?;
        let mut bound = Err(ErrorKind::AddrInUse.into());
        for _ in 0..BIND_ATTEMPTS {
            bound = Self::bind_at(fastrand::u16(ports.clone()), has_v6, routes);
            if !matches!(&bound, Err(error) if error.kind() == ErrorKind::AddrInUse) {
                break;
            }
        }
        bound.context("cannot start the resolver on 127.0.0.1: is the loopback interface up?")
    }

    fn bind_at(port: u16, has_v6: bool, routes: usize) -> io::Result<Self> {
        let mut stub = Self {
            port,
            has_v6,
            datagrams: vec![],
            streams: vec![],
            proxy: vec![],
            routes: vec![],
        };
        for port in (port + ROUTE_SLOT..).take(routes) {
            let bind = |address| std::net::TcpListener::bind((address, port));
            stub.routes
                .push(loopbacks(has_v6).map(bind).collect::<Result<_, _>>()?);
        }
        for address in loopbacks(has_v6) {
            stub.streams
                .push(std::net::TcpListener::bind((address, port))?);
            stub.proxy
                .push(std::net::TcpListener::bind((address, port + PROXY_SLOT))?);
            for port in port..port + STUB_PORTS as u16 {
                stub.datagrams
                    .push(std::net::UdpSocket::bind((address, port))?);
            }
        }
        Ok(stub)
    }

    /// Binds the ports that `control` names in another network namespace, whose loopback interface
    /// may not be up yet.
    pub async fn bind_in(control: &Control, namespace: &NetworkNamespace) -> Result<Self> {
        let mut stub = Self {
            port: control.stub_port,
            has_v6: control.stub_v6 != 0,
            datagrams: vec![],
            streams: vec![],
            proxy: vec![],
            routes: vec![],
        };
        for address in loopbacks(stub.has_v6) {
            let bound = async |transport, count| -> Result<Vec<OwnedFd>> {
                let is_v6 = address.is_ipv6();
                let sockets = namespace
                    .sockets(SocketKind { transport, is_v6 }, count)
                    .await?;
                for (socket, port) in sockets.iter().zip(stub.port..) {
                    sockopt::set_ip_freebind(socket, true)?;
                    sockopt::set_socket_reuseaddr(socket, transport == Transport::Tcp)?;
                    rustix::net::bind(socket, &SocketAddr::new(address, port))?;
                }
                Ok(sockets)
            };
            let datagrams = bound(Transport::Udp, STUB_PORTS).await?;
            let streams = bound(Transport::Tcp, 1).await?;
            stub.datagrams.extend(datagrams.into_iter().map(Into::into));
            stub.streams.extend(streams.into_iter().map(Into::into));
        }
        Ok(stub)
    }

    /// Takes up the [`Self::sockets`] of an earlier run that had no routes, in any order.
    pub fn from_sockets(sockets: Vec<OwnedFd>) -> Option<Self> {
        let mut bound = Vec::new();
        for socket in sockets {
            let (transport, address) = fence_sys::ip_socket::bound_to(&socket)?;
            bound.push((socket, transport, address));
        }
        let mut stub = Self {
            port: bound.iter().map(|(.., address)| address.port()).min()?,
            has_v6: bound.iter().any(|(.., address)| address.is_ipv6()),
            datagrams: vec![],
            streams: vec![],
            proxy: vec![],
            routes: vec![],
        };
        for (socket, transport, address) in bound {
            match transport {
                Transport::Udp => stub.datagrams.push(socket.into()),
                Transport::Tcp if address.port() == stub.port => stub.streams.push(socket.into()),
                Transport::Tcp => stub.proxy.push(socket.into()),
            }
        }
        // A manager whose store is full keeps only some.
        let families = loopbacks(stub.has_v6).count();
        (stub.streams.len() == families && stub.datagrams.len() == families * STUB_PORTS)
            .then_some(stub)
    }

    pub fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        let listeners = self.streams.iter().chain(&self.proxy).map(AsFd::as_fd);
        listeners.chain(self.datagram_sockets()).collect()
    }

    pub fn datagram_sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.datagrams.iter().map(AsFd::as_fd).collect()
    }

    /// The settings that tell the eBPF programs where to redirect port 53.
    pub fn control(&self) -> io::Result<Control> {
        Ok(Control {
            stub_port: self.port,
            stub_v6: self.has_v6.into(),
            route_ports: self.routes.len() as u32,
            network_namespace: fence_sys::socket::network_namespace(self.datagrams[0].as_fd())?,
            ..bytemuck::Zeroable::zeroed()
        })
    }

    /// Serves on tasks of the current runtime, and returns them.
    pub fn serve<A: Handler>(&mut self, handler: Rc<A>) -> io::Result<Vec<AbortHandle>> {
        let mut tasks = Vec::new();
        let server = Server::new(handler);
        for socket in self.datagrams.drain(..) {
            socket.set_nonblocking(true)?;
            let task = Rc::clone(&server).datagrams(Rc::new(UdpSocket::from_std(socket)?));
            tasks.push(spawn_local(task).abort_handle());
        }
        for listener in self.streams.drain(..) {
            listener.set_nonblocking(true)?;
            rustix::net::listen(&listener, 1024)?;
            let task = Rc::clone(&server).accept(TcpListener::from_std(listener)?);
            tasks.push(spawn_local(task).abort_handle());
        }
        Ok(tasks)
    }
}

fn loopbacks(has_v6: bool) -> impl Iterator<Item = IpAddr> {
    let v6 = has_v6.then_some(Ipv6Addr::LOCALHOST.into());
    [Ipv4Addr::LOCALHOST.into()].into_iter().chain(v6)
}
