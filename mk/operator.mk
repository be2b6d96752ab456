# The operator's tests need kube-apiserver, etcd and kubectl. internal/testserver looks for them in the same places.
ENVTEST := $(CURDIR)/.cache/envtest
ENVTEST_KUBERNETES := 1.34
SETUP_ENVTEST := sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3

CONTROLLER_GEN := go tool -modfile=test/tools/controller-gen/go.mod controller-gen
DEEP_COPIES := $(CONTROLLER_GEN) object paths=./api/v1 output:stdout
CRD := $(CONTROLLER_GEN) crd:generateEmbeddedObjectMeta=true paths=./api/v1 output:stdout | go run ./internal/platform/install/crdpatch

.PHONY: test-tools manifests lint-generated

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

manifests: ## Regenerate the deep copies and deploy/, after a change to api/v1 or deploy/templates
	$(CONTROLLER_GEN) object paths=./api/v1
	crd=$$($(CRD)) && printf '%s\n' "$$crd" >deploy/crd.yaml
	go test ./internal/platform/install -run TestDeployIsCurrent -update

lint: lint-generated

lint-generated: ## Check that controller-gen's files are current
	@$(DEEP_COPIES) | diff -u api/v1/zz_generated.deepcopy.go - && $(CRD) | diff -u deploy/crd.yaml - || \
		{ echo 'the generated files are out of date: run `make manifests`'; exit 1; }
