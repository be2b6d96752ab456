# Every target installs what it needs: Python under tutti's own cache, the rest under .cache.

GOLANGCI_LINT_VERSION := v2.15.0

# One static build serves tests, images and releases, so dependencies compile once.
export CGO_ENABLED := 0

TUTTI := bin/tutti
DEV := .cache/dev
FMS := .cache/fms/.installed
GOLANGCI_LINT := .cache/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
# The tools are laid over the environment that users get, so the tests run in exactly that.
PYTHON = PYTHONPATH="$(CURDIR)/$(DEV)" "$$($(TUTTI) env)"
# Processes for Python's tests: `auto` is decided in trainer/tests/conftest.py, and 0 runs them in pytest's own.
TEST_WORKERS := auto

.PHONY: chaos build test test-quick test-quick-go test-quick-python test-go test-python python-test-tools test-compat lint lock bench bench-trainer bench-post-training bench-images bench-count bench-scale bench-faults e2e-full e2e-local dev-tools

build:
	go build -o $(TUTTI) ./cmd/tutti

-include mk/*.mk

dev-tools: build
	@cmp -s trainer/requirements-dev.txt $(DEV)/.installed || { \
		rm -rf $(DEV) && \
		"$$($(TUTTI) env --uv)" pip install --quiet --python "$$($(TUTTI) env)" --target $(DEV) --no-deps --compile-bytecode \
			--requirement trainer/requirements-dev.txt && \
		cp trainer/requirements-dev.txt $(DEV)/.installed; }

# The tools are installed first and one at a time, since apt and micromamba each take a lock.
test: test-tools python-test-tools
	@$(MAKE) --no-print-directory --keep-going --jobs=2 $(addprefix --old-file=,$^) test-go test-python

# The loop for contributors. A test skips itself when it would start a server or a Python process: see testserver.Slow
# and trainer/tests/quick.py.
test-quick:
	@$(MAKE) --no-print-directory --jobs=2 test-quick-go test-quick-python

test-quick-go:
	go test -short ./...

test-quick-python: dev-tools
	$(PYTHON) -m pytest --quick -q -rfE -m "not slow and not heavy"

# `make lint` has vet's checks. The time limit is for one package, on cores that Python's tests use too.
# GOGC trades memory for time in the compiler, the linker and the API servers.
test-go: test-tools
	GOGC=300 go test -vet=off -timeout 30m ./...

python-test-tools: dev-tools

# A file stays on one worker, so that its fixtures are made once.
test-python: python-test-tools
	$(PYTHON) -m pytest -m "not slow" --numprocesses $(TEST_WORKERS) --dist loadfile --no-loadscope-reorder

# The oldest PyTorch on the newest Python.
test-compat: build
	test/compat

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

lint: dev-tools $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	PYTHONPATH="$(CURDIR)/$(DEV):$(CURDIR)/trainer" $(DEV)/bin/lint-imports --no-cache
	$(PYTHON) -m mypy

lock: build
	cd trainer && for kind in "" -llamafactory; do \
		"$$(../$(TUTTI) env --uv)" pip compile --quiet --upgrade --universal --python-version 3.11 \
			--no-header --no-annotate requirements$$kind.txt --output-file constraints$$kind.txt >/dev/null || exit; done
	cd trainer && pins=$$("$$(../$(TUTTI) env --uv)" pip compile --quiet --universal --python-version 3.11 \
		--no-header --no-annotate requirements-serve.txt requirements-serve-tests.txt --constraint constraints.txt) && \
		echo "$$pins" | awk -F== 'NR == FNR { pinned[$$1]; next } !($$1 in pinned)' constraints.txt - >constraints-serve.txt

e2e-full: e2e-local

e2e-local: dev-tools
	$(PYTHON) -m pytest -m "slow and not ray"

chaos: dev-tools
	TUTTI_CHAOS_FAULTS=100 $(PYTHON) -m pytest -k test_chaos

bench: bench-trainer bench-post-training bench-images bench-count bench-scale bench-faults bench-operator

$(FMS): bench/trainer/requirements-fms.txt | build
	rm -rf $(@D)
	"$$($(TUTTI) env --uv)" venv --quiet --no-project --python '>=3.11,<3.13' $(@D)
	"$$($(TUTTI) env --uv)" pip install --quiet --python $(@D) --compile-bytecode --requirement $<
	touch $@

bench-trainer: dev-tools $(FMS)
	$(PYTHON) bench/trainer/compare.py $(BENCH_FLAGS)

bench-post-training: dev-tools
	$(PYTHON) bench/trainer/post_training.py $(BENCH_FLAGS)

bench-images: dev-tools
	$(PYTHON) bench/trainer/images.py $(BENCH_FLAGS)

bench-count: dev-tools
	PYTHONPATH="$(CURDIR)/$(DEV):$(CURDIR)/trainer" "$$($(TUTTI) env)" bench/trainer/count.py $(BENCH_FLAGS)

bench-scale: dev-tools
	$(PYTHON) bench/trainer/scale.py $(BENCH_FLAGS)

bench-faults: dev-tools
	$(PYTHON) bench/trainer/faults.py $(BENCH_FLAGS)
