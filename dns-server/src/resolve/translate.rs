//! From an upstream's reply to the workspace's answer. Every record that leaves the server has passed through here.

use dns_mapping::{HostName, Local, Lookup, Route, View, WorkspaceName};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType},
};

use crate::answer::{Answer, LOCAL_TTL, Question, is_failure, soa};

/// One lookup's part of an answer.
pub(super) struct Hop {
    pub(super) answer: Answer,
    /// A CNAME's target that the upstream could not chase in the workspace's terms.
    pub(super) follow: Option<WorkspaceName>,
}

/// One upstream reply, and what it was a reply to.
pub(super) struct Translation<'a> {
    pub(super) view: &'a View,
    pub(super) question: &'a Question,
    /// `None` for a name outside the cluster zones.
    pub(super) lookup: Option<&'a Lookup<'a>>,
    /// Whether a name outside the cluster zones is hidden all the same.
    pub(super) is_hidden: &'a dyn Fn(&Name) -> bool,
}

impl Translation<'_> {
    /// `chased` says whether the upstream's own chase of a CNAME's target outside the cluster zones is to be kept.
    pub(super) fn apply(&self, mut reply: Message, chased: impl Fn(&Name) -> bool) -> Hop {
        let code = reply.response_code;
        let before = reply.all_sections().count();
        let had_pointers = reply.answers.iter().any(|record| record.record_type() == RecordType::PTR);
        let follow = self.cut_chain(&mut reply, chased);

        let asked = self.asked();
        // In an answer, a host record stands only under the name that was asked. Others came of the host's own chase.
        reply.answers.retain(|record| record.name == *asked || self.view.zone_of(&record.name).is_none());
        let section = |records: Vec<Record>| records.into_iter().filter_map(|record| self.record(record)).collect();
        let mut answer = Answer {
            // A code past 15 needs EDNS, and concerns our exchange with the upstream, not the client's with us.
            code: if code.high() > 0 { ResponseCode::ServFail } else { code },
            authoritative: reply.metadata.authoritative,
            answers: section(reply.answers),
            authorities: section(reply.authorities),
            additionals: section(reply.additionals),
            ..Answer::default()
        };
        let untouched = follow.is_none() && self.lookup.is_none() && answer.records().count() == before;
        let dnssec = self.question.dnssec;
        answer.authentic = reply.metadata.authentic_data && untouched && (dnssec.ok || dnssec.authentic_data);
        if follow.is_none() && !is_failure(code) {
            self.settle_negative(&mut answer, had_pointers);
        }
        Hop { answer, follow }
    }

    fn asked(&self) -> &Name {
        self.lookup.map_or(&self.question.name, |lookup| &lookup.host_name)
    }

    /// Ends the reply at the first CNAME whose target we must look up ourselves, and returns that target.
    fn cut_chain(&self, reply: &mut Message, chased: impl Fn(&Name) -> bool) -> Option<WorkspaceName> {
        if matches!(self.question.kind, RecordType::CNAME | RecordType::ANY) {
            return None;
        }
        let mut owners = vec![self.asked().clone()];
        let target = loop {
            let target = alias(&reply.answers, owners.last()?)?;
            if self.view.zone_of(target).is_some() || (self.is_hidden)(target) || !chased(target) {
                break WorkspaceName::new(target);
            }
            // No resolver follows a chain this long, and the bound also ends a loop.
            if owners.len() == 32 {
                return None;
            }
            owners.push(target.clone());
        };
        reply.answers.retain(|record| match record.record_type() {
            RecordType::CNAME | RecordType::RRSIG => owners.contains(&record.name),
            kind => kind == RecordType::DNAME,
        });
        reply.authorities.clear();
        reply.additionals.clear();
        Some(target)
    }

    /// Gives a negative answer that concerns the cluster our own SOA, and so our short TTL.
    fn settle_negative(&self, answer: &mut Answer, had_pointers: bool) {
        let has_pointers = answer.answers.iter().any(|record| record.record_type() == RecordType::PTR);
        if let Some(lookup) = self.lookup {
            answer.authoritative = true;
            if answer.answers.is_empty() {
                *answer = Answer::negative(answer.code, lookup.zone);
            }
        } else if self.question.kind == RecordType::PTR {
            // An address that is another tenant's must look like one that nobody has.
            let is_unused = answer.code == ResponseCode::NXDomain && answer.answers.is_empty();
            if (had_pointers && !has_pointers) || (is_unused && !answer.authentic) {
                answer.code = ResponseCode::NXDomain;
                answer.authoritative = false;
                answer.authorities = vec![soa(&self.question.name.trim_to(2))];
                answer.additionals.clear();
            }
            // Any address may be a pod's a moment from now.
            for record in answer.authorities.iter_mut().filter(|record| record.record_type() == RecordType::SOA) {
                record.ttl = record.ttl.min(LOCAL_TTL);
            }
        }
    }

    /// The record in the workspace's terms, unless it names something that the workspace may not see.
    fn record(&self, mut record: Record) -> Option<Record> {
        if (self.is_hidden)(&record.name) || targets(&mut record.data).iter().any(|target| (self.is_hidden)(target)) {
            return None;
        }
        let from_cluster = self.view.zone_of(&record.name).is_some();
        if record.name == *self.asked() {
            record.name = (*self.question.name).clone();
        } else if from_cluster {
            record.name = self.map_back(&record.name)?;
        }
        let is_pointer = record.record_type() == RecordType::PTR;
        for target in targets(&mut record.data) {
            if self.view.zone_of(target).is_none() {
                continue;
            }
            if from_cluster || (is_pointer && self.view.host_zone.contains(target)) {
                *target = self.map_back(target)?;
            } else if matches!(self.view.route(&WorkspaceName::new(target)), Route::Local(Local::Hidden, _)) {
                // What the internet says of a cluster name is a workspace name, and stays as it is if it exists.
                return None;
            }
        }
        Some(record)
    }

    fn map_back(&self, name: &Name) -> Option<Name> {
        self.view.map_back(&HostName::new(name), self.lookup).map(|name| (*name).clone())
    }
}

/// The target of `owner`'s CNAME.
pub(super) fn alias<'a>(records: &'a [Record], owner: &Name) -> Option<&'a Name> {
    records.iter().find_map(|record| match &record.data {
        RData::CNAME(target) if record.name == *owner => Some(&target.0),
        _ => None,
    })
}

/// The names inside a record. A CNAME's is not among them: a tenant wrote it, so it is a workspace name already.
fn targets(data: &mut RData) -> Vec<&mut Name> {
    match data {
        RData::ANAME(aname) => vec![&mut aname.0],
        RData::HTTPS(https) => vec![&mut https.0.target_name],
        RData::MX(mx) => vec![&mut mx.exchange],
        RData::NAPTR(naptr) => vec![&mut naptr.replacement],
        RData::NS(ns) => vec![&mut ns.0],
        RData::PTR(ptr) => vec![&mut ptr.0],
        RData::SOA(soa) => vec![&mut soa.mname, &mut soa.rname],
        RData::SRV(srv) => vec![&mut srv.target],
        RData::SVCB(svcb) => vec![&mut svcb.target_name],
        _ => Vec::new(),
    }
}
