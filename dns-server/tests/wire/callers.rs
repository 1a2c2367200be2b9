//! Who is answered, and who is named in the log.

use std::net::UdpSocket;

use daemon::callers::Verdict;
use hickory_proto::{
    op::ResponseCode::{self, NoError, Refused},
    rr::RecordType::A,
};

use crate::{
    manager::{Manager, own},
    server::*,
    upstream::Upstream,
};

fn send_from(source: &str, server: &Server, name: &str) -> UdpSocket {
    let socket = UdpSocket::bind((source, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send_to(&query(name, A).to_vec().unwrap(), server.dns).unwrap();
    socket
}

fn code_for(source: &str, server: &Server) -> ResponseCode {
    receive(&send_from(source, server, WEB)).response_code
}

#[test]
fn a_stranger_is_refused_over_udp_and_tcp_and_uses_nothing_of_the_workspaces() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let manager = Manager::start();
    manager.says("127.0.0.1", Verdict::Stranger);
    manager.says("127.0.0.2", own("web"));
    let server = Server::start(&upstream, &[&manager.flag(true), r#"--settings={"queryLog": "All"}"#]);
    assert_eq!(code_for("127.0.0.2", &server), NoError);

    let secret = query("secret.shop.svc.cluster.local.", A);
    for reply in [server.udp(&secret), server.tcp(&secret), server.udp(&query(WEB, A))] {
        assert_eq!((reply.response_code, extended_error(&reply), reply.answers.len()), (Refused, Some(18), 0));
    }
    assert_eq!(server.metric(r#"queries_total{outcome="refused",code="REFUSED"}"#), 3);
    assert!(upstream.asked().len() == 1 && !server.get("/lookups").contains("secret"));
    eventually("the pod's line", || server.query_log().len() == 1);
}

#[test]
fn a_query_in_doubt_waits_until_its_address_is_known_and_holds_no_other_up() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let manager = Manager::start();
    let server = Server::start(&upstream, &[&manager.flag(true)]);
    for (address, verdict, expected) in [("127.0.0.3", Verdict::Stranger, Refused), ("127.0.0.4", own("new"), NoError)]
    {
        manager.says(address, Verdict::Undecided);
        let waiting = send_from(address, &server, WEB);
        assert_eq!(code_for("127.0.0.2", &server), NoError);
        manager.says(address, verdict);
        assert_eq!(receive(&waiting).response_code, expected);
    }
}

#[test]
fn without_a_manager_new_callers_are_answered_refused_ones_are_not_and_it_shows() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let manager = Manager::start();
    manager.says("127.0.0.3", Verdict::Stranger);
    let server = Server::start(&upstream, &[&manager.flag(true)]);
    assert_eq!(code_for("127.0.0.3", &server), Refused);

    manager.stop();
    assert_eq!(code_for("127.0.0.2", &server), NoError);
    assert!(server.metric("manager_unreachable") == 1 && server.get("/status").contains("managerError"));
    assert_eq!(code_for("127.0.0.3", &server), Refused);

    // The address has passed to a pod of this workspace.
    manager.says("127.0.0.3", own("new"));
    eventually("the manager's return", || server.metric("manager_unreachable") == 0);
    eventually("the refusal's end", || code_for("127.0.0.3", &server) == NoError);
}

#[test]
fn a_line_waits_for_its_pods_name_and_lines_past_the_rate_are_counted() {
    let upstream = Upstream::answering("192.0.2.1", 30);
    let manager = Manager::start();
    manager.says("127.0.0.2", Verdict::Starting(None));
    manager.says("127.0.0.3", Verdict::Stranger);
    let settings = r#"--settings={"queryLog": "Denied", "outside": {"allow": ["a.example"]}}"#;
    let server = Server::start(&upstream, &[&manager.flag(false), settings]);
    for name in ["a.example.", "B_.example."] {
        receive(&send_from("127.0.0.2", &server, name));
    }
    manager.says("127.0.0.2", own("job"));
    eventually("the line", || server.query_log().len() == 1);
    let mut line = server.query_log().remove(0);
    assert!(line["time"].take().is_string());
    let expected = serde_json::json!({
        "time": null, "workspace": "a", "namespace": "h1", "pod": "job", "client": "127.0.0.2",
        "name": "b_.example.", "type": "A", "result": "DENIED", "unlisted": "b_.example.",
    });
    assert_eq!(line, expected);

    let mut sent = 1;
    while server.metric("unlogged_queries_total") == 0 {
        for socket in Vec::from_iter((0..50).map(|_| send_from("127.0.0.3", &server, "c.example."))) {
            assert_eq!(receive(&socket).response_code, ResponseCode::NXDomain);
        }
        sent += 50;
    }
    eventually("every line", || server.query_log().len() as u64 + server.metric("unlogged_queries_total") == sent);
    assert!(server.query_log()[1..].iter().all(|line| line["pod"].is_null()));
}
