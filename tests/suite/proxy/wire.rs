//! What the proxy makes of bytes that no ordinary client sends.

use fence_lab::*;

use super::{STRICT, python};

#[test]
fn a_server_may_speak_first_and_a_client_may_close_its_half() {
    let lab = Lab::new();
    lab.tcp_with_greeting((ALLOWED, 25), "220 ready\n");
    let script = "stream = tunnel('allowed.test:25')
print(stream.recv(99))
stream.sendall(b'QUIT\\r\\n')
stream.shutdown(socket.SHUT_WR)
print(rest(stream))";
    let run = python(&lab, script).fenced(STRICT).run().is_clean();
    run.prints_only("b'220 ready\\n'\nb'QUIT\\r\\n'\n");
}

#[test]
fn bytes_sent_with_the_request_are_checked_too() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 443));
    lab.write("good", servers::client_hello("allowed.test", 0));
    lab.write("bad", servers::client_hello("other.test", 0));
    let script = "print(tunnel('allowed.test:443', open('good', 'rb').read()).recv(1))
for early in open('bad', 'rb').read(), b'\\0raw':
    rest(proxy(b'CONNECT allowed.test:443 HTTP/1.1\\r\\n\\r\\n' + early))";
    let run = python(&lab, script)
        .fenced(STRICT)
        .run()
        .succeeds()
        .prints("\\x16");
    run.receipt().denial_for("server_name", "name_mismatch");
    run.receipt().denial_for("server_name", "unknown_protocol");
    let seen = server.wait_for(3);
    assert_eq!(seen.iter().filter(|bytes| !bytes.is_empty()).count(), 1);
}

#[test]
fn nothing_follows_a_plain_request_to_its_server() {
    let lab = Lab::new();
    let server = lab.tcp_with_greeting((ALLOWED, 80), "HTTP/1.1 200 OK\r\n\r\n");
    let script = "stream = proxy(b'POST http://allowed.test?q HTTP/1.1\\r\\nHost: allowed.test\\r\\n'
    b'Proxy-Authorization: x\\r\\nConnection: keep-alive\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n'
    b'2;x\\r\\nab\\r\\n0\\r\\n\\r\\nGET http://other.test/ HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n')
stream.shutdown(socket.SHUT_WR)
print(rest(stream))";
    let run = python(&lab, script).fenced(STRICT).run().succeeds();
    run.prints("200 OK\\r\\nConnection: close");
    assert_eq!(
        String::from_utf8_lossy(&server.seen().concat()),
        "POST /?q HTTP/1.1\r\nHost: allowed.test\r\nTransfer-Encoding: chunked\r\n\
         Connection: close\r\n\r\n2\r\nab\r\n0\r\n\r\n"
    );
}

#[test]
fn an_interim_response_comes_before_the_body_is_sent() {
    let lab = Lab::new();
    lab.tcp_with_greeting(
        (ALLOWED, 80),
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Made\r\n\r\n",
    );
    let script =
        "stream = proxy(b'PUT http://allowed.test/ HTTP/1.1\\r\\nContent-Length: 4\\r\\n\\r\\n')
print(stream.recv(25))
stream.sendall(b'body')
stream.shutdown(socket.SHUT_WR)
print(rest(stream))";
    let run = python(&lab, script).fenced(STRICT).run().is_clean();
    run.prints("100 Continue\\r\\n\\r\\n'")
        .prints("201 Made")
        .prints("body'");
}

#[test]
fn each_url_of_one_client_is_judged() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.http((address, 80)));
    lab.sh("curl -s http://allowed.test/ http://other.test/ http://allowed.test/")
        .fenced(STRICT)
        .run()
        .prints("fence: denied other.test:80: not on the list");
    assert_eq!(servers.map(|server| server.seen().len()), [2, 0]);
}

#[test]
fn bad_requests_get_an_error_and_reach_nothing() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 80));
    let script = "get = b'GET http://allowed.test/ HTTP/1.1\\r\\n'
print(*map(status, [
    get + b'X: ' + b'x' * 70000,
    get + b'X: x\\r\\n' * 300 + b'\\r\\n',
    get + b'Content-Length: 1\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n',
    get + b'Host: allowed.test\\r\\nHost: other.test\\r\\n\\r\\n',
    b'GET / HTTP/1.1\\r\\nHost: allowed.test\\r\\n\\r\\n',
    b'GET http://other.test@allowed.test/ HTTP/1.1\\r\\n\\r\\n',
    b'CONNECT allowed.test HTTP/1.1\\r\\n\\r\\n',
    b'\\4\\1\\0\\x50',
    b'CONNECT allowed.test:81 HTTP/1.1\\r\\n\\r\\n',
]))
for command, name in (3, b'allowed.test'), (1, b'other.test'), (1, b'other.test\\0.allowed.test'):
    print(rest(proxy(bytes([5, 1, 0, 5, command, 0, 3, len(name)]) + name + b'\\0\\x50'))[3])";
    let run = python(&lab, script).fenced(STRICT).run().succeeds();
    run.prints_only("431 431 400 400 400 400 400 400 502\n7\n2\n2\n");
    assert!(server.seen().is_empty());
}

#[test]
fn connections_past_the_bound_are_turned_away_until_some_close() {
    let lab = Lab::new();
    lab.http((ALLOWED, 80));
    let script = "import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
held = [proxy() for _ in range(1024)]
print(status(b''))
for stream in held:
    stream.shutdown(socket.SHUT_WR)
    rest(stream)
print(status(b'GET http://allowed.test/ HTTP/1.0\\r\\n\\r\\n'))";
    let run = python(&lab, script).fenced(STRICT).run().succeeds();
    let run = run.prints_only("503\n200\n").says("beyond 1024");
    assert_eq!(run.receipt().denial_for("proxy", "proxy_full").count, 1);
}

#[test]
fn little_is_queued_for_a_client_that_does_not_read() {
    let lab = Lab::new();
    lab.http_with((ALLOWED, 7000), |_| {
        servers::Response::ok(vec![0; 32 << 20])
    });
    let script =
        "held = tunnel('allowed.test:7000', b'GET / HTTP/1.1\\r\\nHost: allowed.test\\r\\n\\r\\n')
held.recv(1); print('stalled'); input()";
    let mut job = python(&lab, script).fenced(STRICT).spawn();
    job.expect("stalled");
    // The bytes that wait to be sent in all of this machine's TCP sockets. The receive queues are left
    // out, since the kernel sizes those by the speed of the first moments.
    let queued = || {
        let table = lab.read("/proc/thread-self/net/tcp");
        let queues = table
            .lines()
            .skip(1)
            .map(|row| row.split_whitespace().nth(4).unwrap());
        queues
            .map(|queues| queues.split_once(':').unwrap())
            .map(|(sending, _)| u64::from_str_radix(sending, 16).unwrap())
            .sum::<u64>()
    };
    let mut recent = [0; 20];
    eventually("the queues have stopped growing", || {
        recent.rotate_left(1);
        recent[19] = queued();
        recent[0] > 0 && recent[0] == recent[19]
    });
    assert!(queued() < 512 << 10, "{} bytes", queued());
}

#[test]
fn what_the_job_wrote_just_before_its_end_still_arrives() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 7000));
    let script = "tunnel('allowed.test:7000').sendall(b'\\0last words')\nos._exit(0)";
    python(&lab, script).fenced(STRICT).run().is_clean();
    eventually("the bytes arrive", || server.seen() == [b"\0last words"]);
}
