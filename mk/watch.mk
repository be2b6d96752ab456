# What the tests of tracking, serving and the web page need. See docs/tracking.md and docs/serving.md.
SERVE_TOOLS := .cache/serve
TRACKERS := .cache/trackers
UV = "$$($(TUTTI) env --uv)"

.PHONY: vllm-tools serve-tools tracker-tools browser bench-serve

python-test-tools e2e-local: serve-tools tracker-tools
e2e-local: vllm-tools
test-tools: browser
bench: bench-serve

# Laid over the trainer's environment, like the tools of dev-tools.
serve-tools: build
	@cmp -s trainer/constraints-serve.txt $(SERVE_TOOLS)/.installed || { \
		rm -rf $(SERVE_TOOLS) && \
		$(UV) pip install --quiet --python "$$($(TUTTI) env)" --target $(SERVE_TOOLS) --no-deps --compile-bytecode \
			--requirement trainer/constraints-serve.txt && \
		cp trainer/constraints-serve.txt $(SERVE_TOOLS)/.installed; }

# Only its parser of arguments runs without a GPU.
VLLM := .cache/vllm
VLLM_VERSION = $(shell sed -n 's/^const VLLMVersion = "\(.*\)"/\1/p' internal/k8s/defaultimage/defaultimage.go)
vllm-tools: build
	@[ -e $(VLLM)/.installed-$(VLLM_VERSION) ] || { \
		$(UV) venv --quiet --clear --no-project --python '>=3.11,<3.14' $(VLLM) && \
		$(UV) pip install --quiet --python $(VLLM) vllm==$(VLLM_VERSION) && \
		touch $(VLLM)/.installed-$(VLLM_VERSION); }

# Aim has no wheels for Python 3.13.
tracker-tools: build
	@cmp -s trainer/requirements-trackers.txt $(TRACKERS)/.installed || { \
		rm -rf $(TRACKERS) && \
		$(UV) venv --quiet --no-project --python '>=3.11,<3.13' $(TRACKERS) && \
		$(UV) pip install --quiet --python $(TRACKERS) --requirement trainer/requirements-trackers.txt && \
		cp trainer/requirements-trackers.txt $(TRACKERS)/.installed; }

# Only root on a system with apt gets one installed. Elsewhere the page's tests say what they miss.
browser:
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null || [ -n "$$CHROME_BIN" ] || \
		[ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || \
		{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null; }

bench-serve: serve-tools ## Measure tutti serve beside the bare engine; BENCH_FLAGS go to the benchmark
	PYTHONPATH="$(CURDIR)/$(SERVE_TOOLS)" "$$($(TUTTI) env)" bench/serve/throughput.py $(BENCH_FLAGS)
