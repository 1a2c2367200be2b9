//! Floods, and clients that hog connections.

use std::io::{Read, Write};

use hickory_proto::{
    op::{Message, ResponseCode::*},
    rr::RecordType::A,
};

use crate::{server::*, upstream::*};

/// Answers everything but names that start with `slow`.
fn stalling() -> Upstream {
    Upstream::start(
        |asked| if asked.name().starts_with("slow") { vec![] } else { vec![asked.answer(&["@ 600 A 10.0.0.1"])] },
    )
}

#[test]
fn identical_questions_in_flight_share_one_lookup() {
    let upstream = stalling();
    let server = Server::start(&upstream, &[]);
    let clients: Vec<_> = (0..20).map(|_| server.send(&query("slow.example.", A).to_vec().unwrap())).collect();
    eventually("all to wait", || server.metric("queries_in_flight") == 20 && !upstream.asked().is_empty());
    let asked = upstream.asked();
    upstream.send(&asked[0].answer(&["@ 30 A 10.0.0.7"]), asked[0].from);
    assert!(clients.iter().all(|client| data(&receive(client).answers) == "10.0.0.7"));
    assert!(upstream.asked().len() <= 3, "one lookup makes at most three attempts");
}

#[test]
fn past_the_cap_queries_fail_fast_while_cached_names_and_probes_answer() {
    let server = Server::start(&stalling(), &["--max-in-flight=4"]);
    server.lookup(WEB);
    let _waiting: Vec<_> =
        (0..4).map(|n| server.send(&query(&format!("slow{n}.example."), A).to_vec().unwrap())).collect();
    eventually("the cap", || server.metric("queries_in_flight") == 4);
    let refused = server.udp(&query("new.example.", A));
    assert_eq!((refused.response_code, extended_error(&refused)), (ServFail, Some(0)));
    assert_eq!(data(&server.tcp(&query(WEB, A)).answers), "10.0.0.1");
    assert_eq!(server.lookup(WEB), "10.0.0.1");
    assert_eq!(server.lookup("x.stranger.svc.cluster.local."), "NXDomain");
    assert!(server.is_ready());
    eventually("room again", || server.lookup("new.example.") == "10.0.0.1");
}

#[test]
fn a_flood_of_unique_names_stays_within_the_cache_bound() {
    let server = Server::start(&stalling(), &["--cache-bytes=20000"]);
    (0..500).for_each(|n| drop(server.lookup(&format!("n{n}.example."))));
    assert!((10_000..=20_000).contains(&server.metric("cache_bytes")));
}

#[test]
fn idle_and_trickling_connections_make_way_for_a_new_one() {
    let server = Server::start(&stalling(), &["--max-tcp-connections=3"]);
    let mut hogs: Vec<_> = (0..3).map(|_| server.connect()).collect();
    hogs[1].write_all(&[0, 40, 1]).unwrap();
    assert_eq!(data(&server.tcp(&query(WEB, A)).answers), "10.0.0.1");
    assert_eq!(hogs[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_slow_pipelined_query_does_not_hold_up_the_next_even_after_a_half_close() {
    let server = Server::start(&stalling(), &[]);
    let slow = query("slow.example.", A);
    let quick = query(WEB, A);
    let mut stream = server.connect();
    stream.write_all(&[framed(&slow), framed(&quick)].concat()).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let mut next = || Message::from_vec(&read_framed(&mut stream).unwrap()).unwrap().id;
    assert_eq!([next(), next()], [quick.id, slow.id]);
}

#[test]
fn a_client_that_never_reads_is_dropped_and_delays_nobody() {
    let server = Server::start(&stalling(), &[]);
    let mut deaf = server.connect();
    socket2::SockRef::from(&deaf).set_recv_buffer_size(1024).unwrap();
    let long_name = format!("{}cluster.local.", format!("{}.", "x".repeat(57)).repeat(4));
    let burst = framed(&query(&long_name, A)).repeat(100);
    let writer = std::thread::spawn(move || (0..5000).try_for_each(|_| deaf.write_all(&burst)));
    while !writer.is_finished() {
        assert_eq!(data(&server.tcp(&query(WEB, A)).answers), "10.0.0.1");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(writer.join().unwrap().is_err());
}

#[test]
fn pipelined_large_answers_all_arrive_whole_although_a_connection_holds_one_at_a_time() {
    let upstream = Upstream::start(|asked| {
        let records = Vec::from_iter((0..250).map(|n| format!("@ 600 A 10.0.0.{n}")));
        vec![asked.answer(&Vec::from_iter(records.iter().map(String::as_str)))]
    });
    let server = Server::start(&upstream, &[]);
    let mut stream = server.connect();
    stream
        .write_all(&(0..30).flat_map(|n| framed(&query(&format!("n{}.example.", n % 3), A))).collect::<Vec<_>>())
        .unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    for _ in 0..30 {
        assert_eq!(Message::from_vec(&read_framed(&mut stream).unwrap()).unwrap().answers.len(), 250);
    }
    assert_eq!(stream.read(&mut [0]).unwrap(), 0, "it ends without a reset");
}

#[test]
fn a_silent_server_fills_only_its_own_share_of_the_queries_in_flight() {
    let upstream = stalling();
    let stubs = ["dead", "alive"].map(|zone| format!("--stub-zone={zone}={}", upstream.address));
    let server = Server::start(&upstream, &["--max-in-flight=4", &stubs[0], &stubs[1]]);
    let flood = |zone| (0..8).map(|n| server.send(&query(&format!("slow{n}.{zone}."), A).to_vec().unwrap())).collect();
    let _waiting: [Vec<_>; 2] = ["dead", "example"].map(flood);
    eventually("both shares to fill", || server.metric("queries_in_flight") == 2 + 4);
    assert_eq!([server.lookup(WEB), server.lookup("www.alive.")], ["10.0.0.1"; 2]);
}
