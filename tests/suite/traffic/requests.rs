//! Each cleartext request on a connection is checked, and honest ones pass.

use fence_lab::*;

use super::WAYS;

const LISTED: &str = "--allow allowed.test --allow sibling.test";

fn serve(lab: &Lab) -> Running {
    lab.dns().add("sibling.test", [ALLOWED]);
    let source = include_str!("../programs/tenants_server.py");
    let job = lab.command(["python3", "-uc", source, &ALLOWED.to_string()]);
    let mut server = job.by(Who::Root).on_far_side().spawn();
    server.expect("listening");
    server
}

fn client<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let prelude = include_str!("../programs/tenants_client.py");
    lab.command(["python3", "-uc", &format!("{prelude}\n{script}")])
}

#[test]
fn a_later_request_for_another_tenant_is_cut_even_after_asking_for_an_upgrade() {
    let lab = Lab::new();
    let server = serve(&lab);
    let job = client(
        &lab,
        r#"
for fields in "", UPGRADE:
    connection = Connection()
    print(connection.ask("allowed.test", fields=fields), "then", connection.ask("tenant.test"))"#,
    );
    let twice = |second: &str| format!("allowed.test took 0 bytes then {second}\n").repeat(2);
    job.run().prints_only(&twice("tenant.test took 0 bytes"));

    for way in WAYS {
        let run = job.fenced(format!("{LISTED} {way}")).run();
        let receipt = run.prints_only(&twice("cut")).receipt();
        let denial = receipt.denial("tenant.test");
        assert_eq!((&*denial.reason, denial.count), ("name_mismatch", 2));
        assert_eq!(receipt.connections_to("allowed.test"), 2);
    }
    server.signal(Signal::SIGTERM);
    let served = server.wait().stdout;
    assert_eq!(served.matches("tenant.test").count(), 2, "{served}");
}

#[test]
fn another_protocol_passes_only_once_the_server_has_granted_it() {
    let lab = Lab::new();
    let _server = serve(&lab);
    let job = client(
        &lab,
        r#"
for earlier in 0, 2:
    for line, fields in ("GET /granted", UPGRADE), ("CONNECT allowed.test:22", ""), ("GET /", UPGRADE):
        connection = Connection()
        for _ in range(earlier):
            connection.ask("allowed.test")
        connection.ask("allowed.test", line, fields)
        print(connection.echoes(FRAME + b"\nGET / HTTP/1.1\r\nHost: tenant.test\r\n\r\n"), end=" ")"#,
    );
    for way in WAYS {
        let run = job.fenced(format!("{LISTED} {way}")).run();
        let receipt = run.prints_only(&"True True False ".repeat(2)).receipt();
        receipt.denial_for("server_name", "unknown_protocol");
        assert_eq!(receipt.refusals(), 2);
    }
}

#[test]
fn a_request_for_another_listed_name_passes_and_is_recorded_under_it() {
    let lab = Lab::new();
    let _server = serve(&lab);
    let job = client(
        &lab,
        r#"
socket.gethostbyname("sibling.test")
connection = Connection()
for host in "allowed.test", "allowed.test", "sibling.test":
    print(connection.ask(host))"#,
    );
    for way in WAYS {
        let run = job.fenced(format!("{LISTED} {way}")).run().is_clean();
        let receipt = run.prints("sibling.test took 0 bytes").receipt();
        let hosts = ["allowed.test", "sibling.test"];
        assert_eq!(hosts.map(|host| receipt.connections_to(host)), [1, 1]);
    }
}

#[test]
fn a_connection_keeps_its_name_after_the_address_has_lost_its_pin() {
    let lab = Lab::new();
    let _server = serve(&lab);
    let hosts = lab.read("/etc/hosts");
    lab.write("/etc/hosts", format!("{hosts}{ALLOWED} allowed.test\n"));
    let script = format!(
        r#"
import time
connection = Connection()
print(connection.ask("allowed.test"))
while socket.socket().connect_ex(("{ALLOWED}", 81)) != 1:  # EPERM
    time.sleep(0.01)
print("later,", connection.ask("allowed.test"))"#
    );
    let mut job = client(&lab, &script).fenced(LISTED).spawn();
    job.expect("took 0 bytes");
    lab.write("/etc/hosts", hosts);
    job.wait().prints("later, allowed.test took 0 bytes");
}

#[test]
fn uploads_share_a_connection_whatever_their_bodies_hold() {
    let lab = Lab::new();
    let _server = serve(&lab);
    let body = "GET / HTTP/1.1\r\nHost: tenant.test\r\n\r\n".repeat(500_000);
    lab.write("body", &body);
    let upload = "-4fsSp -H Expect:100-continue -T body http://allowed.test/";
    let job = lab.sh(format!(
        "curl {upload} --next -H Transfer-Encoding:chunked {upload} --next {upload}"
    ));
    for way in WAYS {
        let run = job.fenced(format!("{LISTED} {way}")).run().is_clean();
        let taken = format!("allowed.test took {} bytes\n", body.len());
        let receipt = run.prints_only(&taken.repeat(3)).receipt();
        assert_eq!(receipt.connections_to("allowed.test"), 1);
    }
}

#[test]
fn segments_that_are_sent_again_break_no_upload() {
    let lab = Lab::new();
    let _server = serve(&lab);
    lab.write("body", vec![b'x'; 2_000_000]);
    // A queue this short drops a part of each burst.
    let lossy = "for link in $(ip -o link show type veth | awk -F '[ :@]+' '{ print $2 }'); do
                     tc qdisc add dev $link root tbf rate 200mbit burst 20k limit 20k
                 done";
    lab.sh(lossy).by(Who::Root).run().succeeds();
    let upload = "-4fsS -H Transfer-Encoding:chunked -T body http://allowed.test/";
    let job = lab.sh(format!("curl {upload} --next {upload}"));
    let taken = "allowed.test took 2000000 bytes\n".repeat(2);
    job.fenced(LISTED).run().is_clean().prints_only(&taken);

    let queue = lab.sh("tc -s qdisc show").by(Who::Root).run().stdout;
    let mut drops = queue.split("(dropped ").skip(1);
    assert!(drops.any(|count| !count.starts_with('0')), "{queue}");
}

#[test]
fn a_later_stream_of_cleartext_http2_is_held_to_its_authority() {
    let lab = Lab::new();
    let server = format!(
        "require('http2').createServer((request, reply) => reply.end(request.authority))
             .listen(80, '{ALLOWED}', () => console.log('listening'))"
    );
    let server = lab.command(["node", "-e", &server]).by(Who::Root);
    let mut server = server.on_far_side().spawn();
    server.expect("listening");
    let client = "
        const session = require('http2').connect('http://allowed.test', { family: 4 });
        session.on('error', () => {});
        const ask = (authority, number) => new Promise(done => {
            const fields = { ':authority': authority, ':method': 'POST', ['x-' + number % 7]: number };
            const stream = session.request(fields).on('data', done).on('error', () => done('cut'));
            stream.on('close', () => done('cut')).end('x'.repeat(3000));
        });
        (async () => {
            let last;
            for (let number = 0; number < 300; number++) last = await ask('allowed.test', number);
            console.log(last + ' then ' + await ask('tenant.test', 0));
            session.destroy();
        })()";
    let job = lab.command(["node", "-e", client]);
    job.run().prints_only("allowed.test then tenant.test\n");
    let run = job.fenced(LISTED).run();
    let receipt = run.prints_only("allowed.test then cut\n").receipt();
    assert_eq!(receipt.denial("tenant.test").reason, "name_mismatch");
}
