# The tests of the Helm chart and of the alerts use the real tools. See docs/operator.md.
PLATFORM_TOOLS := $(CURDIR)/.cache/platform-tools

.PHONY: platform-tools

test-tools e2e e2e-full: platform-tools

platform-tools: ## Install helm and promtool from conda-forge
	@[ -x "$(PLATFORM_TOOLS)/bin/helm" ] && [ -x "$(PLATFORM_TOOLS)/bin/promtool" ] && exit 0; \
	command -v micromamba >/dev/null || { echo "no micromamba: some tests need helm and promtool on the PATH"; exit 0; }; \
	rm -rf "$(PLATFORM_TOOLS)"; \
	micromamba create --quiet --yes --prefix "$(PLATFORM_TOOLS)" --override-channels -c conda-forge kubernetes-helm=4.2 prometheus=2.34
