//! A tenant's lookups, step by step and on a given clock.

use dns_mapping::{Settings, Unmapped, parse_stub_zone};
use hickory_proto::{
    op::{self, OpCode},
    rr::{
        Name,
        RecordType::{self, A, AAAA, CNAME, PTR},
    },
};

use super::*;
use crate::rig::{self, Sent, record};

const WEB: &str = "web.shop.svc.own.";

struct Trial {
    tenant: Tenant<()>,
    sent: Sent,
    now: Instant,
    /// Of the upstream's replies.
    code: ResponseCode,
}

fn config(stubs: &[&str], entries: &[(&str, &str)]) -> Arc<Config> {
    let stubs = stubs.iter().map(|stub| parse_stub_zone(stub).unwrap());
    rig::config(Settings::new("own".parse().unwrap(), Unmapped::Hide, stubs), entries)
}

impl Trial {
    fn new() -> Self {
        Self {
            tenant: rig::tenant(config(&["corp=::1"], &[("shop", "h1")])),
            sent: Sent::default(),
            now: Instant::now(),
            code: ResponseCode::NoError,
        }
    }

    fn map(&mut self, entries: &[(&str, &str)]) {
        self.tenant.configure(config(&["corp=::1"], entries));
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self.tenant.tick(self.now, &mut self.sent);
        self
    }

