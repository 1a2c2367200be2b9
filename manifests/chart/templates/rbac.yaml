{{- $name := include "workspace-dns.clusterName" . }}
{{- $isolation := ne .Values.isolation.mode "disabled" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
rules:
  {{- range $group, $resources := dict
    "" (list "serviceaccounts" "services")
    "apps" (list "deployments")
    "networking.k8s.io" (list "networkpolicies")
    "policy" (list "poddisruptionbudgets")
    "rbac.authorization.k8s.io" (list "roles" "rolebindings")
    "workspacedns.dev" (list "workspacednses") }}
  - apiGroups: [{{ quote $group }}]
    resources: [{{ join ", " $resources }}]
    verbs: [list, watch, create, update, delete]
  {{- end }}
  # With get, because the manager may grant a nameserver only what it has itself.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [workspacedns.dev]
    resources: [workspacednses/status]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [dns-manager]
    verbs: [get, patch]
  # Patch, for a manager to record its revision, and for `retire` to tell the running managers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [watch, patch]
  {{- if .Values.admission.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dns-manager-webhook]
    verbs: [list, watch, create, patch, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dns-manager}
subjects:
  - {kind: ServiceAccount, name: dns-manager, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
  annotations:
    # The next upgrade reads this, to learn what it must back out of.
    workspacedns.dev/features: "{{ if .Values.admission.enabled }}admission {{ end }}{{ if $isolation }}isolation{{ end }}"
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # To find NodeLocal DNSCache.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # To tell a nameserver whose a query's address is, and which addresses are the cluster's.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [get, create]
  {{- if eq (include "workspace-dns.keepsCompanions" .) "true" }}
  # To keep a companion for each of the tenants' policies that allows the host's DNS.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, update, delete]
  {{- end }}
  {{- if .Values.admission.enabled }}
  # To lift scheduling gates.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To see whether a preview's pod belongs to a hook of Helm or Argo CD.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, create, patch, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: dns-manager, namespace: {{ .Release.Namespace | quote }}}
{{- if $isolation }}
---
# Where no hook runs, this owns the isolation policies, so that they go when it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-isolation
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
rules:
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [workspace-isolation]
    verbs: [update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}-isolation]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-isolation
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-isolation}
subjects:
  - {kind: ServiceAccount, name: dns-manager, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
