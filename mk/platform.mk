# The tests of the Helm chart and of the alerts use the real tools. See docs/operator.md.
PLATFORM_TOOLS := $(CURDIR)/.cache/platform-tools
PROMTOOL := $(CURDIR)/.cache/promtool

.PHONY: helm promtool

test-tools: helm promtool
e2e e2e-full: helm

helm: ## Install Helm from conda-forge
	@[ -x "$(PLATFORM_TOOLS)/bin/helm" ] && exit 0; \
	command -v micromamba >/dev/null || { echo "no micromamba: some tests need helm on the PATH"; exit 0; }; \
	rm -rf "$(PLATFORM_TOOLS)"; \
	micromamba create --quiet --yes --prefix "$(PLATFORM_TOOLS)" --override-channels -c conda-forge kubernetes-helm=4.2

# conda-forge's Prometheus comes without promtool. The package is only unpacked, since installing it starts a server.
promtool: ## Take promtool from Debian's package of Prometheus
	@[ -x "$(PROMTOOL)/usr/bin/promtool" ] && exit 0; \
	command -v apt-get >/dev/null || { echo "no apt-get: a test needs promtool on the PATH"; exit 0; }; \
	[ "$$(id -u)" != 0 ] || apt-get update -qq; \
	rm -rf "$(PROMTOOL)" && mkdir -p "$(PROMTOOL)" && cd "$(PROMTOOL)" && \
	apt-get download -qq -o APT::Sandbox::User="$$(id -un)" prometheus && dpkg --extract prometheus_*.deb . && rm prometheus_*.deb
