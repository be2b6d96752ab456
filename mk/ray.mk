# Tests and benchmarks on a real Ray cluster. See docs/ray.md.

.PHONY: e2e-ray bench-ray

e2e-full: e2e-ray
bench: bench-ray

# Nothing can be downloaded from inside the cluster's network.
e2e-ray: dev-tools stage-tools ## Run on a Ray head with two workers
	$(TUTTI) env --llamafactory >/dev/null
	python="$$($(TUTTI) env)" && PYTHONPATH="$(CURDIR)/$(DEV)" test/ray/with "$$python" -m pytest -m ray

bench-ray: build ## Measure what tutti adds to `ray job submit`
	test/ray/with python3 bench/ray/overhead.py $(BENCH_FLAGS)
