# The Grafana dashboard's rows and panels, which templates/dashboard.yaml lays out. A panel is a time series unless it
# gives a type. In a query, FLEET selects one installation's series, and ONE those of one workspace.
- row: Fleet
  panels:
    - title: Workspaces
      queries:
        "{{state}}": max by (state) (workspacedns_manager_workspaces{FLEET})
        previews: count(max by (workspace) (workspacedns_manager_workspace_info{FLEET, base!=""}))
    - title: Rollout
      queries:
        "{{state}}": max by (state) (workspacedns_manager_rollout_workspaces{FLEET})
    - title: Conditions that are not true
      type: table
      queries:
        "": max by (workspace, condition, reason) (workspacedns_manager_workspace_problem{FLEET})
    - title: Queries by response code
      unit: reqps
      queries:
        "{{code}}": sum by (code) (rate(workspacedns_server_queries_total{FLEET}[$__rate_interval]))
    - title: Busiest workspaces
      unit: reqps
      queries:
        "{{workspace}}": topk(10, sum by (workspace) (rate(workspacedns_server_queries_total{FLEET}[$__rate_interval])))
    - title: Workspaces with most SERVFAIL
      unit: reqps
      queries:
        "{{workspace}}": topk(10, sum by (workspace) (rate(workspacedns_server_queries_total{FLEET, code="SERVFAIL"}[$__rate_interval])))
    - title: Upstream latency, 99th percentile
      unit: s
      queries:
        "{{upstream}}": histogram_quantile(0.99, sum by (upstream, le) (rate(workspacedns_server_upstream_duration_seconds_bucket{FLEET}[$__rate_interval])))
    - title: Pods that get no reply from an upstream
      queries:
        "{{upstream}}": sum by (upstream) (1 - workspacedns_server_upstream_healthy{FLEET})
    - title: Manager
      unit: ops
      queries:
        writes: sum(rate(workspacedns_manager_writes_total{FLEET}[$__rate_interval]))
        errors: sum(rate(workspacedns_manager_reconcile_errors_total{FLEET}[$__rate_interval]))
- row: Webhook
  panels:
    - title: Requests by result
      unit: reqps
      queries:
        "{{result}}": sum by (result) (rate(workspacedns_manager_admissions_total{FLEET}[$__rate_interval]))
    - title: Latency, 99th percentile
      unit: s
      queries:
        latency: histogram_quantile(0.99, sum by (le) (rate(workspacedns_manager_admission_duration_seconds_bucket{FLEET}[$__rate_interval])))
    - title: Waiting pods
      queries:
        in admission: sum(workspacedns_manager_admissions_waiting{FLEET})
        at the gate: max(workspacedns_manager_gated_pods{FLEET})
        at the gate of {{workspace}}: topk(5, max by (workspace) (workspacedns_manager_workspace_gated_pods{FLEET}))
- row: Workspace $workspace
  panels:
    - title: Queries by response code
      description: Most NXDOMAIN is the search path at work. `dns-manager lookups` lists the names that really fail.
      unit: reqps
      queries:
        "{{code}}": sum by (code) (rate(workspacedns_server_queries_total{ONE}[$__rate_interval]))
    - title: Where answers come from
      unit: reqps
      queries:
        "{{outcome}}": sum by (outcome) (rate(workspacedns_server_queries_total{ONE}[$__rate_interval]))
        dropped: sum(rate(workspacedns_server_dropped_packets_total{ONE}[$__rate_interval]))
    - title: Conditions that are not true
      type: table
      queries:
        "": max by (condition, reason) (workspacedns_manager_workspace_problem{ONE})
    - title: Queries waiting for an upstream
      queries:
        "{{pod}}": workspacedns_server_queries_in_flight{ONE}
    - title: Cache
      unit: bytes
      queries:
        "{{pod}}": workspacedns_server_cache_bytes{ONE}
    - title: Mapping entries
      queries:
        "{{pod}}": workspacedns_server_mapping_entries{ONE}
- row: Callers and outside names
  panels:
    - title: Queries refused to other workspaces' pods
      unit: reqps
      queries:
        refused: sum(rate(workspacedns_server_queries_total{FLEET, outcome="refused"}[$__rate_interval])) or vector(0)
    - title: Pods that cannot ask a manager who is calling
      queries:
        pods: sum(workspacedns_server_manager_unreachable{FLEET})
    - title: Workspaces with most queries for names that are not listed
      unit: reqps
      queries:
        "{{workspace}} {{mode}}": topk(10, sum by (workspace, mode) (rate(workspacedns_server_unlisted_queries_total{FLEET}[$__rate_interval])))
    - title: Queries left out of the log
      unit: reqps
      queries:
        "{{workspace}}": topk(10, sum by (workspace) (rate(workspacedns_server_unlogged_queries_total{FLEET}[$__rate_interval])))
