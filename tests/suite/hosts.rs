//! Hosts that are not bare, and programs that such hosts run.

use std::os::unix::fs::symlink;

use fence_lab::servers::{self, record};
use fence_lab::*;
use hickory_proto::rr::rdata::SRV;
use hickory_proto::rr::{Name, RData};

const LISTED: &str = "--allow allowed.test";

fn as_root(lab: &Lab, script: &str) -> Output {
    lab.command(["sh", "-ec", script])
        .by(Who::Root)
        .run()
        .succeeds()
}

#[test]
fn bubblewrap_works_where_run_and_the_way_to_a_policy_have_symlinks() {
    let lab = Lab::new();
    symlink("/dev/shm", "/run/shm").unwrap();
    lab.write("../real/policy.yaml", "nested: true\n");
    lab.sh("ln -s ~/real ~/link").run().succeeds();
    let job = lab.sh("for how in --ro-bind --bind; do bwrap $how / / ls /run/shm/. || exit; done");
    job.fenced("--policy /home/alice/link/policy.yaml")
        .run()
        .is_clean();
}

#[test]
fn a_sudo_that_waits_for_dns_is_explained() {
    let lab = Lab::new();
    lab.write("/etc/hosts", "127.0.0.1 localhost\n");
    lab.write(
        "/etc/resolv.conf",
        format!("nameserver {RESOLVER}\noptions timeout:3 attempts:1\n"),
    );
    lab.dns().script(HOSTNAME, |_| None);
    let run = lab.sh("true").fenced("").run().succeeds();
    run.says(&format!("add `127.0.1.1 {HOSTNAME}` to /etc/hosts"));
}

#[test]
fn root_with_a_users_home_leaves_nothing_there_that_the_user_does_not_own() {
    let lab = Lab::new();
    lab.write("/srv/project/fence.yaml", "allow: [allowed.test]\n");
    let script = "cd /srv/project; export HOME=/home/alice; fence trust --yes; fence run -- sleep 0.3; fence doctor";
    as_root(&lab, script);
    as_root(&lab, "find /home/alice ! -user alice").prints_only("");
    lab.fence("run -- true").run().succeeds();
    lab.fence("report").run().succeeds();
}

#[test]
fn a_stopped_helper_does_not_hang_the_run() {
    let lab = Lab::new();
    for who in [Who::User, Who::Root] {
        let mut job = lab
            .sh("echo up; read go; exit 3")
            .by(who)
            .fenced("")
            .spawn();
        job.expect("up");
        let outside = lab.processes().into_iter();
        let outside =
            outside.filter(|pid| *pid != job.pid() && !lab.fenced_processes().contains(pid));
        let outside = outside.filter(|pid| !lab.wardens().contains(pid));
        // A root job's keeper has uid 0 too, and no capability.
        let is_root = |pid: &u32| {
            let status = lab.read(format!("/proc/{pid}/status"));
            status.contains("\nUid:\t0\t") && !status.contains("\nCapEff:\t0000000000000000")
        };
        let [helper] = Vec::from_iter(outside.filter(is_root))[..] else {
            panic!("there is not one helper")
        };
        as_root(&lab, &format!("kill -STOP {helper}"));
        let run = job.wait().exits(3);
        assert!(run.receipt().run.ended.is_some());
        if who == Who::User {
            run.says(&format!("sudo kill -CONT {helper}"));
            as_root(&lab, &format!("kill -CONT {helper}"));
        }
        eventually("nothing is left", || {
            lab.job_cgroups().is_empty() && lab.processes().is_empty()
        });
    }
}

/// Routes 127.0.0.1 as WSL2 does under mirrored networking: out of an interface whose far end sends it back.
fn mirror_loopback(lab: &Lab) {
    as_root(
        lab,
        "ip link add loopback0 address 02:00:00:00:00:01 up type veth peer name windows
         ip link set windows up
         for name in route_localnet accept_local; do echo 1 >/proc/sys/net/ipv4/conf/loopback0/$name; done
         ip neighbour add 192.0.2.99 lladdr 02:00:00:00:00:02 dev loopback0
         ip route add 127.0.0.1 via 192.0.2.99 dev loopback0 onlink src 127.0.0.1 table 127
         ip rule add pref 2 lookup local; ip rule del pref 0
         ip rule add pref 0 iif loopback0 lookup local
         for protocol in tcp udp; do ip rule add pref 1 ipproto $protocol lookup 127; done
         nft 'table netdev windows { chain back { type filter hook ingress device windows priority 0;
              ip daddr 127.0.0.1 ether daddr set 02:00:00:00:00:01 fwd to windows; }; }'",
    );
}

