# The operator's tests need kube-apiserver, etcd and kubectl. internal/testserver looks for them in the same places.
ENVTEST := $(CURDIR)/.cache/envtest
ENVTEST_KUBERNETES := 1.34
SETUP_ENVTEST := sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3

.PHONY: test-tools manifests

# With the marker, an installation that was interrupted starts again.
test-tools: ## Install the API server that the operator's tests run against
	@set -e; \
	[ ! -e "$(ENVTEST).partial" ] || rm -rf "$(ENVTEST)"; \
	missing=; \
	for tool in kube-apiserver etcd kubectl; do \
	  PATH="$${KUBEBUILDER_ASSETS:+$$KUBEBUILDER_ASSETS:}$(ENVTEST)/bin:$$PATH" command -v $$tool >/dev/null || missing="$$missing $$tool"; \
	done; \
	[ -n "$$missing" ] || exit 0; \
	echo "installing$$missing into $(ENVTEST)"; \
	rm -rf "$(ENVTEST)"; mkdir -p "$(CURDIR)/.cache"; touch "$(ENVTEST).partial"; \
	if command -v micromamba >/dev/null && micromamba create --quiet --yes --prefix "$(ENVTEST)" --override-channels -c conda-forge \
	  kubernetes-server=$(ENVTEST_KUBERNETES) kubernetes-client=$(ENVTEST_KUBERNETES) etcd; then :; else \
	  rm -rf "$(ENVTEST)"; mkdir -p "$(ENVTEST)/bin"; \
	  assets=$$(go run $(SETUP_ENVTEST) use $(ENVTEST_KUBERNETES).x --print path); \
	  cp "$$assets"/* "$(ENVTEST)/bin"; \
	fi; \
	rm "$(ENVTEST).partial"

manifests: ## Regenerate deploy/ from internal/install
	go test ./internal/install -run TestDeployIsCurrent -update
