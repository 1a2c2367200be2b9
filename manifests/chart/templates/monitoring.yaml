{{- $labels := merge (dict "app.kubernetes.io/part-of" "workspace-dns") .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: workspace-dns
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [dns-manager, dns-server, spec-syncer]}
  podTargetLabels: [workspacedns.dev/workspace]
  podMetricsEndpoints:
    - port: http
      # A pool's series name their workspace themselves. This gives the others the same label.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_workspacedns_dev_workspace], targetLabel: workspace}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
{{- $problem := printf "workspacedns_manager_workspace_problem{%s" $here }}
{{- $id := "{{ $labels.workspace }}" }}
{{- $pod := "Pod {{ $labels.pod }}{{ with $labels.workspace }} of workspace {{ . }}{{ end }}" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: workspace-dns
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  groups:
    - name: workspace-dns
      rules:
        - alert: WorkspaceDNSNoLeader
          expr: absent(workspacedns_manager_leader{ {{- $here -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No dns-manager leads, so new workspaces get no nameserver. Run dns-manager doctor."}
        - alert: WorkspaceDNSNotReady
          expr: max by (workspace) ({{ $problem }}, condition="Ready", reason!~"NoNamespaces|SettingsUnusable"})
          for: 10m
          labels: {severity: critical}
          annotations: {summary: "Workspace {{ $id }} has no ready nameserver. Run dns-manager doctor."}
        - alert: WorkspaceDNSRolloutStalled
          expr: max by (workspace) ({{ $problem }}, condition="UpToDate", reason="Stalled"})
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The upgrade of workspace {{ $id }} has stalled: its new pods crash or do not start."
        - alert: WorkspaceDNSNameserverBehind
          expr: max by (workspace) ({{ $problem }}, reason="Behind"})
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "A nameserver of workspace {{ $id }} no longer follows its mapping. Run dns-manager doctor."}
        - alert: WorkspaceDNSPodsWaiting
          expr: max by (workspace) (workspacedns_manager_workspace_gated_pods{ {{- $here -}} }) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Pods keep waiting for the DNS of workspace {{ $id }}. Run dns-manager doctor."}
        - alert: WorkspaceDNSWebhookMissing
          expr: max(workspacedns_manager_webhook_missing{ {{- $here -}} }) > 0
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "The webhook is not called, so new pods get the host's DNS. Run dns-manager doctor."}
        - alert: WorkspaceDNSPodsUnserved
          expr: max by (workspace) ({{ $problem }}, condition="PodsServed", reason!~"WebhookMissing|PodsInFormerZone"})
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Pods of workspace {{ $id }} do not ask its nameserver. Run dns-manager doctor."}
        - alert: WorkspaceDNSSettingsIgnored
          expr: >-
            max by (workspace, reason) ({{ $problem }}, condition=~"AnnotationAccepted|MappingComplete"}
            or {{ $problem }}, condition="Reconciled", reason="InvalidSetting"})
          for: 15m
          labels: {severity: info}
          annotations: {summary: "Workspace {{ $id }} lacks a name or setting that was asked for. Run dns-manager doctor."}
        - alert: WorkspaceDNSPodsRefused
          expr: sum(rate(workspacedns_manager_admissions_total{ {{- $here }}, result="denied"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "The webhook keeps refusing pods. Run dns-manager doctor."}
        - alert: WorkspaceDNSReconcileErrors
          expr: sum(rate(workspacedns_manager_reconcile_errors_total{ {{- $here -}} }[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "dns-manager keeps failing to write. Read its log."}
        - alert: WorkspaceDNSUpstreamDown
          expr: workspacedns_server_upstream_healthy{ {{- $here -}} } == 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "{{ $pod }} gets no reply from {{ "{{ $labels.upstream }}" }}."}
        - alert: WorkspaceDNSServerFailures
          expr: >-
            sum by (pod, workspace) (rate(workspacedns_server_queries_total{ {{- $here }}, code="SERVFAIL"}[5m]))
            / sum by (pod, workspace) (rate(workspacedns_server_queries_total{ {{- $here -}} }[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "{{ $pod }} fails more than 5% of its queries. Run dns-manager lookups."}
        - alert: WorkspaceDNSCallersUnchecked
          expr: >-
            max(workspacedns_server_manager_unreachable{ {{- $here -}} } or {{ $problem }}, reason="CallersUnchecked"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "Nameservers cannot ask a manager who is calling, and answer anyone. Run dns-manager doctor."}
        - alert: WorkspaceDNSForwardingLoop
          expr: increase(workspacedns_server_forwarding_loops_total{ {{- $here -}} }[10m]) > 0
          labels: {severity: warning}
          annotations: {summary: "{{ $pod }} gets its own queries back from an upstream."}
{{- end }}
