//! One name of the search path: where it leads, what is there, and what the nameserver answers.

use std::fmt;

use dns_mapping::WorkspaceName;
use hickory_proto::op::{Message, ResponseCode};
use serde::Serialize;

use crate::diagnose::finding::{Finding, some_of};

/// How likely a name is to be the one that was meant.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likelihood {
    #[default]
    Accident,
    Outside,
    ServiceName,
    ExistingService,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Step {
    pub(super) name: String,
    pub(super) route: String,
    pub(super) entry: Option<String>,
    pub(super) origin: Option<String>,
    pub(super) host_name: Option<String>,
    pub(super) service: Option<String>,
    /// The running nameserver's code, if it could be asked.
    pub(super) code: Option<String>,
    pub(super) answers: Vec<String>,
    #[serde(skip)]
    pub(super) likelihood: Likelihood,
    /// What the cluster's objects say against this name.
    #[serde(skip)]
    pub(super) fault: Option<Finding>,
    /// Whether those objects say that it has records.
    #[serde(skip)]
    pub(super) expected: bool,
    /// Its target, if it is an ExternalName's.
    #[serde(skip)]
    pub(super) alias_for: Option<WorkspaceName>,
}

impl Step {
    pub(super) fn record(&mut self, reply: &Message) {
        self.code = Some(match reply.response_code {
            ResponseCode::NoError if reply.answers.is_empty() => "NODATA".into(),
            code => format!("{code:?}").to_uppercase(),
        });
        let answers = reply.answers.iter().map(|record| format!("{} {}", record.record_type(), record.data));
        self.answers = answers.map(|answer| answer.replace(char::is_control, " ")).collect();
    }

    pub(super) fn ends_search(&self) -> bool {
        if self.code.is_some() { !self.answers.is_empty() } else { self.expected }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n  route      {}", self.name, self.route)?;
        let entry =
            self.entry.as_ref().zip(self.origin.as_ref()).map(|(entry, origin)| format!("{entry} (from {origin})"));
        let answer = self.code.as_ref().map(|code| format!("{code} {}", some_of(&self.answers)).trim_end().to_owned());
        let lines =
            [("entry", &entry), ("host name", &self.host_name), ("Service", &self.service), ("answer", &answer)];
        lines
            .into_iter()
            .try_for_each(|(title, text)| text.iter().try_for_each(|text| writeln!(f, "  {title:<11}{text}")))
    }
}
