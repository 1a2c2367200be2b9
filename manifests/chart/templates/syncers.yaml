{{- range .Values.syncers }}
{{- $name := printf "spec-syncer-%s" .hostNamespace }}
{{- $account := printf "syncer-%s" .hostNamespace }}
{{- $kubelet := printf "kubelet-%s" .hostNamespace }}
{{- if gt (len $kubelet) 63 }}{{ $kubelet = printf "%s-%s" (trunc 54 $kubelet) (sha256sum $kubelet | trunc 8) }}{{ end }}
{{- $replicas := hasKey . "replicas" | ternary .replicas 2 }}
{{- $selector := dict "app.kubernetes.io/name" "spec-syncer" "workspacedns.dev/host-namespace" .hostNamespace }}
{{- /* The same rule as WorkspaceId::of. */}}
{{- $id := .workspace }}
{{- if or (not (regexMatch "^[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?$" $id)) (regexMatch "--[0-9a-f]{12}$" $id) }}
{{- $stem := regexReplaceAll "[^a-zA-Z0-9]+" $id "-" | lower | trimAll "-" | default "workspace" | trunc 38 | trimSuffix "-" }}
{{- $id = printf "%s--%s" $stem (sha256sum $id | trunc 12) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
{{- $hostRules := list
  (dict "apiGroups" (list "") "resources" (list "pods" "services" "configmaps" "secrets" "persistentvolumeclaims") "verbs" (list "get" "list" "watch" "create" "update" "delete"))
  (dict "apiGroups" (list "networking.k8s.io") "resources" (list "networkpolicies") "verbs" (list "get" "list" "watch" "create" "update" "delete"))
  (dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get"))
  (dict "apiGroups" (list "") "resources" (list "pods/exec" "pods/attach" "pods/portforward") "verbs" (list "get" "create"))
  (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "get" "list" "watch"))
  (dict "apiGroups" (list "events.k8s.io") "resources" (list "events") "verbs" (list "get" "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "spec-syncer") "verbs" (list "get" "patch"))
  (dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list .hostNamespace) "verbs" (list "get")) }}
{{- $homeRules := list
  (dict "apiGroups" (list "") "resources" (list "services") "resourceNames" (list $kubelet) "verbs" (list "get"))
  (dict "apiGroups" (list "workspacedns.dev") "resources" (list "workspacednses") "resourceNames" (list $id) "verbs" (list "get" "list" "watch")) }}
{{- range $namespace, $rules := dict .hostNamespace $hostRules $.Release.Namespace $homeRules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/part-of" "workspace-dns") $selector | toJson }}
    spec:
      serviceAccountName: {{ $account }}
      {{- include "workspace-dns.pod" $ | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ toJson $selector }}
      volumes:
        {{- with .kubeletTLSSecret }}
        - name: kubelet-tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        - name: workspace
          secret: {secretName: {{ quote .kubeconfigSecret }}}
      containers:
        - name: spec-syncer
          command: [spec-syncer]
          args:
            - {{ print "--workspace=" .workspace | quote }}
            - --workspace-kubeconfig=/workspace/kubeconfig
            - --host-namespace={{ .hostNamespace }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: LEADER_ELECT, value: "true"}
            - {name: API_LISTEN, value: "6443"}
            {{- /* A tenant's pod has none of our pull secrets, and would never start. */}}
            {{- if not $.Values.image.pullSecrets }}
            - {name: HOSTS_IMAGE, value: {{ include "workspace-dns.image" $ | quote }}}
            {{- end }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- if not .nodeAddress }}
            - {name: NODE_SERVICE, value: {{ $kubelet }}}
            {{- else if eq .nodeAddress "pod" }}
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- else }}
            - {name: NODE_ADDRESS, value: {{ quote .nodeAddress }}}
            {{- end }}
            {{- if .kubeletTLSSecret }}
            - {name: KUBELET_TLS, value: /kubelet-tls}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: kubelet, containerPort: 10250}
            - {name: api, containerPort: 6443}
          volumeMounts:
            {{- if .kubeletTLSSecret }}
            - {name: kubelet-tls, mountPath: /kubelet-tls, readOnly: true}
            {{- end }}
            - {name: workspace, mountPath: /workspace, readOnly: true}
          {{- $usual := merge (dict "requests" (dict "cpu" "20m")) ($.Values.manager.resources | default dict) }}
          resources: {{ .resources | default $usual | toJson }}
          {{- include "workspace-dns.container" $ | nindent 10 }}
          {{- include "workspace-dns.probes" $ | nindent 10 }}
---
# The manager makes this the workspace's kubernetes.default.
apiVersion: v1
kind: Service
metadata:
  name: {{ gt (len $name) 63 | ternary (printf "%s-%s" (trunc 54 $name) (sha256sum $name | trunc 8)) $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
    workspacedns.dev/api-server: {{ quote $id }}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: https, port: 443, targetPort: api}]
---
# The address of the workspace's Node. A pod's address could pass to a stranger while no syncer runs.
apiVersion: v1
kind: Service
metadata:
  name: {{ $kubelet }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: kubelet, port: 10250, targetPort: kubelet}]
{{- if gt (int $replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
{{- if .Values.syncers }}
{{- $name := printf "%s:syncers" (include "workspace-dns.clusterName" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
rules:
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "workspace-dns.labels" "spec-syncer" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  {{- range .Values.syncers }}
  - {kind: ServiceAccount, name: syncer-{{ .hostNamespace }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
{{- end }}
