//! The command line works wherever kubectl does.

use std::{
    io::{BufRead, BufReader, Write, copy},
    net::{TcpListener, TcpStream},
    sync::mpsc::{Receiver, channel},
    thread,
};

use workspace_dns_tests::*;

/// The API server's address and port.
fn api_server() -> String {
    host().ok("config view -o jsonpath={.clusters[0].cluster.server}").replace("https://", "")
}

/// An HTTP proxy on loopback that leads only to the API server. Returns its URL, and the request line of each tunnel.
fn proxy() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
    let api_server = api_server();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let _ = sender.send(head[0].clone());
            let server = TcpStream::connect(&api_server).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (url, requests)
}

/// Runs a command that reads the cluster, with the cluster's kubeconfig as `change` leaves it.
fn read_cluster(variables: &str, change: impl FnOnce(&mut Value)) -> Ran {
    let mut config: Value = serde_json::from_str(&host().ok("config view --raw -o json")).unwrap();
    change(&mut config);
    let file = file_with(&config);
    let list = format!("/no/such/file:{}", file.path().display());
    let clean = "env -u HTTPS_PROXY -u https_proxy -u NO_PROXY -u no_proxy";
    sh(&format!("{clean} {variables} KUBECONFIG={list} {} -n default explain nobody web", program_path("dns-manager")))
}

#[test]
fn a_missing_file_in_the_kubeconfig_list_is_passed_over_and_either_kind_of_proxy_is_used() {
    let _crd = Release::prepare("proxied");
    let (url, requests) = proxy();
    read_cluster("", |_| {}).refused("NoWorkspace");
    assert_eq!(requests.try_iter().count(), 0);
    read_cluster(&format!("HTTPS_PROXY={url}"), |_| {}).refused("NoWorkspace");
    assert!(requests.try_iter().last().unwrap().starts_with(&format!("CONNECT {}", api_server())));
    read_cluster("", |config| config["clusters"][0]["cluster"]["proxy-url"] = json!(url)).refused("NoWorkspace");
    assert!(requests.try_iter().count() > 0);
}

#[test]
fn an_expired_oidc_token_is_taken_to_its_issuer_for_a_new_one() {
    let issuer = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = json!({
        // Its claims are {"exp":1}.
        "id-token": "e30.eyJleHAiOjF9.c2ln",
        "refresh-token": "refresh",
        "client-id": "client",
        "client-secret": "secret",
        "idp-issuer-url": format!("https://{}", issuer.local_addr().unwrap()),
    });
    let visited = thread::spawn(move || issuer.accept().is_ok());
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    let ran = read_cluster("", |config| config["users"][0]["user"] = user);
    assert!(ran.code == 2 && visited.is_finished(), "{ran:?}");
}

#[test]
fn kubectl_runs_it_as_a_plugin_and_completes_its_words() {
    let _crd = Release::prepare("plugin");
    let folder = tempfile::tempdir().unwrap();
    for name in ["kubectl-wsdns", "kubectl_complete-wsdns"] {
        std::os::unix::fs::symlink(program_path("dns-manager"), folder.path().join(name)).unwrap();
    }
    let kubectl = |line: &str| run(["bash", "-eu"], &format!("PATH={}:$PATH kubectl {line}", folder.path().display()));
    let help = kubectl("wsdns restart --help").ok();
    assert!(help.contains("Usage: kubectl wsdns restart") && !help.contains("dns-manager"), "{help}");
    kubectl("wsdns -n default explain nobody web").refused("NoWorkspace");
    assert_eq!(kubectl("__complete wsdns restart --dr").ok().lines().next(), Some("--dry-run"));
}
