//! Looking into a workspace's pods with kubectl alone, and who may.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use workspace_dns_tests::*;

use super::{installation::Installation, tenant::Tenant};

/// Starts kubectl in the workspace, and returns it with the first line that it prints.
fn first_line(tenant: &Tenant, line: &str) -> (Running, String) {
    let mut command = Command::new("kubectl");
    command.args(["--kubeconfig", &tenant.kubeconfig]).args(line.split_whitespace()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut first = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    (Running(child), first.trim().to_owned())
}

#[test]
fn logs_exec_attach_cp_and_port_forward_work() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let own = tenant.create_namespace("debug", json!({}));
    let workspace = tenant.workspace.within(&own);
    let mut talker =
        pod(&own, "talker", "echo one; echo two; echo hi >/tmp/index.html; httpd -p 8080 -h /tmp; exec cat");
    talker["spec"]["containers"][0]["stdin"] = json!(true);
    let mut crasher = pod(&own, "crasher", "cd /state; [ -e ran ] && exec sleep 9999; echo first run; touch ran");
    crasher["spec"]["restartPolicy"] = json!("Always");
    crasher["spec"]["volumes"] = json!([{"name": "state", "emptyDir": {}}]);
    crasher["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "state", "mountPath": "/state"}]);
    tenant.workspace.apply(json!([talker, crasher]));
    tenant.await_running(&own, "talker");

    becomes("one\ntwo\n", || workspace.run("logs talker").out);
    assert_eq!(workspace.ok("logs talker --tail=1"), "two");
    assert_eq!(first_line(tenant, &format!("-n {own} logs -f talker")).1, "one");
    until(|| tenant.pod(&own, "crasher"), |pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1);
    becomes("first run\n", || workspace.run("logs crasher --previous").out);
    workspace.run("logs talker --previous").refused("in pod \"talker\" not found");

    // kubectl speaks WebSocket by default, and older ones SPDY.
    for websockets in ["true", "false"] {
        let kubectl = format!(
            "env KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} kubectl --kubeconfig {} -n {own}",
            tenant.kubeconfig
        );
        let script = ["sh", "-c", "read word; echo \"$word & $(hostname)\"; echo oops >&2; exit 3"];
        let ran = run(format!("{kubectl} exec -i talker --").split_whitespace().chain(script), "hello\n");
        assert!(ran.code == 3 && ran.out == "hello & talker\n" && ran.err.contains("oops"), "{ran:?}");
    }
    let attach = format!("timeout 3 kubectl --kubeconfig {} -n {own} attach -qi talker", tenant.kubeconfig);
    let typed = || (run(attach.split_whitespace(), "typed\n"), workspace.ok("logs talker"));
    until(typed, |(_, log)| log.contains("typed"));

    let folder = tempfile::tempdir().unwrap();
    let sent = folder.path().join("sent");
    let received = folder.path().join("received");
    let bytes = Vec::from_iter((0..8_000_000_u32).map(|n| (n % 251) as u8));
    std::fs::write(&sent, &bytes).unwrap();
    workspace.ok(&format!("cp {} talker:/tmp/file", sent.display()));
    workspace.ok(&format!("cp talker:/tmp/file {}", received.display()));
    assert!(std::fs::read(received).unwrap() == bytes);

    let (_forward, line) = first_line(tenant, &format!("-n {own} port-forward --address 127.0.0.1 talker :8080"));
    assert_eq!(sh(&format!("busybox wget -qO- {}", line.split_whitespace().nth(2).unwrap())).ok(), "hi");
}

#[test]
fn only_a_caller_whom_the_workspace_authorises_gets_anything_and_only_of_its_own_pods() {
    let (installation, _use) = Installation::shared();
    let [(tenant, own), (other, theirs)] = [&installation.a, &installation.b].map(|tenant| {
        let namespace = tenant.create_namespace("caller", json!({}));
        tenant.workspace.apply(pod(&namespace, "p", "echo private; sleep 9999"));
        tenant.await_running(&namespace, "p");
        (tenant, namespace)
    });
    let token = |tenant: &Tenant, namespace| tenant.workspace.within(namespace).ok("create token default");
    let our_token = token(tenant, &own);
    let their_token = token(other, &theirs);
    let address = tenant.workspace.ok("get node spec-syncer -o jsonpath={.status.addresses[0].address}");
    assert_eq!(address, address_of(&installation.release.home, &format!("kubelet-{}", tenant.host_namespace)));
    let call = |token: &str, path: &str| {
        let server = format!("--kubeconfig=/dev/null --insecure-skip-tls-verify --server=https://{address}:10250");
        host().with(&server).run(&format!("--token={token} get --raw {path}"))
    };
    let logs = format!("/containerLogs/{own}/p/main");
    call("wrong", &logs).refused("logged in");
    call(&their_token, &logs).refused("logged in");
    call(&our_token, &logs).refused("may not get nodes/proxy");

    tenant.workspace.ok(&format!("create clusterrole {own} --verb=get --resource=nodes/proxy"));
    tenant.workspace.ok(&format!("create clusterrolebinding {own} --clusterrole={own} --serviceaccount={own}:default"));
    becomes("private\n", || call(&our_token, &logs).out);
    call(&our_token, &format!("/exec/{own}/p/main?command=true&output=1")).refused("may not create nodes/proxy");
    let copy = name_of(&other.copy("pods", &theirs, "p"));
    for pod in [format!("{theirs}/p/main"), format!("{}/{copy}/main", other.host_namespace), format!("{own}/p/mesh")] {
        call(&our_token, &format!("/containerLogs/{pod}")).refused("BadRequest");
    }
}

#[test]
fn the_hosts_events_arrive_in_the_workspaces_names_and_an_ingress_gets_one() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let own = tenant.create_namespace("events", json!({}));
    let [mut unpulled, mut huge, mut sick, mut unmounted] =
        ["unpulled", "huge", "sick", "unmounted"].map(|name| pod(&own, name, ""));
    unpulled["spec"]["containers"][0] =
        json!({"name": "main", "image": "localhost/none:1", "imagePullPolicy": "Never"});
    huge["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "999"}});
    sick["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 9}, "periodSeconds": 1});
    unmounted["spec"]["volumes"] = json!([{"name": "v", "secret": {"secretName": "login"}}]);
    unmounted["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    tenant.workspace.apply(json!([unpulled, huge, sick, unmounted]));
    let workspace = tenant.workspace.within(&own);
    workspace.ok("create ingress web --rule=shop.example/=web:80");
    workspace.ok("annotate ingress web changed=yes");

    for (name, words) in [
        ("unpulled", "ErrImageNeverPull"),
        ("huge", "Insufficient cpu"),
        ("sick", "Readiness probe failed"),
        ("unmounted", "secret \"login\" not found"),
    ] {
        until(|| workspace.ok(&format!("events --for pod/{name}")), |events| events.contains(words));
    }
    let count = || workspace.ok("get events --field-selector=reason=Unhealthy -o jsonpath={.items[*].count}");
    until(count, |count| count.parse().is_ok_and(|count: u32| count > 1));
    tenant.await_event(&own, "NotSynced", "the kind Ingress is not synced");
    assert_eq!(workspace.items("events --field-selector=involvedObject.kind=Ingress").len(), 1);
    workspace.run("logs unpulled").refused("in pod \"unpulled\" is waiting");
    workspace.ok("delete pods --all --wait=false");
}
