# The tests of OpenEnv start that project's own server. See docs/tools.md.
OPENENV := .cache/openenv

.PHONY: openenv-tools bench-tools

# Without Gradio and the rest of what only its web interface and its command need.
openenv-tools: build
	@cmp -s trainer/requirements-openenv.txt $(OPENENV)/.installed || { \
		rm -rf $(OPENENV) && \
		$(UV) pip install --quiet --python "$$($(TUTTI) env)" --target $(OPENENV) --compile-bytecode \
			--requirement trainer/requirements-openenv.txt && \
		$(UV) pip install --quiet --python "$$($(TUTTI) env)" --target $(OPENENV) --no-deps openenv==0.10.0 && \
		cp trainer/requirements-openenv.txt $(OPENENV)/.installed; }

python-test-tools: openenv-tools

bench: bench-tools

bench-tools: dev-tools ## Time GRPO with a slow tool beside TRL; BENCH_FLAGS go to the benchmark
	$(PYTHON) bench/trainer/tool_steps.py $(BENCH_FLAGS)
