//! Works out one question's answer from the upstreams' replies, or says which reply it needs next.
//!
//! It is a pure function and starts afresh each time, so a lookup keeps nothing but its replies, and a new mapping
//! applies to lookups under way and to cached ones alike.

mod explain;
mod former_zone;
mod hosts;
mod local;
mod nameserver;
mod outside;
mod replies;
mod short_search;
#[cfg(test)]
mod tests;
mod translate;

use std::{cell::Cell, sync::Arc};

use dns_mapping::{Absence, HostName, Local, Lookup, Route, Via, View, WorkspaceName};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType},
};

pub(crate) use self::replies::UpstreamReplies;
use self::translate::{Hop, Translation, alias};
use crate::{
    answer::{Answer, Question, Unlisted, is_failure},
    cause::Cause,
    config::{Config, Destination},
    wire::Request,
};

/// How many CNAMEs we follow ourselves.
const MAX_ALIASES: usize = 8;

/// A request whose reply the answer depends on.
pub(crate) struct Need {
    pub(crate) destination: Destination,
    pub(crate) request: Request,
    /// Whether the request only serves to learn if the name is an alias.
    pub(crate) checks_for_alias: bool,
}

/// `newest` is the last of `replies`, if the caller has it decoded.
pub(crate) fn resolve(
    config: &Config,
    question: &Question,
    replies: &UpstreamReplies,
    newest: Option<Message>,
) -> Result<Answer, Need> {
    let resolver = Resolver {
        config,
        view: &config.view,
        replies,
        newest: newest.into(),
        shows_unmapped: false.into(),
        unlisted: Cell::new(None),
    };
    match resolver.answer(question) {
        Ok(answer) => Ok(Answer {
            shows_unmapped: resolver.shows_unmapped.get(),
            unlisted: resolver.unlisted.into_inner(),
            ..answer
        }),
        Err(Stop::Failed(answer)) => Ok(Answer { unlisted: resolver.unlisted.into_inner(), ..*answer }),
        Err(Stop::Needs(need)) => Err(need),
    }
}

struct Resolver<'a> {
    config: &'a Config,
    view: &'a View,
    replies: &'a UpstreamReplies,
    newest: Cell<Option<Message>>,
    shows_unmapped: Cell<bool>,
    /// The first outside name on the way that the workspace's list lacks.
    unlisted: Cell<Option<Arc<Unlisted>>>,
}

/// Who chose a name that is looked up.
#[derive(Clone, Copy, PartialEq)]
enum ChosenBy {
    /// The client did, or an ExternalName or `hosts`.
    Workspace,
    /// It is the target of an outside name's alias, and needs no listing of its own.
    Owner,
}

enum Stop {
    /// A failed answer, such as SERVFAIL, which ends the whole question.
    Failed(Box<Answer>),
    Needs(Need),
}

type Progress<T> = Result<T, Stop>;

