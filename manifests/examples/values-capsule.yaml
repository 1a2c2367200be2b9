# Each Capsule tenant is a workspace. Its namespaces keep their names, and other tenants' do not exist.
source: capsule
defaults:
  shares:
    ingress-nginx: ingress-nginx
