//! Keeps the names that a workspace's list lacks from every upstream.

use dns_mapping::{Listing, Lookup, OutsideMode, Via, WorkspaceName};
use hickory_proto::{
    op::ResponseCode,
    rr::{Name, RData, Record, RecordType, rdata::SRV},
};

use super::{HostReply, Progress, Resolver, translate::alias};
use crate::{
    answer::{Answer, LOCAL_TTL, Question, Unlisted, soa},
    cause::Cause,
};

pub(super) fn denial() -> Answer {
    Answer { authorities: vec![soa(&Name::root())], ..Answer::bare(ResponseCode::NXDomain) }.because(Cause::Unlisted)
}

impl Resolver<'_> {
    pub(super) fn has_list(&self) -> bool {
        self.config.settings.outside.is_some()
    }

    /// Whether an outside name must not be asked. One that is not listed is recorded, in either mode.
    pub(super) fn denies(&self, name: &WorkspaceName) -> bool {
        let Listing::Unlisted(mode) = self.config.settings.listing(name) else { return false };
        let first = self.unlisted.take().unwrap_or_else(|| Unlisted { name: name.clone(), mode }.into());
        self.unlisted.set(Some(first));
        mode == OutsideMode::Enforce
    }

    /// Asks for a cluster name's CNAME first, since for most other types the host's DNS looks an ExternalName's target
    /// up by itself. `None` if the name is no alias, and so can be asked as it is.
    pub(super) fn without_the_hosts_chase(
        &self,
        question: &Question,
        lookup: &Lookup<'_>,
    ) -> Progress<Option<HostReply>> {
        let revealed = self.ask_aside(&lookup.host_name, RecordType::CNAME, question)?;
        self.note_unmapped(lookup, &revealed);
        let Some(target) = alias(&revealed.answers, &lookup.host_name).map(WorkspaceName::new) else {
            // An unmapped name may be served by a plugin that knows only some types.
            let is_absent = revealed.response_code == ResponseCode::NXDomain && lookup.via != Via::Unmapped;
            return Ok(is_absent.then_some(HostReply::Records(revealed)));
        };
        let is_outside = self.view.zone_of(&target).is_none() && self.config.hosts_target(&target).is_none();
        if question.kind != RecordType::SRV || (is_outside && self.denies(&target)) {
            return Ok(Some(HostReply::Unchased(revealed)));
        }
        // This is the record that CoreDNS makes for an ExternalName.
        let ttl = revealed.answers.first().map_or(LOCAL_TTL, |record| record.ttl);
        let srv = Record::from_rdata((*question.name).clone(), ttl, RData::SRV(SRV::new(0, 100, 0, (*target).clone())));
        Ok(Some(HostReply::Final(self.external_srv(question, vec![srv], &target)?)))
    }
}