    fn ask(&mut self, name: &str, kind: RecordType) -> &mut Self {
        let packet =
            Message::query().add_query(op::Query::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap();
        self.tenant.query((), Query::parse_plain(&packet).unwrap(), self.now, &mut self.sent);
        self
    }

    /// Answers the request under way that is `NAME TYPE`, or leaves it without a reply. `@` is that name.
    #[track_caller]
    fn upstream(&mut self, asked: &str, answers: Option<&[&str]>) -> &mut Self {
        let position = self.asked().iter().position(|other| other == asked);
        let (key, need) = self.sent.asks.remove(position.unwrap_or_else(|| panic!("{:?}", self.asked()))).unwrap();
        let reply = answers.and_then(|answers| {
            let mut reply = Message::error_msg(0, OpCode::Query, self.code);
            let name = asked.split(' ').next().unwrap();
            reply.answers = answers.iter().map(|line| record(&line.replace('@', name))).collect();
            rig::received(&need.request, &reply)
        });
        self.tenant.exchanged(key, reply, self.now, &mut self.sent);
        self
    }

    fn asked(&self) -> Vec<String> {
        let queries = self.sent.asks.iter().map(|(_, need)| Message::from_vec(&need.request.with_id([0; 2])).unwrap());
        queries.map(|query| format!("{} {}", query.queries[0].name, query.queries[0].query_type)).collect()
    }

    /// The replies since the last call, each as its outcome and its answers or code.
    fn replies(&mut self) -> Vec<String> {
        let describe = |(wire, outcome): (Vec<u8>, Outcome)| {
            let reply = Message::from_vec(&wire).unwrap();
            let answers = Vec::from_iter(reply.answers.iter().map(|record| format!("{} {}", record.ttl, record.data)));
            let said = if answers.is_empty() { format!("{:?}", reply.response_code) } else { answers.join(", ") };
            format!("{}: {said}", outcome.label())
        };
        self.sent.replies.drain(..).map(describe).collect()
    }

    fn with_web_cached() -> Self {
        let mut trial = Self::new();
        trial.ask(WEB, A).upstream("web.h1.svc.host. A", Some(&["@ 60 A 10.0.0.1"]));
        assert_eq!(trial.replies(), ["forwarded: 60 10.0.0.1"]);
        trial
    }
}

#[test]
fn ttls_count_down_then_the_answer_is_stale_then_gone() {
    let mut trial = Trial::with_web_cached();
    assert_eq!(trial.wait(59).ask(WEB, A).replies(), ["cached: 1 10.0.0.1"]);
    for (seconds, expected) in [(1, "stale: 30 10.0.0.1"), (3590, "stale: 30 10.0.0.1"), (10, "failed: ServFail")] {
        assert_eq!(trial.wait(seconds).ask(WEB, A).upstream("web.h1.svc.host. A", None).replies(), [expected]);
    }
}

#[test]
fn a_client_with_a_stale_answer_to_fall_back_on_does_not_wait_for_the_deadline() {
    let mut trial = Trial::with_web_cached();
    assert!(trial.wait(60).ask(WEB, A).wait(1).replies().is_empty());
    assert_eq!(trial.wait(1).replies(), ["stale: 30 10.0.0.1"]);
    trial.upstream("web.h1.svc.host. A", Some(&["@ 60 A 10.0.0.2"]));
    assert_eq!(trial.ask(WEB, A).replies(), ["cached: 58 10.0.0.2"]);
    assert_eq!(trial.tenant.metrics.in_flight.get(), 0);
}

#[test]
fn an_answer_that_cannot_be_kept_removes_the_one_before() {
    let mut trial = Trial::with_web_cached();
    trial.wait(60).ask(WEB, A).upstream("web.h1.svc.host. A", Some(&["@ 0 A 10.0.0.2"])).replies();
    assert_eq!(trial.ask(WEB, A).upstream("web.h1.svc.host. A", None).replies(), ["failed: ServFail"]);
}

#[test]
fn a_new_mapping_keeps_the_answers_that_it_does_not_touch_and_their_age() {
    let mut trial = Trial::with_web_cached();
    trial.wait(10).map(&[("shop", "h1"), ("api.shop", "api.h2"), ("data", "h1")]);
    assert_eq!(trial.ask(WEB, A).replies(), ["cached: 50 10.0.0.1"]);
    trial.map(&[("shop", "h2")]);
    assert_eq!(trial.ask(WEB, A).upstream("web.h2.svc.host. A", None).replies(), ["failed: ServFail"]);
}

#[test]
fn a_new_mapping_rewrites_and_hides_the_names_inside_cached_answers() {
    const ADDRESS: &str = "1.0.0.10.in-addr.arpa.";
    let mut trial = Trial::new();
    trial.ask(ADDRESS, PTR).upstream(&format!("{ADDRESS} PTR"), Some(&["@ 60 PTR web.h1.svc.host."])).replies();
    trial.map(&[("renamed", "h1")]);
    assert_eq!(trial.ask(ADDRESS, PTR).replies(), ["cached: 60 web.renamed.svc.own."]);
    trial.map(&[]);
    assert_eq!(trial.ask(ADDRESS, PTR).replies(), ["cached: NXDomain"]);
}

#[test]
fn new_stub_servers_drop_only_their_own_zones_answers() {
    let mut trial = Trial::with_web_cached();
    trial.ask("db.corp.", A).upstream("db.corp. A", Some(&["@ 60 A 10.6.6.6"])).replies();
    trial.tenant.configure(config(&["corp=::2"], &[("shop", "h1")]));
    assert_eq!(trial.ask(WEB, A).ask("db.corp.", A).replies(), ["cached: 60 10.0.0.1"]);
}

#[test]
fn reverse_lookups_have_a_share_apart_from_outside_names() {
    let mut trial = Trial::new();
    (0..8).for_each(|n| _ = trial.ask(&format!("n{n}.example."), A));
    assert_eq!(trial.ask("1.0.0.10.in-addr.arpa.", PTR).ask("last.example.", A).replies(), ["overloaded: ServFail"]);
}

#[test]
fn a_lookup_under_way_follows_a_new_mapping_and_new_stub_servers() {
    let mut trial = Trial::new();
    trial.ask(WEB, A).ask("db.corp.", A);
    trial.tenant.configure(config(&["corp=::2"], &[("shop", "h2")]));
    for (old, new) in [("web.h1.svc.host. A", "web.h2.svc.host. A"), ("db.corp. A", "db.corp. A")] {
        trial.upstream(old, Some(&["@ 60 A 10.6.6.6"])).upstream(new, Some(&["@ 60 A 10.0.0.2"]));
        assert_eq!(trial.replies(), ["forwarded: 60 10.0.0.2"]);
    }
}

#[test]
fn a_and_aaaa_of_a_service_cost_two_exchanges_in_either_order_of_replies() {
    let replies: [(_, &[&str]); 2] = [("web.h1.svc.host. A", &["@ 5 A 10.0.0.1"]), ("web.h1.svc.host. AAAA", &[])];
    let mut trial = Trial::new();
    // The second time, the name is known to exist, so both are asked at once.
    for order in [[0, 1], [1, 0]] {
        trial.wait(5).ask(WEB, A).ask(WEB, AAAA);
        order.into_iter().for_each(|n| _ = trial.upstream(replies[n].0, Some(replies[n].1)));
        assert_eq!(trial.replies(), ["forwarded: 5 10.0.0.1", "forwarded: NoError"]);
        assert!(trial.asked().is_empty());
    }
}

#[test]
fn a_and_aaaa_of_a_missing_cluster_name_cost_one_exchange_but_only_together() {
    let mut trial = Trial::new();
    trial.code = ResponseCode::NXDomain;
    trial.ask(WEB, A).ask(WEB, AAAA).upstream("web.h1.svc.host. A", Some(&[]));
    assert_eq!((trial.replies(), trial.asked()), (vec!["forwarded: NXDomain".to_owned(); 2], vec![]));
    trial.wait(5).ask(WEB, A).upstream("web.h1.svc.host. A", Some(&[])).wait(1).ask(WEB, AAAA);
    assert_eq!(trial.asked(), ["web.h1.svc.host. AAAA"]);
}

#[test]
fn the_other_familys_alias_or_silence_proves_nothing() {
    for answers in [Some(["@ 60 CNAME cdn.example.", "cdn.example. 60 A 192.0.2.1"]), None] {
        let mut trial = Trial::new();
        trial.ask(WEB, AAAA).ask(WEB, A).upstream("web.h1.svc.host. AAAA", Some(&[]));
        match answers {
            Some(answers) => trial.upstream("web.h1.svc.host. A", Some(&answers)),
            None => trial.wait(0),
        };
        assert_eq!(trial.asked().last(), Some(&format!("web.h1.svc.host. {CNAME}")));
    }
}

#[test]
fn cluster_names_that_are_aliases_into_a_dead_zone_wait_in_that_zones_share() {
    let mut trial = Trial::new();
    for n in 0..9 {
        trial.ask(&format!("n{n}.shop.svc.own."), A);
        trial.upstream(&format!("n{n}.h1.svc.host. A"), Some(&[&format!("@ 60 CNAME n{n}.corp.")]));
    }
    assert_eq!(trial.replies(), ["overloaded: ServFail"]);
    trial.ask(WEB, A).upstream("web.h1.svc.host. A", Some(&["@ 60 A 10.0.0.1"]));
    assert_eq!(trial.replies(), ["forwarded: 60 10.0.0.1"]);
}

impl Trial {
    fn hosts(&mut self, hosts: &str) -> &mut Self {
        let settings =
            config(&["corp=::1"], &[]).settings.clone().with_json(&format!(r#"{{"hosts": {hosts}}}"#)).unwrap();
        self.tenant.configure(rig::config(settings, &[("shop", "h1")]));
        self
    }
}

#[test]
fn hosts_win_over_the_cache_and_stub_zones_and_have_only_addresses() {
    let mut trial = Trial::new();
    trial.ask("a.corp.", A).upstream("a.corp. A", Some(&["@ 60 A 10.0.0.1"])).replies();
    trial.hosts(r#"{"*.corp": ["192.0.2.1"], "*.own": ["192.0.2.2"], "pay.example": ["web.shop"]}"#);
    assert_eq!(trial.ask("a.corp.", A).replies(), ["cached: 5 192.0.2.1"]);
    assert_eq!(trial.ask("a.corp.", AAAA).ask("pay.example.", CNAME).replies(), ["local: NoError"; 2]);
    assert_eq!(trial.ask("web.data.svc.own.", A).replies(), ["local: NXDomain"]);
    assert_eq!(trial.hosts("{}").ask("a.corp.", A).replies(), ["cached: 60 10.0.0.1"]);
}

#[test]
fn a_name_in_hosts_gets_its_services_addresses_or_none_and_never_the_real_ones() {
    let mut trial = Trial::new();
    trial.hosts(r#"{"pay.example": ["web.shop"], "hidden.example": ["db.data"]}"#);
    assert_eq!(trial.ask("hidden.example.", A).replies(), ["local: NoError"]);
    trial.ask("pay.example.", A).upstream("web.h1.svc.host. A", Some(&["@ 30 A 10.0.0.1"]));
    assert_eq!(trial.replies(), ["forwarded: 5 10.0.0.1"]);
    trial.code = ResponseCode::NXDomain;
    trial.wait(5).ask("pay.example.", A).upstream("web.h1.svc.host. A", Some(&[]));
    assert_eq!((trial.replies(), trial.asked()), (vec!["forwarded: NoError".into()], vec![]));
}

#[test]
fn the_addresses_of_a_name_in_hosts_rotate_behind_an_alias() {
    let mut trial = Trial::new();
    trial.hosts(r#"{"pay.example": ["192.0.2.1", "192.0.2.2"]}"#);
    trial.ask(WEB, A).upstream("web.h1.svc.host. A", Some(&["@ 30 CNAME pay.example."])).replies();
    let orders = std::collections::BTreeSet::from_iter((0..64).flat_map(|_| trial.ask(WEB, A).replies()));
    assert_eq!(
        Vec::from_iter(orders),
        ["cached: 30 pay.example., 5 192.0.2.1, 5 192.0.2.2", "cached: 30 pay.example., 5 192.0.2.2, 5 192.0.2.1"]
    );
}

#[test]
fn an_alias_that_the_host_has_chased_follows_hosts_and_a_loop_through_them_ends() {
    let chased = ["@ 30 CNAME pay.example.", "pay.example. 30 A 203.0.113.1"];
    for (target, expected) in
        [("192.0.2.1", "forwarded: 30 pay.example., 5 192.0.2.1"), ("web.shop", "forwarded: 30 pay.example.")]
    {
        let mut trial = Trial::new();
        trial.hosts(&format!(r#"{{"pay.example": ["{target}"]}}"#));
        assert_eq!(trial.ask(WEB, A).upstream("web.h1.svc.host. A", Some(&chased)).replies(), [expected]);
    }
}

#[test]
fn a_search_gives_no_stale_address_for_a_name_that_has_gone_but_does_while_the_host_is_silent() {
    const ASKED: &str = "web.shop.short.own.";
    let settings = Settings::default().with_json(r#"{"zone": "own", "shortSearch": {"label": "short"}}"#).unwrap();
    let mut trial = Trial { tenant: rig::tenant(rig::config(settings, &[("shop", "h1")])), ..Trial::new() };
    trial.ask(ASKED, A).upstream("web.h1.svc.host. A", Some(&["@ 5 A 10.0.0.1"])).replies();
    let stale = trial.wait(10).ask(ASKED, A).upstream("web.h1.svc.host. A", None).replies();
    assert_eq!(stale, ["stale: 5 web.shop.svc.own., 5 10.0.0.1"]);
    trial.code = ResponseCode::NXDomain;
    trial.wait(10).ask(ASKED, A).upstream("web.h1.svc.host. A", Some(&[]));
    assert!(trial.wait(2).replies().is_empty());
    assert_eq!(trial.upstream("web. A", None).replies(), ["failed: ServFail"]);
}
