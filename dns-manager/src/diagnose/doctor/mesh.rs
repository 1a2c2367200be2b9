//! Service meshes, whose sidecars need names that are hidden, or take a pod's queries before they reach us.

use std::collections::BTreeSet;

use dns_mapping::Unmapped;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    diagnose::finding::{Finding, merged},
    model::{problem::Reason, settings::Settings},
};

/// Each sidecar's name, and the namespace that its control plane is usually in.
const SIDECARS: [(&str, &str); 2] = [("istio-proxy", "istio-system"), ("linkerd-proxy", "linkerd")];

/// The member namespaces with each kind of fault.
#[derive(Default)]
pub(super) struct Meshes {
    /// Each with the namespace of the control plane that it needs.
    hidden: BTreeSet<(&'static str, String)>,
    captured: BTreeSet<String>,
}

impl Meshes {
    pub(super) fn examine(&mut self, pod: &Pod, settings: &Settings) {
        let namespace = pod.namespace().unwrap_or_default();
        let containers =
            || pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        for (sidecar, control_plane) in SIDECARS {
            let is_shared = settings.shares.iter().any(|share| share.workspace().namespace() == control_plane);
            let is_hidden = !is_shared && settings.server.unmapped == Unmapped::Hide;
            if is_hidden && containers().any(|container| container.name == sidecar) {
                self.hidden.insert((control_plane, namespace.clone()));
            }
        }
        let annotation = |key: &str| pod.annotations().get(key).map(String::as_str);
        let by_ambient = annotation("ambient.istio.io/redirection") == Some("enabled")
            && annotation("ambient.istio.io/dns-capture") != Some("false");
        let by_sidecar = containers()
            .flat_map(|container| container.env.iter().flatten())
            .any(|variable| variable.name == "ISTIO_META_DNS_CAPTURE" && variable.value.as_deref() == Some("true"));
        if by_ambient || by_sidecar {
            self.captured.insert(namespace);
        }
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let hidden = |(control_plane, namespace): &(&str, String)| {
            let fault = format!("a workspace hides the control plane in {control_plane} from the mesh sidecars in");
            let remedy = format!("add `{control_plane}: {control_plane}` to the chart value defaults.shares");
            Finding::error(Reason::MeshControlPlaneHidden, fault, remedy).about([namespace])
        };
        let mut findings = merged(self.hidden.iter().map(hidden));
        let fault = "Istio answers pods' queries in the host's terms, in";
        let remedy = "annotate the pods ambient.istio.io/dns-capture=false, or unset ISTIO_META_DNS_CAPTURE";
        findings.extend(Finding::error(Reason::MeshCapturesDNS, fault, remedy).about_any(&self.captured));
        findings
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::flags::Flags;

    #[test]
    fn a_hidden_control_plane_and_captured_queries_are_found_until_the_recipe_is_followed() {
        let sidecar = json!({"spec": {"initContainers": [{"name": "istio-proxy"}]}});
        let ambient = |capture| {
            let annotations =
                json!({"ambient.istio.io/redirection": "enabled", "ambient.istio.io/dns-capture": capture});
            json!({"metadata": {"annotations": annotations}})
        };
        for (flags, pod, expected) in [
            ("", sidecar.clone(), "MeshControlPlaneHidden"),
            ("--share=istiod.istio-system=istiod.istio-system", sidecar, ""),
            ("", ambient(""), "MeshCapturesDNS"),
            ("", ambient("false"), ""),
        ] {
            let mut meshes = Meshes::default();
            let settings = Settings::resolve(&Flags::for_test(flags), &Default::default());
            meshes.examine(&serde_json::from_value(pod.clone()).unwrap(), &settings);
            assert_eq!(String::from_iter(meshes.findings().into_iter().map(|found| found.cause)), expected, "{pod}");
        }
    }
}
