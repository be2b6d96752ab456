# The tests of staging run against a real S3 server, and its benchmark beside rclone. See docs/stage.md.
STAGE_TOOLS := $(CURDIR)/.cache/stage-tools

.PHONY: stage-tools bench-stage

stage-tools: ## Install SeaweedFS and rclone from conda-forge
	@[ -x "$(STAGE_TOOLS)/bin/weed" ] && [ -x "$(STAGE_TOOLS)/bin/rclone" ] && exit 0; \
	command -v micromamba >/dev/null || { echo "no micromamba: the S3 tests need weed on the PATH"; exit 0; }; \
	rm -rf "$(STAGE_TOOLS)"; \
	micromamba create --quiet --yes --prefix "$(STAGE_TOOLS)" --override-channels -c conda-forge seaweedfs=4.18 rclone=1.73

test-tools python-test-tools e2e e2e-full: stage-tools

bench: bench-stage

bench-stage: build stage-tools ## Copy a 2 GiB file to and from S3 beside rclone; BENCH_FLAGS go to the benchmark
	go run ./bench/stage -tutti $(TUTTI) $(BENCH_FLAGS)
