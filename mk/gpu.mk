# The benchmark against TRL and Unsloth on a GPU, and its bundle for a machine with no network. See docs/gpu-benchmark.md.

# The machine that the bundle is for: its Python, its PyTorch's CUDA release, and the wheels that its system can load.
GPU_PYTHON := 3.12
GPU_CUDA := 13.0
GPU_PLATFORM := x86_64-manylinux_2_28
# Libraries that it has already, such as numpy pandas pyarrow, which then stay out.
GPU_INSTALLED :=
GPU_BUNDLE := dist/tutti-gpu.tar.xz
GPU_LIMIT_MB := 50
# The interpreter and the PyTorch of the rehearsal.
REHEARSAL_PYTHON = $$($(TUTTI) env)
REHEARSAL_TORCH = $(shell sed -n 's/^torch==//p' trainer/constraints.txt)
UNSLOTH := .cache/unsloth/site-packages/.installed

.PHONY: bench-gpu gpu-bundle e2e-gpu-bundle

e2e-full: e2e-gpu-bundle

$(UNSLOTH): bench/gpu/requirements-unsloth.txt | build
	rm -rf $(@D)
	"$$($(TUTTI) env --uv)" pip install --quiet --python "$$($(TUTTI) env)" --target $(@D) --no-deps --requirement $<
	touch $@

bench-gpu: dev-tools $(UNSLOTH) ## Time tutti, TRL and Unsloth on one GPU; BENCH_FLAGS go to the benchmark
	PYTHONPATH="$(CURDIR)/$(DEV):$(CURDIR)/bench/trainer" "$$($(TUTTI) env)" bench/gpu/benchmark.py \
		--unsloth $(dir $(UNSLOTH)) --out "dist/gpu-results-$$(date +%Y%m%d-%H%M%S)" $(BENCH_FLAGS)

gpu-bundle: build ## Pack bench-gpu and selftest for a machine that has only PyTorch
	"$$($(TUTTI) env)" bench/gpu/bundle.py "$(GPU_BUNDLE)" --uv "$$($(TUTTI) env --uv)" --limit-mb $(GPU_LIMIT_MB) \
		--python $(GPU_PYTHON) --cuda $(GPU_CUDA) --platform $(GPU_PLATFORM) --installed $(GPU_INSTALLED)

e2e-gpu-bundle: build ## Make a bundle, and run it on the CPU with no network and only PyTorch
	$(MAKE) gpu-bundle GPU_BUNDLE=dist/tutti-gpu-rehearsal.tar.xz \
		GPU_PYTHON="$$("$(REHEARSAL_PYTHON)" -c 'import sys; print(*sys.version_info[:2], sep=".")')"
	bench/gpu/rehearse dist/tutti-gpu-rehearsal.tar.xz "$(REHEARSAL_PYTHON)" $(REHEARSAL_TORCH)