#[test]
fn lookups_the_proxy_and_own_servers_work_under_mirrored_networking() {
    let lab = Lab::new();
    lab.http((ALLOWED, 80));
    let service = lab.tcp((LOOPBACK, 5432));
    mirror_loopback(&lab);
    lab.probe("tcp 127.0.0.1:5432").run().succeeds();
    assert_ne!(
        lab.read("/sys/class/net/loopback0/statistics/rx_packets"),
        "0\n"
    );

    lab.fence("doctor")
        .run()
        .succeeds()
        .prints("ok       lookup");
    let script = "curl -fsS4 http://allowed.test/ && dig +tcp allowed.test || exit
                  rm -f up; probe serve 127.0.0.1:8080 >up & until grep -qs . up; do sleep 0.05; done
                  probe tcp 127.0.0.1:8080";
    for flags in ["", "--proxy"] {
        lab.sh(script)
            .fenced(format!("{LISTED} {flags}"))
            .run()
            .is_clean()
            .prints("knock");
    }
    // Where nothing listens on Linux, a service of Windows may.
    for attempt in ["tcp 127.0.0.1:5432", "udp 127.0.0.1:5353"] {
        lab.probe(attempt).fenced("").run().prints("refused: EPERM");
    }
    assert_eq!(service.seen().len(), 1);
}

#[test]
fn doctor_fails_where_a_job_could_resolve_nothing_and_warns_where_the_host_cannot() {
    let lab = Lab::new();
    lab.fence("doctor")
        .run()
        .succeeds()
        .prints("ok       resolvers");
    lab.write("/etc/resolv.conf", format!("nameserver {}\n", spare(54)));
    lab.fence("doctor")
        .run()
        .succeeds()
        .prints("warning  resolvers");
    as_root(
        &lab,
        "nft 'table inet wall { chain in { type filter hook input priority 0; iif lo meta l4proto udp reject; }; }'",
    );
    lab.fence("doctor")
        .run()
        .exits(125)
        .prints("MISSING  lookup")
        .prints("firewall");
}

#[test]
fn an_audit_lets_a_port_that_nat_publishes_through_and_says_how_to_list_it() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    lab.udp((OTHER, 7000));
    as_root(
        &lab,
        &format!(
            "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
             nft 'table ip published {{
                 chain out {{ type nat hook output priority -100; meta l4proto {{ tcp, udp }} th dport 8080 dnat to {OTHER}:7000; }}
                 chain post {{ type nat hook postrouting priority 100; oif eth0 masquerade; }}
             }}'"
        ),
    );
    for address in [LOOPBACK, HOST] {
        let job = lab.sh(format!(
            "probe tcp {address}:8080 && probe udp {address}:8080"
        ));
        job.run().prints_only("knock\nknock\n");
        let run = job.fenced("--audit").run().prints_only("knock\nknock\n");
        assert_eq!(
            run.receipt().denial_for("connect", "host_service").port,
            Some(8080)
        );
        job.fenced("--allow localhost:8080 --allow localhost:8080/udp")
            .run()
            .is_clean();
        job.fenced("").run().fails();
    }
}