impl Resolver<'_> {
    fn answer(&self, question: &Question) -> Progress<Answer> {
        match self.config.short_search(&question.name) {
            Some(search) => self.search(question, &search),
            None => self.answer_as_asked(question),
        }
    }

    fn answer_as_asked(&self, question: &Question) -> Progress<Answer> {
        let Some(former) = self.config.former_zone(&question.name) else {
            return self.follow_aliases(question.clone());
        };
        let Some(moved) = former_zone::question_in(&self.view.zone, former, question) else {
            return Ok(Answer::negative(ResponseCode::NXDomain, former).because(Cause::Absent(Absence::Form)));
        };
        Ok(former_zone::answer_in(former, &self.view.zone, question, &moved, self.follow_aliases(moved.clone())?))
    }

    /// The answer, if it needs no upstream.
    fn locally(&self, question: &Question, route: &Route<'_>) -> Option<Answer> {
        match route {
            Route::Outside if !self.config.awaits_settings => {
                self.config.hidden_zone(&question.name).map(|zone| Answer::negative(ResponseCode::NXDomain, zone))
            }
            _ if !self.config.has_mapping => Some(Answer::failure(Cause::NoMapping)),
            Route::Local(local, zone) => Some(local::answer(question, *local, zone)),
            Route::Outside | Route::Cluster(_) => None,
        }
    }

    fn follow_aliases(&self, mut question: Question) -> Progress<Answer> {
        let mut aliases: Vec<(WorkspaceName, Answer)> = Vec::new();
        let mut chosen_by = ChosenBy::Workspace;
        let mut answer = loop {
            let Hop { mut answer, follow } = self.hop(&question, chosen_by)?;
            let Some(target) = follow else {
                answer.cause = answer.cause.take().or_else(|| explain::of_name(self.config, &question, &answer));
                break answer;
            };
            let is_own =
                self.view.zone_of(&question.name).is_some() || self.config.hosts_target(&question.name).is_some();
            chosen_by = if is_own { ChosenBy::Workspace } else { ChosenBy::Owner };
            aliases.push((std::mem::replace(&mut question.name, target), answer));
            if aliases.len() > MAX_ALIASES {
                break Answer::bare(ResponseCode::NoError).because(Cause::TooManyAliases);
            }
        };
        if answer.failed() {
            return Err(Stop::Failed(answer.into()));
        }
        let is_denied = answer.cause == Some(Cause::Unlisted);
        let cause = match (answer.cause.take(), aliases.first()) {
            (Some(cause), Some((asked, _))) => {
                Some(explain::of_alias(self.config, asked, question.name.clone(), cause))
            }
            (cause, _) => cause,
        };
        for (owner, mut head) in aliases.into_iter().rev() {
            let target = std::mem::replace(&mut question.name, owner);
            let external_name = self.view.zone_of(&question.name);
            answer = match external_name {
                None if self.config.hosts_target(&question.name).is_some() => hosts::flatten(&question, answer),
                Some(zone) if matches!(self.view.route(&question.name), Route::Local(Local::Nameserver, _)) => {
                    nameserver::addresses(&question, answer, zone)
                }
                // CoreDNS shows no ExternalName that leads to nothing inside the cluster.
                Some(zone) if answer.answers.is_empty() && self.view.zone_of(&target).is_some() => {
                    Answer::negative(ResponseCode::NoError, zone)
                }
                _ => {
                    head.answers.append(&mut answer.answers);
                    // Otherwise the code is the last name's (RFC 6604, section 3).
                    let code = if external_name.is_some() && !is_denied { ResponseCode::NoError } else { answer.code };
                    Answer { code, authorities: answer.authorities, additionals: answer.additionals, ..head }
                }
            };
        }
        Ok(Answer { cause, ..answer })
    }

    fn hop(&self, question: &Question, chosen_by: ChosenBy) -> Progress<Hop> {
        if let Some(target) = self.config.hosts_target(&question.name) {
            return Ok(hosts::hop(question, target, &self.view.zone));
        }
        let mut hop = self.hop_by_route(question, chosen_by)?;
        hop.answer.additionals.retain(|record| self.config.hosts_target(&record.name).is_none());
        Ok(hop)
    }

    fn hop_by_route(&self, question: &Question, chosen_by: ChosenBy) -> Progress<Hop> {
        let route = self.view.route(&question.name);
        if let Some(hop) = self.nameserver_hop(question, &route)? {
            return Ok(hop);
        }
        if let Some(answer) = self.locally(question, &route) {
            return Ok(Hop { answer, follow: None });
        }
        let config = self.config;
        let is_hidden = &|name: &Name| self.config.hidden_zone(name).is_some();
        let is_chased_by =
            |stub, name: &Name| config.settings.stub_zone(name) == stub && config.hosts_target(name).is_none();
        let Route::Cluster(lookup) = &route else {
            if chosen_by == ChosenBy::Workspace && self.denies(&question.name) {
                return Ok(Hop { answer: outside::denial(), follow: None });
            }
            let reply = self.ask(&question.name, question.kind, question)?;
            let stub = config.settings.stub_zone(&question.name);
            let translation = Translation { view: self.view, question, lookup: None, is_hidden };
            return Ok(translation.apply(reply, |name| is_chased_by(stub, name)));
        };
        let translation = Translation { view: self.view, question, lookup: Some(lookup), is_hidden };
        Ok(match self.ask_host(question, lookup)? {
            HostReply::Records(reply) => translation.apply(reply, |name| !self.has_list() && is_chased_by(None, name)),
            HostReply::Unchased(reply) => translation.apply(reply, |_| false),
            HostReply::Final(answer) => Hop { answer, follow: None },
        })
    }

    /// The hop for a question about the zone's nameserver, if the cluster's DNS Service bears on the answer.
    fn nameserver_hop(&self, question: &Question, route: &Route<'_>) -> Progress<Option<Hop>> {
        match (route, question.kind) {
            (Route::Local(Local::Nameserver, zone), RecordType::A | RecordType::AAAA) => {
                let answer = Answer::negative(ResponseCode::NoError, zone);
                Ok(Some(Hop { answer, follow: nameserver::service(&self.view.zone) }))
            }
            (Route::Local(Local::Apex, _), RecordType::NS) => {
                let Some(service) = nameserver::service(&self.view.zone) else { return Ok(None) };
                let mut addresses = Vec::new();
                for kind in [RecordType::A, RecordType::AAAA] {
                    let of_service = Question { name: service.clone(), kind, dnssec: question.dnssec };
                    let answer = self.follow_aliases(of_service.clone())?;
                    addresses.extend(hosts::flatten(&of_service, answer).answers);
                }
                if addresses.is_empty() {
                    return Ok(None);
                }
                Ok(Some(Hop { answer: nameserver::ns_record(question, &service, addresses), follow: None }))
            }
            _ => Ok(None),
        }
    }

    fn ask(&self, name: &Name, kind: RecordType, question: &Question) -> Progress<Message> {
        let request = Request::new(name, kind, question.dnssec);
        let Some((wire, is_newest)) = self.replies.find(&request) else {
            // Under a list, the other IP family's cached answer is too old to show that the host will chase nothing.
            let checks_for_alias = kind == RecordType::CNAME && question.kind != kind && !self.has_list();
            return Err(Stop::Needs(Need { destination: self.config.destination(name), request, checks_for_alias }));
        };
        let decoded = if is_newest { self.newest.take() } else { None };
        decoded.or_else(|| Message::from_vec(wire).ok()).ok_or_else(|| servfail(Cause::UnusableReply))
    }

    /// A lookup that only helps to read another's reply. If it fails, that reply cannot be trusted.
    fn ask_aside(&self, name: &Name, kind: RecordType, question: &Question) -> Progress<Message> {
        let reply = self.ask(name, kind, question)?;
        if is_failure(reply.response_code) {
            return Err(servfail(Cause::UpstreamFailed(self.config.destination(name), reply.response_code)));
        }
        Ok(reply)
    }

    fn ask_host(&self, question: &Question, lookup: &Lookup<'_>) -> Progress<HostReply> {
        let name = &lookup.host_name;
        let harmless_kind = if self.has_list() { RecordType::CNAME } else { question.kind };
        // CoreDNS before 1.9 reads `any` like `*`. If `*` in its place gets an answer, the host is one of those.
        if let Some(starred) = star_for_any(name, self.view)
            && self.ask_aside(&starred, harmless_kind, question)?.response_code == ResponseCode::NoError
        {
            return Ok(HostReply::Final(Answer::negative(ResponseCode::NXDomain, lookup.zone)));
        }

        if harmless_kind != question.kind
            && let Some(reply) = self.without_the_hosts_chase(question, lookup)?
        {
            return Ok(reply);
        }

        let reply = self.ask(name, question.kind, question)?;
        self.note_unmapped(lookup, &reply);
        if !self.may_hide_alias(question, lookup, &reply) {
            return Ok(HostReply::Records(reply));
        }
        let revealed = self.ask_aside(name, RecordType::CNAME, question)?;
        match alias(&revealed.answers, name) {
            None => Ok(HostReply::Records(reply)),
            Some(target) if question.kind == RecordType::SRV => {
                self.external_srv(question, reply.answers, target).map(HostReply::Final)
            }
            Some(_) => Ok(HostReply::Unchased(revealed)),
        }
    }

    fn note_unmapped(&self, lookup: &Lookup<'_>, reply: &Message) {
        if lookup.via == Via::Unmapped && reply.response_code == ResponseCode::NoError {
            self.shows_unmapped.set(true);
        }
    }

    /// CoreDNS answers NODATA for an ExternalName that it cannot chase, and gives its target as an SRV's. Only a
    /// CNAME query tells those from an ordinary Service.
    fn may_hide_alias(&self, question: &Question, lookup: &Lookup<'_>, reply: &Message) -> bool {
        let Some(service) = self.view.service_of(&lookup.host_name) else { return false };
        let leaves_service = |record: &Record| match &record.data {
            RData::SRV(srv) => self.view.service_of(&HostName::new(&srv.target)) != Some(service),
            _ => false,
        };
        reply.response_code == ResponseCode::NoError
            && match question.kind {
                RecordType::A | RecordType::AAAA => reply.answers.is_empty(),
                RecordType::SRV => reply.answers.iter().any(leaves_service),
                _ => false,
            }
    }

    /// An ExternalName's SRV: its target is a workspace name, so its addresses are ours to look up.
    fn external_srv(&self, question: &Question, records: Vec<Record>, target: &Name) -> Progress<Answer> {
        let mut answer = Answer { authoritative: true, ..Answer::default() };
        for mut record in records {
            if matches!(&record.data, RData::SRV(srv) if srv.target == *target) {
                record.name = (*question.name).clone();
                answer.answers.push(record);
            }
        }
        // As CoreDNS does: for a target in the cluster, IPv4 only.
        let families = if self.view.zone_of(target).is_some() { 1 } else { 2 };
        for kind in [RecordType::A, RecordType::AAAA].into_iter().take(families) {
            let addresses = Question { name: WorkspaceName::new(target), kind, dnssec: question.dnssec };
            for record in self.follow_aliases(addresses)?.answers {
                // Only an alias comes up in both families.
                if record.record_type() != RecordType::CNAME || !answer.additionals.contains(&record) {
                    answer.additionals.push(record);
                }
            }
        }
        Ok(answer)
    }
}

fn servfail(cause: Cause) -> Stop {
    Stop::Failed(Answer::failure(cause).into())
}

enum HostReply {
    /// The host's reply, whose names are still in the host's terms.
    Records(Message),
    /// A reply of the host's that holds only an ExternalName's CNAME, whose target we must look up ourselves.
    Unchased(Message),
    /// The answer for the client, which needs no more translation.
    Final(Answer),
}

/// `name` with `*` for each label `any` above the host's zone, if it has one.
fn star_for_any(name: &Name, view: &View) -> Option<Name> {
    let labels = || name.iter().take(name.iter().len().saturating_sub(view.host_zone.name().iter().len()));
    labels().find(|label| *label == b"any")?;
    view.host_zone.child(labels().map(|label| if label == b"any" { b"*" } else { label }))
}
