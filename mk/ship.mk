# What the tests of exporting and pushing need. See docs/shipping.md.
OLLAMA := $(CURDIR)/.cache/ollama
OCI_REGISTRY := $(CURDIR)/.cache/oci-registry

.PHONY: ollama oci-registry bench-merge

python-test-tools e2e-local: ollama
test-tools e2e-full: oci-registry
bench: bench-merge

# tutti installs llama.cpp by itself, as it does for users.
ollama: ## Install Ollama from conda-forge
	@[ -x "$(OLLAMA)/bin/ollama" ] && exit 0; \
	command -v micromamba >/dev/null || { echo "no micromamba: the GGUF tests are skipped"; exit 0; }; \
	rm -rf "$(OLLAMA)"; \
	micromamba create --quiet --yes --prefix "$(OLLAMA)" --override-channels -c conda-forge 'ollama=0.24=cpu*'

# The package is only unpacked, since installing it starts a server.
oci-registry: ## Take the CNCF's registry from Debian's package
	@[ -x "$(OCI_REGISTRY)/usr/bin/docker-registry" ] && exit 0; \
	command -v apt-get >/dev/null || { echo "no apt-get: some tests need docker-registry on the PATH"; exit 0; }; \
	[ "$$(id -u)" != 0 ] || apt-get update -qq; \
	rm -rf "$(OCI_REGISTRY)" && mkdir -p "$(OCI_REGISTRY)" && cd "$(OCI_REGISTRY)" && \
	apt-get download -qq -o APT::Sandbox::User="$$(id -un)" docker-registry && dpkg --extract *.deb . && rm *.deb

bench-merge: dev-tools ## Measure the memory that merging an adapter takes; BENCH_FLAGS go to the benchmark
	$(PYTHON) bench/export/merge_memory.py $(BENCH_FLAGS)
