{{- define "workspace-dns.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}
{{- end }}

{{/* Cluster-wide objects carry the namespace, so that several releases can share a cluster. */}}
{{- define "workspace-dns.clusterName" -}}
workspace-dns-{{ .Release.Namespace }}
{{- end }}

{{/*
Not empty when Helm itself installs the chart. `helm template`, kustomize and Argo CD render it without a cluster, and
would apply a hook as an ordinary object, or at the wrong time.
*/}}
{{- define "workspace-dns.runsHooks" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}yes{{ end }}
{{- end }}

{{/* Takes a program's name. */}}
{{- define "workspace-dns.labels" -}}
app.kubernetes.io/name: {{ . }}
app.kubernetes.io/part-of: workspace-dns
{{- end }}

{{/* What every pod of the chart has. It passes the restricted Pod Security level under any UID. */}}
{{- define "workspace-dns.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.Values.manager.nodeSelector | default dict) | toJson }}
priorityClassName: {{ .Values.manager.priorityClassName | default "system-cluster-critical" | quote }}
{{- with .Values.manager.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "workspace-dns.container" -}}
image: {{ include "workspace-dns.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "workspace-dns.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 20
  timeoutSeconds: 5
{{- end }}

{{/* "true" or "false". `helm upgrade --reuse-values` may leave the value unset. */}}
{{- define "workspace-dns.keepsCompanions" -}}
{{ ne (toString .Values.network.companionPolicies) "false" }}
{{- end }}

{{/* The flags of `dns-manager run`, as a JSON list. `doctor` reads them back from the Deployment. */}}
{{- define "workspace-dns.args" -}}
{{- $v := .Values }}
{{- $pod := pick $v.nameserver "resources" "nodeSelector" "tolerations" "priorityClassName" "extraArgs" }}
{{- $_ := set $pod "imagePullSecrets" $v.image.pullSecrets }}
{{- $_ = set $pod "imagePullPolicy" $v.image.pullPolicy }}
{{- $shares := list }}
{{- range $name, $host := $v.defaults.shares }}{{ if $host }}{{ $shares = append $shares (printf "%s=%s" $name $host) }}{{ end }}{{ end }}
{{- $stubs := list }}
{{- range $zone, $servers := $v.defaults.stubZones }}{{ range $servers }}{{ $stubs = append $stubs (printf "%s=%s" $zone .) }}{{ end }}{{ end }}
{{- $hosts := list }}
{{- range $name, $target := $v.defaults.hosts }}{{ if $target }}{{ range toStrings $target }}{{ $hosts = append $hosts (printf "%s=%s" $name .) }}{{ end }}{{ end }}{{ end }}
{{- $args := list "run"
  (print "--source=" $v.source)
  (print "--host-zone=" $v.hostZone)
  (print "--deletion-grace=" $v.deletionGrace)
  (print "--max-concurrent-rollouts=" $v.maxConcurrentRollouts)
  (print "--zone=" $v.defaults.zone)
  (print "--unmapped=" $v.defaults.unmapped)
  (print "--replicas=" $v.defaults.replicas)
  (print "--share=" (join "," $shares))
  (print "--nameserver-port=" $v.nameserver.port)
  (print "--lame-duck-seconds=" $v.nameserver.lameDuckSeconds)
  (print "--nameserver-pod=" (toJson $pod))
  (print "--admission=" $v.admission.enabled)
  (print "--webhook-listen=" $v.admission.port)
  (print "--companion-policies=" (include "workspace-dns.keepsCompanions" .))
  (print "--isolation=" $v.isolation.mode)
  (print "--isolation-peers=" (toJson $v.isolation.peers))
  (print "--metrics-peers=" (toJson $v.monitoring.peers)) }}
{{- if eq $v.source "kcp" }}
{{- $args = append $args (print "--kcp-sync-target-uid=" (required "source kcp needs kcp.syncTargetUID" $v.kcp.syncTargetUID)) }}
{{- end }}
{{- if eq $v.source "rancher" }}
{{- $why := "source rancher needs rancher.systemProject: the part after the colon in kube-system's annotation field.cattle.io/projectId" }}
{{- $args = append $args (print "--rancher-system-project=" (required $why ($v.rancher | default dict).systemProject)) }}
{{- end }}
{{- if and (ne $v.isolation.mode "disabled") (not (include "workspace-dns.runsHooks" .)) }}
{{- $args = append $args (printf "--isolation-owner=%s-isolation" (include "workspace-dns.clusterName" .)) }}
{{- end }}
{{- range $flag, $value := dict
  "image" $v.nameserver.image
  "gate-delay" $v.gateDelay
  "service-cidr" (join "," $v.network.serviceCIDRs)
  "namespace-selector" $v.namespaceSelector
  "hosts" (join "," $hosts)
  "stub-zone" (join "," $stubs)
  "upstream" (join "," $v.nameserver.upstreams)
  "pod-cidr" (join "," $v.network.podCIDRs)
  "host-dns-service" (join "," $v.network.hostDNSServices)
  "host-dns-address" (join "," $v.network.hostDNSAddresses)
  "api-server-address" (join "," $v.network.apiServerAddresses) }}
{{- if $value }}{{ $args = append $args (printf "--%s=%s" $flag $value) }}{{ end }}
{{- end }}
{{- /* `helm upgrade --reuse-values` from a release without these leaves them unset, and the manager's defaults apply. */}}
{{- $pool := $v.pool | default dict }}
{{- with $pool.resources }}{{ $args = append $args (print "--pool-resources=" (toJson .)) }}{{ end }}
{{- range $flag, $value := dict
  "mode" $v.defaults.mode
  "pool-size" $pool.size
  "pool-replicas" $pool.replicas
  "clients" $v.defaults.clients
  "search" $v.defaults.search
  "handover-seconds" $v.nameserver.handoverSeconds
  "rollout-soak-seconds" $v.rolloutSoakSeconds }}
{{- if not (kindIs "invalid" $value) }}{{ $args = append $args (printf "--%s=%v" $flag $value) }}{{ end }}
{{- end }}
{{- if kindIs "slice" $v.namespaceSettings }}{{ $args = append $args (print "--namespace-settings=" (join "," $v.namespaceSettings)) }}{{ end }}
{{- if ne (include "workspace-dns.callersPort" .) "8081" }}{{ $args = append $args (print "--callers-listen=" (include "workspace-dns.callersPort" .)) }}{{ end }}
{{- with $v.profiles }}{{ $args = append $args (print "--profiles=" (toJson .)) }}{{ end }}
{{- if $v.network.apiServerByPort }}{{ $args = append $args "--api-server-by-port" }}{{ end }}
{{- toJson (concat $args $v.manager.extraArgs) }}
{{- end }}

{{- define "workspace-dns.callersPort" -}}
{{ eq (int .Values.admission.port) 8081 | ternary 8082 8081 }}
{{- end }}
