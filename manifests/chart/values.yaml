image:
  # The image that `make image` builds. Push it to your registry, and name that here.
  repository: localhost/workspace-dns
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # For the manager, the nameservers and the syncers, as [{name: ...}].
  pullSecrets: []

# What says which workspace a namespace belongs to: labels, capsule, liqo, rancher, kcp or vcluster.
source: labels
kcp:
  # Required with source kcp.
  syncTargetUID: ""
rancher:
  # Required with source rancher: the System project's ID, such as p-abcde. Its namespaces are never served.
  systemProject: ""
# Serve only the namespaces that this label selector picks, such as "dns=workspace".
namespaceSelector: ""
# The fields that a member namespace's annotation workspacedns.dev/settings may set, such as [hosts, base=staging].
# `base` alone allows any base. Default: all with the sources labels and vcluster, and none with the others.
namespaceSettings: null
# Settings for the workspaces whose namespaces have certain labels. The first item that picks a member namespace counts,
# under the WorkspaceDNS and the annotation. Such as:
#   - name: sandboxes
#     selector: tier=sandbox
#     settings: {outside: {allow: [pypi.org]}, queryLog: Denied}
profiles: []
# The host's cluster domain.
hostZone: cluster.local
# How long a new workspace's pods wait for kube-proxy. Keep it above kube-proxy's minSyncPeriod, which is 10s on GKE.
# Default: 1500ms.
gateDelay: ""
# How long a workspace's objects outlive its last namespace.
deletionGrace: 5m
# How many workspaces may be upgrading, or changing their mode, at a time.
maxConcurrentRollouts: 5
# How long an upgraded nameserver must stay ready before the old one stops and the next workspace has its turn.
rolloutSoakSeconds: 30

# What a WorkspaceDNS falls back on. A change of zone, unmapped, stubZones or hosts reaches every workspace at once.
defaults:
  # Dedicated: nameserver pods for each workspace. Pooled: a port on pods that many workspaces share.
  mode: Dedicated
  zone: cluster.local
  # Hide, or Forward while adopting. Forward shows other tenants' names.
  unmapped: Hide
  # Short: a new pod's lookup takes one round of queries, in place of up to four. Policies on DNS names see a longer name.
  search: Full
  # In the mode Dedicated.
  replicas: 1
  # Who may query a nameserver. Checked: anyone but other workspaces' pods. Anyone. Workspace: only its own namespaces,
  # and a new pod's first lookups can fail. A workspace with stub zones of its own gets Workspace unless it says otherwise.
  clients: Checked
  # Set an entry to null to remove it.
  shares:
    kubernetes.default: kubernetes.default
  # Such as {corp.example: [192.0.2.53]}, or {".": ["tls://192.0.2.53#dns.example"]} for all outside names.
  stubZones: {}
  # Outside names that lead to addresses, or to a Service of each workspace, such as {"*.pay.example": mock.shop}.
  hosts: {}

# A change here rolls through the fleet.
nameserver:
  # Default: the same image as the manager's.
  image: ""
  # What its pods listen on. 53 works too.
  port: 5353
  # As IP, IP:PORT, tcp://IP or tls://IP#NAME. Default: the DNS that the kubelet gives each pod.
  upstreams: []
  # How long a pod that is asked to stop waits for another to be ready, and then for the EndpointSlices to drop it.
  handoverSeconds: 120
  # How long it answers after that, while kube-proxy turns traffic away. Keep it above kube-proxy's minSyncPeriod.
  lameDuckSeconds: 15
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {cpu: "1", memory: 64Mi}
  # kubernetes.io/os: linux is always added.
  nodeSelector: {}
  tolerations: []
  # Default: system-cluster-critical, as for CoreDNS.
  priorityClassName: ""
  # More dns-server flags, such as --log-format=json. One that gives a setting counts as one of `defaults`.
  extraArgs: []

# For workspaces in the mode Pooled. The pods take all other settings from `nameserver`.
pool:
  # How many workspaces a pool takes.
  size: 100
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {cpu: "1", memory: 512Mi}

manager:
  replicas: 2
  # A new pod's first lookup waits for a manager, so on a busy node a smaller CPU request delays it.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {cpu: "1", memory: 512Mi}
  # kubernetes.io/os: linux is always added.
  nodeSelector: {}
  tolerations: []
  # Default: system-cluster-critical, as for CoreDNS.
  priorityClassName: ""
  # More `dns-manager run` flags, such as --log-format=json.
  extraArgs: []

# Give each new pod in a member namespace its DNS settings, and hold it until its nameserver is ready.
admission:
  enabled: true
  # The API server must reach the manager's pods on this port.
  port: 8443
  # Who may reach that port, as NetworkPolicy peers. Default: anyone. Name the control plane's addresses or, where calls
  # come through konnectivity (GKE, AKS), its agents' pods in kube-system.
  peers: []

isolation:
  # disabled: the manager has no rights for it. opt-in: for workspaces with spec.isolation true.
  # opt-out: for all but those with spec.isolation false.
  mode: disabled
  # Who else may reach isolated pods, such as an ingress controller, as NetworkPolicy peers.
  peers: []

network:
  # For each NetworkPolicy in a member namespace that allows the host's DNS, keep one that allows the nameserver too.
  # This needs the right to write NetworkPolicies in every namespace.
  companionPolicies: true
  # The rest is what the NetworkPolicies need to know. Each is found from the cluster unless it is set.
  podCIDRs: []
  # Kubernetes before 1.33 does not publish these. Isolation needs them under AWS's network plugin.
  serviceCIDRs: []
  # As NAMESPACE/NAME.
  hostDNSServices: []
  # As IP or IP:PORT, for a node-local cache or DNS pods on the host network.
  hostDNSAddresses: []
  # As IP:PORT.
  apiServerAddresses: []
  # Allow the API server's ports at any address. Isolated pods need this under Cilium.
  apiServerByPort: false

monitoring:
  # Who may read the nameservers' metrics, as NetworkPolicy peers.
  peers: []
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # Labels for both, by which your Prometheus selects them.
  labels: {}
  # A ConfigMap with a Grafana dashboard, and the labels by which Grafana's sidecar finds it.
  dashboard: false
  dashboardLabels: {grafana_dashboard: "1"}

# One spec-syncer for each item: {workspace: NAME, hostNamespace: NAMESPACE, kubeconfigSecret: SECRET}.
# The Secret is in this namespace, with the key "kubeconfig". An item may also set replicas (2), extraArgs,
# resources (default: the manager's, with a request of 20m of CPU),
# nodeAddress (the IP at which the workspace's API server reaches port 10250, or "pod" for the leading pod's; default: a
# Service's ClusterIP), and kubeletTLSSecret (with tls.crt and tls.key for that port; default: self-signed).
syncers: []
