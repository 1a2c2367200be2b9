# Adoption in stages: only namespaces that you also label dns=workspace, and nothing is hidden yet.
source: labels
namespaceSelector: dns=workspace
defaults:
  unmapped: Forward
