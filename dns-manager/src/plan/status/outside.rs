//! The condition `OutsideEnforced`: whether a pod can still get an outside name that is not listed.

use crate::{
    model::{
        problem::{Problem, Reason, Remedy},
        settings::Settings,
        snapshot::Nameserver,
    },
    plan::live_settings,
};

/// `of_isolation` is what is wrong with the workspace's isolation, and `None` if none is asked for.
pub(super) fn way_around(
    settings: &Settings,
    nameserver: &Nameserver,
    of_isolation: Option<&[Problem]>,
) -> Option<Problem> {
    if !settings.enforces_a_list() {
        return Some(Problem::new(
            Reason::Auditing,
            "outside names that are not listed are answered, and recorded",
            None,
        ));
    }
    if live_settings::confirmed(nameserver).is_none_or(|served| served.outside != settings.server.outside) {
        return Some(Problem::new(Reason::RollingOut, "the nameserver's pods have yet to confirm the list", None));
    }
    let not_isolated = |fault: String, remedy| Problem::new(Reason::NotIsolated, fault, remedy);
    let Some(problems) = of_isolation else {
        let fault = "the workspace is not isolated, so its pods can ask another resolver";
        return Some(not_isolated(fault.into(), Some(Remedy::Isolate)));
    };
    // Where the pod network is unknown, the whole outside is closed.
    let gap = problems.iter().find(|problem| problem.reason != Reason::PodNetworkUnknown)?;
    Some(not_isolated(format!("its pods may reach another resolver: {}", gap.fault), gap.remedy.clone()))
}
