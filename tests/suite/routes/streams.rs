//! What streams through a route.

use super::*;

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let script = "api -N $URL/events | { read first; echo $first; api $URL/arrived; cat; }";
    routed(&lab, script)
        .run()
        .is_clean()
        .prints_only("data: first\n\ndata: second\n\n");
}

#[test]
fn an_echoed_key_is_replaced_in_headers_across_chunks_and_under_gzip() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let script = r#"for how in echo split gzip; do test "$(api --compressed $URL/$how)" = "Bearer $KEY"; done
        api -i $URL/echo | grep -c $KEY"#;
    routed(&lab, script).run().is_clean().prints_only("2\n");
}

#[test]
fn separate_clients_share_one_connection_to_the_server() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let script = "api $URL/a; api $URL/b $URL/c; api $URL/echo; api $URL/d";
    let run = routed(&lab, script).run().is_clean();
    assert_eq!(run.receipt().connections_to("allowed.test"), 4);
    let mut ports = Vec::from_iter(server.requests().iter().map(|it| it["port"].as_u64()));
    assert_eq!(ports.len(), 5);
    ports.dedup();
    assert_eq!(ports.len(), 1);
}

#[test]
fn a_gibibyte_passes_each_way_in_flat_memory() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let script = "api $URL/a; read go; api $URL/zeros?1024 | wc -c; head -c 1G /dev/zero | api -T - $URL/a; read end";
    let mut run = routed(&lab, script).spawn();
    let supervisor = run.pid();
    let peak = || peak_kibibytes(&lab, supervisor);
    run.expect("got 0\n");
    let before = peak();
    run.send("\n");
    run.expect("1073741824\n");
    run.expect("got 1073741824\n");
    assert!(
        peak() - before < 16 << 10,
        "from {before} to {} KiB",
        peak()
    );
    run.send("\n");
    run.wait().is_clean();
}

/// This needs the SDKs' WebSocket library.
mod tools {
    use super::*;

    #[test]
    fn a_websocket_carries_messages_both_ways_without_the_key() {
        let lab = Lab::new();
        let source = include_str!("../programs/route_websocket.py");
        let _server = serve(&lab, source, &[]);
        let job = lab
            .command(["python3", "-c", source])
            .env("PYTHONPATH", "/opt/tools/sdks");
        let run = job.env("KEY", KEY).fenced_with(["--secret", SECRET]).run();
        // Only the key as it stands is searched for, so this shows that the server had the real one.
        run.is_clean().prints(&KEY.to_uppercase());
    }
}
