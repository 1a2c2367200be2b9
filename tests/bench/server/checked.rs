//! What checking callers and a long list of outside names add to a warm query.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use workspace_dns_tests::*;

use super::{
    cost::{HOST_DNS, cost, warm_questions},
    start::{self, MappingFile},
};
use crate::{heading, median, row};

/// The difference is less than the noise between two rounds, so it takes many pairs.
const PAIRS: usize = 15;

/// Stands in for the manager, and says of the one client that it is a pod of the workspace.
fn start_manager() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().for_each(|stream| converse(BufReader::new(stream.unwrap()))));
    address
}

fn converse(mut stream: BufReader<TcpStream>) {
    let verdict = json!([{"is": "Own", "pod": {"namespace": "bench-1", "name": "dnsperf"}}]).to_string();
    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{verdict}", verdict.len());
    loop {
        let head = Vec::from_iter((&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let Some(length) = length else { return };
        stream.read_exact(&mut vec![0; length]).unwrap();
        stream.get_mut().write_all(response.as_bytes()).unwrap();
    }
}

pub(crate) fn run() {
    host().apply(json!([object("Namespace", "", "bench-1", json!({})), service("bench-1", "web")]));
    let mapping = MappingFile::new("shop: bench-1\ndata: bench-2\n");
    let start =
        |port, flags: &str| start::server(&format!("{} {} {flags}", start::ours(port, HOST_DNS), mapping.flag()), port);
    let allow = Vec::from_iter((1..1000).map(|n| format!("*.vendor-{n}.example")).chain(["www.example.com".into()]));
    let callers = json!({"workspace": "a", "manager": start_manager(), "refusesStrangers": true});
    let plain = start(5407, "");
    let checked = start(5408, &format!("--callers {callers} --settings {}", json!({"outside": {"allow": allow}})));
    // A thread that has read a mapping ends 10 s later, and takes its CPU time out of the sum.
    thread::sleep(std::time::Duration::from_secs(12));

    let questions = warm_questions("shop", "data");
    let ratios = (0..PAIRS).map(|_| cost(&checked, 5408, &questions) / cost(&plain, 5407, &questions));
    heading("Callers and outside names");
    row("Warm query with Checked and a list of 1,000, against one with neither", format!("{:.2}", median(ratios)));
}
