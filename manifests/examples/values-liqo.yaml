# On a Liqo provider: each consumer cluster is a workspace, and its offloaded namespaces get their original names back.
source: liqo
