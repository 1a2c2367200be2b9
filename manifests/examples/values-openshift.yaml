# No pod sets a UID, so the restricted-v2 SCC admits them all. The host's DNS is found in openshift-dns.
network:
  # OVN-Kubernetes leaves the Nodes' podCIDRs empty. See `oc get network.config cluster -o yaml`.
  podCIDRs: [10.128.0.0/14]
isolation:
  mode: opt-in
  peers:
    - namespaceSelector:
        matchLabels: {policy-group.network.openshift.io/ingress: ""}
monitoring:
  podMonitor: true
  alerts: true
  peers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: openshift-user-workload-monitoring}
