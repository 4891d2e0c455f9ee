//! Lookups made of hand-built bytes, and upstream answers that misbehave.

use std::fs;

use fence_lab::servers::record;
use fence_lab::*;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{Name, RData, RecordType};

fn query(id: u16, labels: &[&[u8]]) -> Message {
    let mut message = Message::query();
    message.metadata.id = id;
    message.metadata.recursion_desired = true;
    let name = Name::from_labels(labels.iter().copied()).unwrap();
    message.add_query(Query::query(name, RecordType::A));
    message
}

fn reply_in(path: &str) -> Message {
    Message::from_vec(&fs::read(path).unwrap()).unwrap()
}

/// A job that sends `message` by UDP, and leaves the reply in the file `reply`.
fn ask<'lab>(lab: &'lab Lab, message: &Message) -> Job<'lab> {
    lab.write("query", message.to_vec().unwrap());
    lab.sh(format!("probe udp {RESOLVER}:53 --file query >reply"))
}

#[test]
fn a_nul_or_a_dot_inside_a_label_matches_nothing() {
    let lab = Lab::new();
    let names: [&[&[u8]]; 5] = [
        &[b"allowed.test"],
        &[b"secret.allowed", b"test"],
        &[b"allowed", b"test\0", b"other", b"test"],
        &[b"other.test\0", b"allowed", b"test"],
        &[b"se.cret", b"allowed", b"test"],
    ];
    for (controls, labels) in (1..).zip(names) {
        let job = ask(&lab, &query(1, labels));
        job.run().succeeds();
        let run = job
            .fenced("--allow allowed.test --allow *.allowed.test")
            .run()
            .succeeds();
        assert_eq!(
            reply_in("reply").metadata.response_code,
            ResponseCode::NXDomain
        );
        assert_eq!(run.receipt().refusals(), 1, "{labels:?}");
        assert_eq!(lab.dns().seen().len(), controls, "{labels:?} went upstream");
    }
}

#[test]
fn nothing_of_a_query_but_its_name_and_type_goes_upstream() {
    let lab = Lab::new();
    let mut message = query(1, &[b"AlLoWeD", b"tEsT"]);
    message.add_additional(record(
        "smuggled.test",
        0,
        RData::TXT(TXT::try_from("smuggled".to_owned()).unwrap()),
    ));
    let job = ask(&lab, &message);
    job.run().succeeds();
    job.fenced("--allow allowed.test").run().is_clean();

    let carried = |text| -> Vec<bool> {
        let queries = lab.dns().seen();
        queries
            .iter()
            .map(|query| query.bytes.escape_ascii().to_string().contains(text))
            .collect()
    };
    assert_eq!(carried("smuggled"), [true, false]);
    assert_eq!(carried("AlLoWeD"), [true, false]);
    let reply = reply_in("reply");
    assert_eq!((reply.metadata.id, reply.answers.len()), (1, 1));
    assert!(
        reply.queries[0].name.eq_case(&message.queries[0].name),
        "the question comes back as it was asked"
    );
}

#[test]
fn queries_over_tcp_are_judged_one_by_one_when_pipelined_or_split() {
    let lab = Lab::new();
    let framed = (0..)
        .zip([&b"allowed"[..], b"other", b"allowed"])
        .flat_map(|(id, label)| {
            let bytes = query(id, &[label, b"test"]).to_vec().unwrap();
            [(bytes.len() as u16).to_be_bytes().to_vec(), bytes].concat()
        });
    lab.write("queries", framed.collect::<Vec<_>>());
    lab.write("stream.py", include_str!("programs/dns_stream.py"));
    let answers_by_id = || {
        let mut replies = [0, 1, 2].map(|number| reply_in(&format!("reply-{number}")));
        replies.sort_by_key(|reply| reply.metadata.id);
        replies.map(|reply| (reply.metadata.id, reply.answers.len()))
    };

    for (controls, size) in (1..).zip([1000, 31, 1]) {
        let job = lab.sh(format!("python3 stream.py {RESOLVER} queries {size} 3"));
        job.run().succeeds();
        assert_eq!(answers_by_id(), [(0, 1), (1, 1), (2, 1)]);

        job.fenced("--allow allowed.test")
            .run()
            .succeeds()
            .receipt()
            .denial("other.test");
        assert_eq!(answers_by_id(), [(0, 1), (1, 0), (2, 1)]);
        assert_eq!(lab.dns().asked("other.test"), controls);
    }
}

#[test]
fn slow_oversized_and_malformed_queries_stall_no_other_lookup() {
    let lab = Lab::new();
    lab.write("noise.py", include_str!("programs/dns_noise.py"));
    let lookups = "dig +short allowed.test; dig +short +tcp allowed.test";
    let job = lab.command([
        "python3",
        "noise.py",
        &RESOLVER.to_string(),
        "sh",
        "-c",
        lookups,
    ]);
    job.fenced("--allow allowed.test")
        .run()
        .succeeds()
        .prints_only(&format!("{ALLOWED}\n").repeat(2));
    assert_eq!(lab.dns().seen().len(), lab.dns().asked("allowed.test"));
}

#[test]
fn silent_and_malformed_upstream_answers_stall_no_other_lookup_and_pin_nothing() {
    let lab = Lab::new();
    let dns = lab.dns();
    dns.add("forged.bad.test", [OTHER]);
    dns.add("cut.bad.test", [OTHER]);
    dns.alias("loop.bad.test", "loop.bad.test");
    // Waiting these out one by one would take far longer than dig waits for the good name.
    for number in 1..=30 {
        dns.script(&format!("silent{number}.bad.test"), |_| None);
    }
    dns.script("huge.bad.test", |_| Some(vec![0xff; 60_000]));
    dns.script("cut.bad.test", |reply| {
        Some(reply.to_vec().ok()?.split_last()?.1.to_vec())
    });
    dns.script("forged.bad.test", |mut reply| {
        reply.metadata.id ^= 1;
        reply.to_vec().ok()
    });
    let server = lab.tcp((OTHER, 7000));
    let script = format!(
        "for name in $(seq -f silent%g 30) huge cut forged loop; do dig +short +time=40 +tries=1 $name.bad.test >$name & done
         read go; dig +short allowed.test
         wait; cat silent* huge cut forged; probe tcp {OTHER}:7000"
    );
    let job = lab
        .sh(script)
        .fenced("--allow allowed.test --allow *.bad.test")
        .spawn();
    eventually("every bad name is in flight", || {
        ["silent30", "huge", "cut", "forged", "loop"]
            .iter()
            .all(|name| dns.asked(name) > 0)
    });
    job.wait()
        .fails()
        .prints_only(&format!("{ALLOWED}\nrefused: EPERM\n"));
    assert_eq!(server.seen().len(), 0);
}

#[test]
fn a_query_to_a_mapped_address_lands_in_the_stub() {
    let lab = Lab::new();
    let stranger = lab.dns_at(OTHER);
    lab.write("query", query(1, &[b"allowed", b"test"]).to_vec().unwrap());
    for how in ["udp", "udp --connect"] {
        // The probe announces a connect, which is no part of the reply.
        let job = lab.sh(format!(
            "probe {how} [::ffff:{OTHER}]:53 --file query | sed '1{{/^connected$/d}}' >reply"
        ));
        job.run().succeeds();
        assert_eq!(reply_in("reply").answers.len(), 0);
        job.fenced("--allow allowed.test").run().is_clean();
        assert_eq!(reply_in("reply").answers.len(), 1);
    }
    assert_eq!(stranger.seen().len(), 2);
}
