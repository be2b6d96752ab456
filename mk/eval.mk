# See docs/evaluation.md.
HARNESS := .cache/harness
HARNESS_PACKAGE = $(shell sed -n 's/^const harnessPackage = "\(.*\)"/\1/p' internal/model/evaluate/evaluate.go)

.PHONY: harness-tools bench-eval bench-forgetting

e2e-local: harness-tools
bench: bench-eval

harness-tools: build
	@[ -e "$(HARNESS)/.installed-$(HARNESS_PACKAGE)" ] || { \
		$(UV) venv --quiet --clear --no-project --python "$$($(TUTTI) env)" $(HARNESS) && \
		$(UV) pip install --quiet --python $(HARNESS) --requirement trainer/requirements.txt \
			--constraint trainer/constraints.txt $(HARNESS_PACKAGE) && \
		touch "$(HARNESS)/.installed-$(HARNESS_PACKAGE)"; }

bench-eval: harness-tools serve-tools ## Time tutti's batched answers beside the server's and the harness's
	TUTTI_PYTHON="$(CURDIR)/$(HARNESS)/bin/python" PYTHONPATH="$(CURDIR)/$(SERVE_TOOLS)" $(HARNESS)/bin/python bench/eval/answers.py $(BENCH_FLAGS)

bench-forgetting: build ## Train the router with and without each cure, and measure what it forgets
	"$$($(TUTTI) env)" bench/eval/forgetting.py $(BENCH_FLAGS)