#[test]
fn apt_follows_a_listed_mirrors_srv_record_with_no_denial() {
    let lab = Lab::new();
    let cdn = Name::from_ascii("edge.cdn.test.").unwrap();
    lab.dns().add("edge.cdn.test", [spare(20)]);
    for mirror in ["deb.mirror.test", "security.mirror.test"] {
        let service = RData::SRV(SRV::new(10, 1, 80, cdn.clone()));
        lab.dns()
            .insert(record(&format!("_http._tcp.{mirror}"), 300, service));
    }
    lab.write(
        "/srv/www/Packages",
        "Package: tool\nVersion: 1\nArchitecture: all\n",
    );
    let server = lab.http_with((spare(20), 80), servers::files("/srv/www"));
    let source = |mirror| format!("deb [trusted=yes] http://{mirror}.mirror.test/ ./\n");
    lab.write(
        "apt/etc/apt/sources.list",
        ["deb", "security"].map(source).concat(),
    );
    let apt = lab.sh(
        "rm -rf apt/var; mkdir -p apt/var/lib/apt/lists/partial apt/var/cache/apt
         apt-get -o Dir=$PWD/apt -o Dir::Bin::Methods=/usr/lib/apt/methods -o APT::System='Debian dpkg interface' --error-on=any update",
    );
    let mirrors = "--allow deb.mirror.test:80 --allow security.mirror.test:80";
    for flags in ["", "--audit", "--allow edge.cdn.test"] {
        let run = apt.fenced(format!("{mirrors} {flags}")).run().is_clean();
        assert!(run.receipt().connections_to("deb.mirror.test") > 0);
        assert!(run.receipt().connections_to("security.mirror.test") > 0);
    }
    assert!(
        server
            .seen()
            .iter()
            .any(|request| request.path.ends_with("/Packages"))
    );

    let audit = apt.fenced("--audit").run().succeeds();
    let suggested = lab
        .fence(format!("suggest {}", audit.receipt_path().display()))
        .run();
    assert!(
        !suggested
            .prints("deb.mirror.test:80")
            .stdout
            .contains("edge.cdn.test")
    );
    apt.fenced(format!("{mirrors} --deny edge.cdn.test"))
        .run()
        .fails();
    lab.probe("resolve edge.cdn.test")
        .fenced(mirrors)
        .run()
        .fails();
}

#[test]
fn plain_grpc_and_http2_reach_a_listed_host_and_no_other_tenant() {
    let lab = Lab::new();
    lab.write("grpc_echo.py", include_str!("programs/grpc_echo.py"));
    let server = lab.sh(format!("exec python3 grpc_echo.py serve {ALLOWED}:50051"));
    let mut server = server.on_far_side().spawn();
    server.expect("listening");
    let call = lab
        .sh("python3 grpc_echo.py call allowed.test:50051 \"$@\"")
        .args(["sh"]);
    call.fenced(LISTED).run().is_clean().prints_only("knock\n");
    let foreign = call.args(["tenant.test"]);
    foreign.run().prints_only("knock\n");
    let receipt = foreign.fenced(LISTED).run().fails().receipt();
    assert_eq!(receipt.denial("tenant.test").reason, "name_mismatch");

    // curl and Node code the authority with Huffman.
    let node = "require('http2').createServer((request, reply) => reply.end(request.authority))";
    let node = format!("{node}.listen(8080, '{ALLOWED}', () => console.log('listening'))");
    let mut server = lab.command(["node", "-e", &node]).on_far_side().spawn();
    server.expect("listening");
    let curl = lab
        .sh("curl -fsS4 --http2-prior-knowledge http://allowed.test:8080/ \"$@\"")
        .args(["sh"]);
    curl.fenced(LISTED)
        .run()
        .is_clean()
        .prints_only("allowed.test:8080");
    let foreign = curl.args(["-H", "Host: tenant.test"]);
    foreign
        .fenced(LISTED)
        .run()
        .fails()
        .receipt()
        .denial("tenant.test");
    let unchecked = foreign.fenced_with(["--allow", "{ host: allowed.test, check_name: false }"]);
    unchecked.run().is_clean().prints_only("tenant.test");
}

#[test]
fn a_32_bit_program_runs_and_is_fenced() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    lab.write("connect32.c", include_str!("programs/connect32.c"));
    lab.sh("gcc -m32 -Wall -Werror -o connect32 connect32.c")
        .run()
        .succeeds();
    let job = lab.sh(format!("./connect32 {ALLOWED}; ./connect32 {OTHER}"));
    job.run().prints_only("connected\nconnected\n");
    let run = job.fenced(format!("--allow-address {ALLOWED}")).run();
    let run = run.prints_only("connected\nOperation not permitted\n");
    assert_eq!(run.receipt().denial(OTHER).command[0], "./connect32");
    assert_eq!(other.seen().len(), 1);
}

#[test]
fn when_ping_fails_fence_says_why_once() {
    let lab = Lab::new();
    // With the second, the kernel itself refuses ping its socket, as Debian 12's does.
    for groups in ["0 65535", "1 0"] {
        lab.write("/proc/sys/net/ipv4/ping_group_range", groups);
        let job = lab.sh(format!("ping -c1 {ALLOWED} || ping -c1 {OTHER}"));
        let run = job.fenced(LISTED).run().fails();
        assert_eq!(
            run.stderr
                .matches("only TCP and UDP sockets can be fenced")
                .count(),
            1,
            "{run}"
        );
    }
}
