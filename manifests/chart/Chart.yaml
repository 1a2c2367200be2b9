apiVersion: v2
name: workspace-dns
description: A nameserver for each tenant of a shared Kubernetes cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [dns, multi-tenancy]
annotations:
  artifacthub.io/license: Apache-2.0
