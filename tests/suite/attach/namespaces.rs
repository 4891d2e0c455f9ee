//! Covered processes in network namespaces of their own. The system lab has real containers.

use fence_lab::*;

use super::{Service, attach, detach, origins};

const OWN_NETWORK: &str = r#"unshare -n sh -c '/bin/ip link set lo up; exec "$0"'"#;

#[test]
fn namespaces_from_before_and_after_get_listed_names_and_leak_no_others() {
    let lab = Lab::new();
    let mut old = Service::start_in(&lab, "system.slice/old.service", OWN_NETWORK);
    let fence = attach(&lab, "--unit system.slice --allow allowed.test");
    let mut new = Service::start_in(&lab, "system.slice/new.service", OWN_NETWORK);
    for service in [&mut old, &mut new] {
        for how in ["@127.0.0.11", "+tcp @127.0.0.11", "@2001:db8::53"] {
            service.gives(
                &format!("dig +short {how} allowed.test"),
                &ALLOWED.to_string(),
            );
        }
        service.gives("dig +short secret.other.test", "");
    }
    let receipt = detach(fence);
    assert_eq!((lab.dns().asked("secret"), receipt.events_lost), (0, 0));
    let units = origins(&receipt, "secret.other.test");
    assert_eq!(
        [&units[0]["unit"], &units[1]["unit"]],
        ["old.service", "new.service"]
    );
}

#[test]
fn an_audit_gives_a_namespace_the_answers_of_its_own_server() {
    let lab = Lab::new();
    let mut service = Service::start(&lab, OWN_NETWORK);
    let server = format!(
        r"from socket import *
s = socket(AF_INET, SOCK_DGRAM); s.bind(('127.0.0.11', 53)); print('listening', flush=True)
while True:
    query, client = s.recvfrom(512); question = query[12:query.index(0, 12) + 5]
    record = b'\xc0\x0c\0\1\0\1\0\0\0\0\0\4' + inet_aton('{}')
    s.sendto(query[:2] + b'\x81\x80\0\1\0\1\0\0\0\0' + question + record, client)",
        spare(20)
    );
    lab.write("/tmp/server.py", server);
    service.shell.send("python3 /tmp/server.py &\n");
    service.shell.expect("listening");
    let fence = attach(&lab, "--unit system.slice --audit");
    for how in ["", "+tcp"] {
        service.gives(
            &format!("dig +short {how} @127.0.0.11 inside.test"),
            &spare(20).to_string(),
        );
    }
    assert_eq!(detach(fence).denial("inside.test").command[0], "dig");
    assert_eq!(lab.dns().asked("inside"), 0);
}

#[test]
fn a_namespace_is_let_go_after_its_last_process() {
    let lab = Lab::new();
    let _slice = Service::start(&lab, "");
    let _fence = attach(&lab, "--unit system.slice --allow allowed.test");
    let mut service = Service::start_in(&lab, "system.slice/new.service", OWN_NETWORK);
    service.gives("dig +short allowed.test", &ALLOWED.to_string());
    // A veth goes when the namespace of either end does.
    let veth = format!(
        "/bin/ip link add near type veth peer name far netns {}",
        service.shell.pid()
    );
    lab.sh(veth).by(Who::Root).run().succeeds();
    service.stop();
    eventually("the namespace is gone", || {
        !lab.sh("/bin/ip link show near").run().status.success()
    });
}
