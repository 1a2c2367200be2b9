IMAGE ?= localhost/workspace-dns:$(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)
FUZZ_SECONDS ?= 600
CLUSTER := tests/cluster/cluster
# Tests and benchmarks get a cluster of their own, and leave a demo's alone.
SCRATCH_CLUSTER := WORKSPACE_DNS_CLUSTER=$${TMPDIR:-/tmp}/workspace-dns-scratch-$$$$ $(CLUSTER)

.PHONY: help demo demo-down test tools lint unit api e2e e2e-long bench mutants fuzz audit image chart manifests
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: ## Start a local cluster and show two workspaces, a preview and a sandbox on it (needs root)
	@scripts/demo

demo-down: ## Remove the demo's cluster
	$(CLUSTER) down

test: tools lint unit api e2e ## Run the lints and the three tiers of tests below (needs root)

tools: ## Fetch the programs that the tests need
	@scripts/tools lint api cluster test >/dev/null

lint: ## Run rustfmt, clippy, shellcheck and helm lint, and check the generated manifests
	cargo fmt --all --check
	@# rustfmt skips a whole statement if one line of it cannot be made to fit.
	! grep -rnE '.{121}' --include='*.rs' --exclude-dir=target .
	cargo check --locked --workspace
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	PATH="$$(scripts/tools lint):$$PATH" && \
		shellcheck -x .ci/run scripts/* tests/run tests/run-api tests/cluster/api-servers tests/cluster/cluster tests/cluster/*.sh
	for helm in helm helm3/helm; do "$$(scripts/tools lint)/$$helm" lint --strict --quiet manifests/chart || exit; done
	scripts/manifests --check

unit: ## Run the tests that need neither root nor a cluster
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-6} cargo test --locked --workspace

api: ## Run the tests that need an API server and no pod (needs no root)
	tests/run-api

e2e: ## Run the end-to-end tests on a new cluster (needs root)
	$(SCRATCH_CLUSTER) with tests/run

e2e-long: ## Run the long end-to-end tests on a new cluster (needs root)
	$(SCRATCH_CLUSTER) with tests/run --long
	tests/run-api --long

bench: $(if $(PARTS),,e2e-long) ## Run those and measure, or measure only PARTS from docs/performance.md (needs root)
	$(SCRATCH_CLUSTER) with tests/run --bench $(PARTS)

mutants: ## Check that the unit tests notice changes to the code that decides (needs cargo-mutants, and hours)
	cargo mutants --workspace --output target

fuzz: ## Fuzz the packet path (needs nightly Rust and cargo-fuzz)
	cd dns-server && cargo +nightly fuzz run packet --sanitizer none -- -dict=fuzz/packet.dict -max_total_time=$(FUZZ_SECONDS)

audit: ## Check the dependencies' advisories, licences and sources (needs cargo-deny)
	cargo deny check

image: ## Build target/workspace-dns.tar, an OCI image named IMAGE, without Docker; ARCH is amd64 or arm64
	scripts/image $(IMAGE) target/workspace-dns.tar

chart: ## Package the chart into target/, with IMAGE as its default
	scripts/chart $(IMAGE) target

manifests: ## Generate the CRD and manifests/install.yaml
	scripts/manifests
