# The test cluster, and what runs on it. See docs/test-cluster.md.

.PHONY: cluster-up cluster-down e2e e2e-full bench-operator

cluster-up: ## Start a two-node Kubernetes cluster in network namespaces (needs root)
	test/cluster/up

cluster-down: ## Stop that cluster and remove its state
	test/cluster/down

e2e: ## Run the operator and real PyTorch on that cluster; E2E_FLAGS go to the tests
	test/e2e/run $(E2E_FLAGS)

e2e-full: ## Like e2e, with the slowest suites too
	test/cluster/selftest
	test/e2e/run -full $(E2E_FLAGS)

bench-operator: ## Measure the operator beside Kubeflow's; BENCH_FLAGS go to the benchmark
	bench/operator/run $(BENCH_FLAGS)
