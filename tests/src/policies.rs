//! Who reaches whom under a set of NetworkPolicies, as network-config-analyzer works it out, independently of us.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::{object, sh};

/// The analyzer's connectivity map: a source, a destination, and what may pass.
#[derive(Debug)]
pub struct Reach(Vec<(String, String, String)>);

/// A pod that exists only for the analysis.
pub fn model_pod(namespace: &str, name: &str, labels: Value) -> Value {
    object(
        "Pod",
        namespace,
        name,
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}}),
    )
}

impl Reach {
    /// Analyses Namespaces, Pods and NetworkPolicies. The analyzer needs each Namespace before its Pods.
    pub fn analyse(objects: &[Value]) -> Self {
        let bare = |object: &Value| {
            let metadata =
                ["name", "namespace", "labels"].into_iter().filter_map(|key| Some((key, object["metadata"].get(key)?)));
            let bare = json!({
                "apiVersion": object["apiVersion"],
                "kind": object["kind"],
                "metadata": Value::from_iter(metadata.map(|(key, value)| (key, value.clone()))),
                "spec": object["spec"],
            });
            format!("---\n{bare}\n")
        };
        let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
        std::fs::write(&file, objects.iter().map(bare).collect::<String>()).unwrap();
        let report = sh(&format!("nca --connectivity -r {} -o txt_no_fw_rules", file.path().display())).ok();
        let edges = report.lines().filter_map(|line| {
            let (from, rest) = line.split_once(" => ")?;
            let (to, what) = rest.split_once(" : ")?;
            Some((from.to_owned(), to.to_owned(), what.to_owned()))
        });
        let reach = Self(edges.collect());
        assert!(!reach.0.is_empty(), "{report}");
        reach
    }

    /// Whether `from` reaches `to` on a port. Each end is `namespace/pod` or an IP address.
    pub fn allows(&self, from: &str, to: &str, protocol: &str, port: u16) -> bool {
        self.0.iter().any(|(source, destination, what)| {
            covers(source, from) && covers(destination, to) && carries(what, protocol, port)
        })
    }
}

/// The analyzer writes `namespace/pod[Pod]`, or addresses and their ranges joined by commas.
fn covers(peer: &str, end: &str) -> bool {
    let Ok(address) = end.parse::<IpAddr>() else { return peer.split('[').next() == Some(end) };
    let holds = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((first.parse::<IpAddr>().ok()?..=last.parse().ok()?).contains(&address))
    };
    peer.split(',').any(|range| holds(range.trim()) == Some(true))
}

/// The analyzer writes `All Connections`, or sets like `{protocols:TCP, UDP,dst_ports:53,80-90}`, perhaps after
/// `All but`.
fn carries(what: &str, protocol: &str, port: u16) -> bool {
    let in_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (first.parse::<u16>().unwrap()..=last.parse().unwrap()).contains(&port)
    };
    let listed = what.split('{').skip(1).any(|set| {
        let set = set.split('}').next().unwrap();
        let (protocols, ports) = set.split_once("dst_ports:").unwrap_or((set, "1-65535"));
        let has_protocol =
            !protocols.contains("protocols") || protocols.contains(protocol) != protocols.contains("all but");
        has_protocol && ports.split(',').any(in_range)
    });
    let what = what.to_lowercase();
    what == "all connections" || listed != what.starts_with("all but")
}
