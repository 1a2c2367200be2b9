//! The table of callers, with a manager that says what each test tells it to.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant},
};

use daemon::callers::{PodName, Verdict};

use super::{Admission, Admission::*, CallerTable, Identity};

const POD: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));

fn web() -> PodName {
    PodName { namespace: "h1".into(), name: "web".into() }
}

struct Trial {
    table: CallerTable<()>,
    now: Instant,
}

impl Trial {
    fn new() -> Self {
        Self { table: CallerTable::default(), now: Instant::now() }
    }

    fn wait(&mut self, milliseconds: u64) -> &mut Self {
        self.now += Duration::from_millis(milliseconds);
        self
    }

    fn tell(&mut self, verdict: Option<&Verdict>) {
        for address in self.table.take_due() {
            self.table.learn(address, verdict.cloned(), self.now);
        }
    }

    /// What becomes of a query, and after how many milliseconds, under a manager that `acts` every 10 ms.
    fn query_under(&mut self, acts: impl Fn(&mut Self, u64)) -> (Admission, u64) {
        let admission = self.table.admit(POD, self.now);
        if admission != Hold {
            acts(self, 0);
            return (admission, 0);
        }
        assert_eq!(self.table.hold(POD, (), 50, self.now), None);
        for waited in (10..5000).step_by(10) {
            acts(self.wait(10), waited);
            if let [((), admission)] = self.table.release(self.now)[..] {
                return (admission, waited);
            }
        }
        panic!("the query is held for ever");
    }

    fn query(&mut self, verdict: Option<&Verdict>) -> (Admission, u64) {
        self.query_under(|trial, _| trial.tell(verdict))
    }
}

#[test]
fn a_first_query_waits_for_its_verdict_and_one_in_doubt_for_two_seconds() {
    for (verdict, expected) in [
        (Some(Verdict::Own(web())), (Answer, 10)),
        (Some(Verdict::Starting(None)), (Answer, 10)),
        (Some(Verdict::Outsider), (Answer, 10)),
        (Some(Verdict::Nobody), (Answer, 10)),
        (Some(Verdict::Stranger), (Refuse, 10)),
        (Some(Verdict::Undecided), (Refuse, 2000)),
        (None, (Answer, 10)),
    ] {
        assert_eq!(Trial::new().query(verdict.as_ref()), expected, "{verdict:?}");
    }
    let becomes_known = |trial: &mut Trial, waited| {
        trial.tell(Some(if waited < 700 { &Verdict::Undecided } else { &Verdict::Outsider }));
    };
    assert!(matches!(Trial::new().query_under(becomes_known), (Answer, 700..=760)));
}

#[test]
fn a_verdict_does_not_pass_on_with_its_address() {
    let own = Verdict::Own(web());
    for (before, pause, after, expected) in [
        (&own, 1500, Verdict::Stranger, Refuse),
        (&own, 1500, Verdict::Undecided, Refuse),
        (&Verdict::Outsider, 1500, Verdict::Undecided, Refuse),
        (&Verdict::Starting(None), 100, Verdict::Stranger, Refuse),
        (&Verdict::Stranger, 250, Verdict::Starting(None), Answer),
        (&Verdict::Nobody, 1500, Verdict::Undecided, Refuse),
    ] {
        let mut trial = Trial::new();
        trial.query(Some(before));
        assert_eq!(trial.wait(pause).query(Some(&after)).0, expected, "{before:?}, then {after:?}");
    }
}

#[test]
fn a_pod_that_keeps_asking_never_waits_again_and_one_that_has_paused_waits_little_for_a_manager_that_hangs() {
    let own = Verdict::Own(web());
    let mut trial = Trial::new();
    trial.query(Some(&own));
    assert!((0..100).all(|_| trial.wait(400).query(Some(&own)) == (Answer, 0)));
    assert_eq!(trial.wait(60_000).query_under(|_, _| {}), (Answer, 50));
}

#[test]
fn without_a_manager_only_those_that_were_refused_lately_are_refused() {
    let mut trial = Trial::new();
    trial.query(Some(&Verdict::Stranger));
    assert_eq!(trial.wait(1000).query(None).0, Refuse);
    assert_eq!(trial.wait(500_000).query(None).0, Refuse);
    assert_eq!(trial.wait(100_000).query(None).0, Answer);
    assert_eq!(trial.wait(1500).query(Some(&Verdict::Stranger)).0, Refuse);
}

#[test]
fn a_flood_of_new_addresses_is_bounded_and_neither_delays_nor_displaces_a_pod() {
    let own = Verdict::Own(web());
    let mut trial = Trial::new();
    trial.query(Some(&own));
    for number in 0..100_000_u32 {
        let address = Ipv4Addr::from(number).into();
        assert_eq!(trial.table.admit(address, trial.now), Hold);
        trial.table.hold(address, (), 50, trial.now);
        if number % 1000 == 999 {
            assert_eq!(trial.table.admit(POD, trial.now), Answer);
            trial.tell(Some(&Verdict::Nobody));
            assert!(trial.table.release(trial.now).len() <= 64 && trial.table.len() <= 8192);
        }
    }
    assert_eq!(trial.table.identify(POD, trial.now), Identity::Pod(&web()));
}

#[test]
fn a_thousand_pods_that_turn_to_a_new_nameserver_at_once_are_all_answered() {
    let mut trial = Trial::new();
    for number in 0..1000 {
        let address = Ipv4Addr::from(number).into();
        trial.table.admit(address, trial.now);
        assert_eq!(trial.table.hold(address, (), 50, trial.now), None);
    }
    let mut released = Vec::new();
    while trial.table.is_waiting() {
        trial.wait(1).tell(Some(&Verdict::Own(web())));
        released.extend(trial.table.release(trial.now));
    }
    assert_eq!(released, [((), Answer); 1000]);
}

#[test]
fn addresses_in_doubt_leave_room_for_the_queries_of_others() {
    let mut trial = Trial::new();
    for number in 0..64 {
        let address = Ipv4Addr::from(number).into();
        trial.table.admit(address, trial.now);
        trial.tell(Some(&Verdict::Undecided));
        while trial.table.hold(address, (), 50, trial.now).is_none() {}
    }
    assert_eq!(trial.table.admit(POD, trial.now), Hold);
    assert_eq!(trial.table.hold(POD, (), 50, trial.now), None);
}
