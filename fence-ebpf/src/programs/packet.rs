//! The headers of a packet, the same for IPv4 and IPv6.

use aya_ebpf::bindings::{__sk_buff, bpf_sock};
use aya_ebpf::helpers::{bpf_get_socket_cookie, bpf_sk_fullsock, bpf_skb_load_bytes};
use fence_common::address::{Address, TCP, Target};
use fence_common::table::CallerKey;

use super::maps::setting;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
pub const URG: u8 = 0x20;

/// The loopback interface has this index in every network namespace.
const LOOPBACK: u32 = 1;
const ETH_P_IP: u16 = 0x0800;
const V4_SOURCE_AT: u32 = 12;
const V4_DESTINATION_AT: u32 = 16;
const HOP_BY_HOP: u8 = 0;
const ACKNOWLEDGED_AT: u32 = 8;
const UDP_HEADER: u32 = 8;

/// A packet hook's context. Its data starts at the IP header.
#[derive(Clone, Copy)]
pub struct Buffer(pub *mut __sk_buff);

impl Buffer {
    #[inline(always)]
    fn fields(self) -> &'static __sk_buff {
        // SAFETY: the context is valid for the whole program.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn leaves_by_loopback(self) -> bool {
        let interface = self.fields().ifindex;
        interface == LOOPBACK || self.is_mirrored(interface, V4_DESTINATION_AT)
    }

    #[inline(always)]
    pub fn came_by_loopback(self) -> bool {
        let interface = self.fields().ingress_ifindex;
        interface == LOOPBACK || self.is_mirrored(interface, V4_SOURCE_AT)
    }

    /// Whether the address at `offset` is `127.0.0.1`, and `interface` is the one that carries it.
    #[inline(always)]
    fn is_mirrored(self, interface: u32, offset: u32) -> bool {
        let mut address = 0;
        setting!(localhost_interface) != 0
            && interface == setting!(localhost_interface)
            && self.is_v4()
            && self.load(offset, &mut address)
            && Address::v4(address) == Address::LOOPBACK_V4
    }

    #[inline(always)]
    fn is_v4(self) -> bool {
        self.fields().protocol as u16 == ETH_P_IP.to_be()
    }

    #[inline(always)]
    pub fn socket(self) -> Option<&'static mut bpf_sock> {
        // SAFETY: the helper takes the context's socket once it is known not to be null.
        unsafe {
            let socket = self.fields().__bindgen_anon_2.sk;
            if socket.is_null() {
                None
            } else {
                bpf_sk_fullsock(socket).as_mut()
            }
        }
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the context is valid for the whole program.
        unsafe { bpf_get_socket_cookie(self.0.cast()) }
    }

    /// The `CALLERS` key that records `peer` as having sent a datagram to this packet's socket.
    #[inline(always)]
    pub fn caller(self, peer: &Target) -> CallerKey {
        CallerKey {
            cookie: self.cookie(),
            peer: *peer,
        }
    }

    /// Fills `into` from `offset`. Past the end of the packet it fills in zeros and returns false.
    #[inline(always)]
    pub fn load<T: bytemuck::Pod>(self, offset: u32, into: &mut T) -> bool {
        let size = size_of::<T>() as u32;
        // SAFETY: writes `size` bytes to plain data of that size.
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, (&raw mut *into).cast(), size) == 0 }
    }

    /// Like [`Self::load`], for as many of the `available` bytes as fit. There is at least one, and `N`
    /// is a power of two.
    #[inline(always)]
    pub fn load_some<const N: usize>(self, offset: u32, available: u32, into: &mut [u8; N]) {
        // In this form every verifier sees that it is from 1 to `N`.
        let size =
            (core::hint::black_box(available.min(N as u32)).wrapping_sub(1) & (N as u32 - 1)) + 1;
        // SAFETY: writes at most `N` bytes to an array of that size.
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, into.as_mut_ptr().cast(), size) };
    }
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Packet {
    pub source: Target,
    pub destination: Target,
    pub payload_at: u32,
    pub payload_len: u32,
    /// TCP only.
    pub sequence: u32,
    pub flags: u8,
    /// Non-zero if there are IPv4 options or IPv6 extension headers, with which the packet may not
    /// be going where it seems to. The ports are then unknown.
    pub has_options: u8,
    transport_at: u16,
}

impl Packet {
    /// Reads the headers of a packet of `protocol`, TCP or UDP.
    #[inline(never)]
    pub fn read(&mut self, buffer: Buffer, protocol: u8) {
        let (transport_at, plain) = if buffer.is_v4() {
            let mut header = [0_u32; 5];
            buffer.load(0, &mut header);
            self.source.address = Address::v4(header[3]);
            self.destination.address = Address::v4(header[4]);
            let words = header[0].to_ne_bytes()[0] & 0xf;
            (
                u32::from(words) * 4,
                words == 5 && header[2].to_ne_bytes()[1] == protocol,
            )
        } else {
            let mut next = 0_u8;
            buffer.load(6, &mut next);
            buffer.load(8, &mut self.source.address);
            buffer.load(24, &mut self.destination.address);
            // The kernel adds a hop-by-hop jumbo option to very large segments. It does not affect
            // routing.
            let mut hop = [next, 0];
            let at = if next == HOP_BY_HOP && buffer.load(40, &mut hop) {
                48
            } else {
                40
            };
            (at, hop[0] == protocol && hop[1] == 0)
        };
        self.transport_at = transport_at as u16;
        self.has_options = u8::from(!plain);
        let mut ports = [0_u16; 2];
        buffer.load(transport_at, &mut ports);
        self.source.port = u16::from_be(ports[0]);
        self.source.protocol = protocol.into();
        self.destination.port = u16::from_be(ports[1]);
        self.destination.protocol = protocol.into();
        self.payload_at = transport_at + UDP_HEADER;
        if protocol == TCP {
            let mut header = [0_u32; 3];
            buffer.load(transport_at + 4, &mut header);
            let [offset, flags, ..] = header[2].to_ne_bytes();
            self.sequence = u32::from_be(header[0]);
            self.flags = flags;
            self.payload_at = transport_at + u32::from(offset >> 4) * 4;
        }
        self.payload_len = buffer.fields().len.saturating_sub(self.payload_at);
    }

    /// The sequence number that the sender of this TCP segment expects next.
    #[inline(always)]
    pub fn acknowledged(&self, buffer: Buffer) -> u32 {
        let mut number = 0;
        buffer.load(u32::from(self.transport_at) + ACKNOWLEDGED_AT, &mut number);
        u32::from_be(number)
    }

    /// The sequence number of the payload's first byte. A SYN takes a number of its own.
    #[inline(always)]
    pub fn payload_sequence(&self) -> u32 {
        self.sequence.wrapping_add(u32::from(self.flags & SYN != 0))
    }

    #[inline(always)]
    pub fn is_reset(&self) -> bool {
        self.flags & RST != 0
    }

    #[inline(always)]
    pub fn opens_connection(&self) -> bool {
        self.flags & (SYN | ACK) == SYN
    }
}
