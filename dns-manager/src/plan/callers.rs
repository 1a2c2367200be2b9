//! What a nameserver is told about checking its callers.

use dns_gate::{Clients, WorkspaceId};
use dns_mapping::QueryLog;
use dns_record::Callers;

use crate::model::{
    host::HostNetwork,
    names::CALLERS_SERVICE,
    problem::{Problem, Reason, Remedy},
    settings::Settings,
};

fn needs_manager(settings: &Settings) -> bool {
    settings.clients != Clients::Anyone || settings.server.query_log != QueryLog::None
}

pub(super) fn record(workspace: &WorkspaceId, settings: &Settings, host: &HostNetwork) -> Option<Callers> {
    needs_manager(settings).then(|| Callers {
        workspace: workspace.to_string(),
        manager: host.callers_service.as_ref().map(|service| service.address),
        refuses_strangers: settings.clients != Clients::Anyone,
    })
}

pub(super) fn problem(settings: &Settings, host: &HostNetwork) -> Option<Problem> {
    let fault = format!("the nameserver cannot learn who is calling, because the Service {CALLERS_SERVICE} is missing");
    let is_missing = needs_manager(settings) && host.callers_service.is_none();
    is_missing.then(|| Problem::new(Reason::CallersUnchecked, fault, Remedy::RestoreService))
}
