//! What every forked child can rely on. This has its own `main`, since the test harness runs tests
//! on threads, and only a process with one thread may fork.

use std::io::{Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::path::Path;

use fence_wire::channel::Channel;
use fence_wire::child::{Child, Fork};
use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};

fn main() {
    a_child_has_its_name_and_survives_a_signal();
    a_child_has_only_the_descriptors_that_it_was_given();
    dropping_a_child_reaps_it_even_if_it_is_stopped();
}

fn a_child_has_its_name_and_survives_a_signal() {
    let child = Fork::named(c"echo-child").start(echo).unwrap();
    assert_answers(&child);
    child.signal(Signal::TERM);
    assert_answers(&child);
    let name = std::fs::read_to_string(format!("/proc/{}/comm", child.pid())).unwrap();
    assert_eq!(name, "echo-child\n");
}

fn a_child_has_only_the_descriptors_that_it_was_given() {
    let (mut from_given, given) = pipe().unwrap();
    let (from_withheld, withheld) = pipe().unwrap();
    let fork = Fork::named(c"writer").keeping([given.as_raw_fd()]);
    let child = fork.start(|parent| {
        writeln!(&given, "written")?;
        echo(parent)
    });
    let child = child.unwrap();
    assert_answers(&child);
    drop((given, withheld));

    let mut written = [0; 8];
    from_given.read_exact(&mut written).unwrap();
    assert_eq!(&written, b"written\n");
    assert!(has_a_writer(from_given));
    assert!(!has_a_writer(from_withheld));
}

fn dropping_a_child_reaps_it_even_if_it_is_stopped() {
    let child = Fork::named(c"stopped").start(echo).unwrap();
    let entry = format!("/proc/{}", child.pid());
    child.signal(Signal::STOP);
    let until_stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(child.pid()), until_stopped).unwrap();
    assert!(Path::new(&entry).exists());
    drop(child);
    assert!(!Path::new(&entry).exists());
}

fn echo(parent: Channel<u8, u8>) -> anyhow::Result<()> {
    loop {
        parent.send(&parent.receive()?)?;
    }
}

fn assert_answers(child: &Child<u8, u8>) {
    child.channel().send(&7).unwrap();
    assert_eq!(child.channel().receive().unwrap(), 7);
}

/// For a pipe that is empty.
fn has_a_writer(mut pipe: std::io::PipeReader) -> bool {
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    pipe.read(&mut [0]).is_err()
}
