//! Clients that give up or read slowly, servers that close, and requests that pose as others.

use super::*;

#[test]
fn a_request_that_the_job_gives_up_on_ends_at_the_server() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let script = "curl -s -H \"Authorization: Bearer $KEY\" $URL/never & read go; kill $!; api -f $URL/hung-up";
    let mut job = routed(&lab, script).spawn();
    eventually("the request has arrived", || !server.seen().is_empty());
    job.send("\n");
    job.wait().succeeds();
}

#[test]
fn separate_clients_never_meet_a_connection_that_the_server_is_closing() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let script = "for n in 1 2 3; do api -f $URL/once; api -f -d x $URL/once; done";
    let run = routed(&lab, script).run().is_clean();
    run.prints_only(&"got 0\ngot 1\n".repeat(3));
    let posts = server
        .seen()
        .into_iter()
        .filter(|it| it.starts_with("POST"));
    assert_eq!(posts.count(), 3);
}

#[test]
fn a_client_whose_own_connection_is_closed_can_try_again_as_without_a_route() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let run = routed(&lab, "api -f -d x $URL/once $URL/once").run();
    run.is_clean().prints_only("got 1\ngot 1\n");
}

#[test]
fn compressed_replies_that_are_not_read_take_little_memory() {
    const STREAMS: u64 = 30;
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let program = format!(
        "import os, urllib.request as web
request = web.Request(os.environ['URL'] + '/bomb', headers={{'Authorization': 'Bearer ' + os.environ['KEY']}})
web.urlopen(request).close(); print('one', flush=True); input()
replies = [web.urlopen(request) for _ in range({STREAMS})]
for reply in replies: reply.read(1 << 16)
print('all', flush=True); input()"
    );
    lab.write("job.py", program);
    let mut job = routed(&lab, "python3 job.py").spawn();
    let supervisor = job.pid();
    let kibibytes = || peak_kibibytes(&lab, supervisor);
    job.expect("one");
    let before = kibibytes();
    job.send("\n");
    job.expect("all");
    let each = kibibytes().saturating_sub(before) / STREAMS;
    assert!(each < 1024, "{each} KiB for each stream");
    job.send("\n");
    job.wait().succeeds();
}

#[test]
fn a_method_in_the_query_must_be_listed_too() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let secret = SECRET.replace(" }", r#", requests: ["POST /v1/*"] }"#);
    let script = r#"for query in _method=DELETE 'a=1;%5FMETHOD=delete' '$httpMethod=PUT'; do not api -f -d x "$URL/a?$query"; done
        api -f -d x "$URL/a?_method=post""#;
    let run = with_key(&lab, script)
        .fenced_with(["--secret", &secret])
        .run();
    assert_eq!(reasons(&run.succeeds()), ["request_not_listed"]);
    assert_eq!(server.seen(), ["POST /v1/a?_method=post"]);
}
