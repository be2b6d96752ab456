# The benchmark of preparing data. See docs/data.md.

.PHONY: bench-data

bench: bench-data

bench-data: dev-tools ## Prepare 200,000 chats beside TRL; BENCH_FLAGS go to the benchmark
	$(PYTHON) bench/data/preparation.py --tutti $(TUTTI) $(BENCH_FLAGS)
