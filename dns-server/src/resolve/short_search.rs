//! Walks a pod's search path for it, and answers with an alias for the name at which the pod would have ended.
//!
//! Every resolver goes on to its next search domain after NXDOMAIN. So wherever this is in doubt it answers that, and
//! the pod walks the path itself.

use dns_mapping::{Route, ShortSearch, WorkspaceName, Zone};
use hickory_proto::{
    op::ResponseCode,
    rr::{RData, Record, RecordType, rdata::CNAME},
    serialize::binary::BinEncodable,
};

use super::{Progress, Resolver};
use crate::answer::{Answer, LOCAL_TTL, Question, SearchEnd};

impl Resolver<'_> {
    pub(super) fn search(&self, question: &Question, search: &ShortSearch<'_>) -> Progress<Answer> {
        if question.kind.is_ip_addr()
            && let Some(answer) = self.walk(question, search)?
        {
            return Ok(answer);
        }
        // The pod now takes each step itself, and what the list denies is recorded then.
        self.unlisted.take();
        Ok(Answer::negative(ResponseCode::NXDomain, search.zone))
    }

    /// `None` if the pod is to walk the path itself. A step that fails makes the search fail, as it would the pod's.
    fn walk(&self, question: &Question, search: &ShortSearch<'_>) -> Progress<Option<Answer>> {
        let mut steps = search.steps().peekable();
        // The answer holds only for as long as the names that were passed over stay missing.
        let mut longest_ttl = u32::MAX;
        while let Some(Some(name)) = steps.next() {
            let step = Question { name, ..question.clone() };
            let kind = self.telling_kind(&step, steps.peek().is_none());
            let existence = self.answer_as_asked(&Question { kind, ..step.clone() })?;
            if existence.code == ResponseCode::NXDomain && existence.answers.is_empty() {
                if !matches!(self.view.route(&step.name), Route::Local(..)) {
                    let ttls = existence.authorities.iter().map(negative_ttl);
                    longest_ttl = longest_ttl.min(ttls.min().unwrap_or(LOCAL_TTL));
                }
                // The pod needs no entry for a name that it only passes over.
                self.unlisted.take();
                continue;
            }
            let found = if kind == step.kind { existence } else { self.answer_as_asked(&step)? };
            if found.code != ResponseCode::NoError {
                break;
            }
            let answer = alias(question, &step.name, found, search.zone, longest_ttl);
            return Ok(Some(Answer { search_end: Some(end_at(&step.name, search).into()), ..answer }));
        }
        Ok(None)
    }

    /// The type that tells whether a step exists. Both IP families must end at the same step, and some servers outside
    /// the cluster get NXDOMAIN wrong for AAAA.
    fn telling_kind(&self, step: &Question, is_last: bool) -> RecordType {
        if is_last || self.view.zone_of(&step.name).is_some() { step.kind } else { RecordType::A }
    }
}

fn end_at(step: &WorkspaceName, search: &ShortSearch<'_>) -> SearchEnd {
    let mut found = step.to_bytes().unwrap_or_default();
    found.shrink_to_fit();
    SearchEnd { typed: search.typed().to_ascii(), found }
}

/// RFC 2308, section 5.
fn negative_ttl(authority: &Record) -> u32 {
    match &authority.data {
        RData::SOA(soa) => authority.ttl.min(soa.minimum),
        _ => LOCAL_TTL,
    }
}

/// The answer of the step that exists, as the answer to the question.
fn alias(question: &Question, step: &WorkspaceName, found: Answer, zone: &Zone, longest_ttl: u32) -> Answer {
    let is_on_the_way = |record: &Record| [RecordType::CNAME, question.kind].contains(&record.record_type());
    let mut answers = Vec::from_iter(found.answers.into_iter().filter(is_on_the_way));
    let ttls = answers.iter().map(|record| record.ttl).chain(found.authorities.iter().map(negative_ttl));
    // glibc, musl and Java fail on an alias that leads to no address. They take NODATA as they would at the step.
    if !answers.iter().any(|record| record.record_type() == question.kind) {
        let ttl = ttls.min().unwrap_or(0).min(longest_ttl);
        let mut answer = Answer { cause: found.cause, ..Answer::negative(ResponseCode::NoError, zone) };
        for record in &mut answer.authorities {
            record.ttl = ttl;
            if let RData::SOA(soa) = &mut record.data {
                soa.minimum = ttl;
            }
        }
        return answer;
    }
    let ttl = answers.iter().map(|record| record.ttl).fold(longest_ttl, u32::min);
    // Go gives the first alias's target as the canonical name, so a step that is an alias itself is left out.
    let own_alias =
        answers.iter().position(|record| record.record_type() == RecordType::CNAME && record.name == **step);
    let target = own_alias.map_or_else(|| RData::CNAME(CNAME((**step).clone())), |at| answers.remove(at).data);
    answers.insert(0, Record::from_rdata((*question.name).clone(), ttl, target));
    Answer { authoritative: true, answers, ..Answer::default() }
}
