# For `promtool test rules`. Each alert must fire for its own series, and for none of the others.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'workspacedns_manager_leader{namespace="home"}', values: 0x20}
      - {series: 'workspacedns_manager_leader{namespace="other"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="a", condition="Ready", reason="Starting"}', values: 1x14 stale}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="a", condition="Ready", reason="Crashing"}', values: _x15 1x5}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="empty", condition="Ready", reason="NoNamespaces"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="new", condition="Ready", reason="Starting"}', values: _x15 1x5}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="b", condition="UpToDate", reason="Stalled"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="waiting", condition="UpToDate", reason="Waiting"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="c", condition="MappingCurrent", reason="Behind"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="d", condition="PodsServed", reason="PodsUnserved"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_problem{namespace="home", workspace="e", condition="AnnotationAccepted", reason="InvalidAnnotation"}', values: 1x20}
      - {series: 'workspacedns_manager_workspace_gated_pods{namespace="home", workspace="f"}', values: 1x20}
      - {series: 'workspacedns_manager_webhook_missing{namespace="home"}', values: 1x20}
      - {series: 'workspacedns_manager_admissions_total{namespace="home", result="denied"}', values: 0+1x20}
      - {series: 'workspacedns_manager_reconcile_errors_total{namespace="home"}', values: 0+1x20}
      - {series: 'workspacedns_server_upstream_healthy{namespace="home", pod="pool", upstream="192.0.2.1:53"}', values: 0x20}
      - {series: 'workspacedns_server_queries_total{namespace="home", pod="pool", workspace="g", code="SERVFAIL"}', values: 0+10x20}
      - {series: 'workspacedns_server_queries_total{namespace="home", pod="pool", workspace="busy", code="SERVFAIL"}', values: 0+10x20}
      - {series: 'workspacedns_server_queries_total{namespace="home", pod="pool", workspace="busy", code="NOERROR"}', values: 0+999x20}
      - {series: 'workspacedns_server_forwarding_loops_total{namespace="home", pod="own", workspace="h"}', values: 0+1x20}
      - {series: 'workspacedns_server_manager_unreachable{namespace="home", pod="pool"}', values: 1x20}
    alert_rule_test:
      - alertname: WorkspaceDNSNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No dns-manager leads, so new workspaces get no nameserver. Run dns-manager doctor."}
      - alertname: WorkspaceDNSNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, workspace: a}
            exp_annotations: {summary: "Workspace a has no ready nameserver. Run dns-manager doctor."}
      - alertname: WorkspaceDNSRolloutStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, workspace: b}
            exp_annotations: {summary: "The upgrade of workspace b has stalled: its new pods crash or do not start."}
      - alertname: WorkspaceDNSNameserverBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, workspace: c}
            exp_annotations: {summary: "A nameserver of workspace c no longer follows its mapping. Run dns-manager doctor."}
      - alertname: WorkspaceDNSPodsUnserved
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, workspace: d}
            exp_annotations: {summary: "Pods of workspace d do not ask its nameserver. Run dns-manager doctor."}
      - alertname: WorkspaceDNSSettingsIgnored
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, workspace: e, reason: InvalidAnnotation}
            exp_annotations: {summary: "Workspace e lacks a name or setting that was asked for. Run dns-manager doctor."}
      - alertname: WorkspaceDNSPodsWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, workspace: f}
            exp_annotations: {summary: "Pods keep waiting for the DNS of workspace f. Run dns-manager doctor."}
      - alertname: WorkspaceDNSWebhookMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The webhook is not called, so new pods get the host's DNS. Run dns-manager doctor."}
      - alertname: WorkspaceDNSPodsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The webhook keeps refusing pods. Run dns-manager doctor."}
      - alertname: WorkspaceDNSReconcileErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "dns-manager keeps failing to write. Read its log."}
      - alertname: WorkspaceDNSUpstreamDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: home, pod: pool, upstream: "192.0.2.1:53"}
            exp_annotations: {summary: "Pod pool gets no reply from 192.0.2.1:53."}
      - alertname: WorkspaceDNSServerFailures
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pod: pool, workspace: g}
            exp_annotations: {summary: "Pod pool of workspace g fails more than 5% of its queries. Run dns-manager lookups."}
      - alertname: WorkspaceDNSForwardingLoop
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: home, pod: own, workspace: h}
            exp_annotations: {summary: "Pod own of workspace h gets its own queries back from an upstream."}
      - alertname: WorkspaceDNSCallersUnchecked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Nameservers cannot ask a manager who is calling, and answer anyone. Run dns-manager doctor."}
