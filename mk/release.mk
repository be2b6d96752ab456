# Archives and wheels, and the checks of a release. See docs/architecture.md.

GORELEASER_VERSION := 2.11.2
SYFT_VERSION := 1.44.0
RELEASE_TOOLS := $(CURDIR)/.cache/goreleaser-$(GORELEASER_VERSION)-syft-$(SYFT_VERSION)
GORELEASER := $(RELEASE_TOOLS)/bin/goreleaser
TAG = $(shell git describe --tags --exact-match)
FUZZ_TIME := 30s

.PHONY: dist push-image e2e-release fuzz

e2e-full: e2e-release

$(GORELEASER):
	micromamba create --quiet --yes --prefix "$(RELEASE_TOOLS)" --override-channels -c conda-forge \
		goreleaser=$(GORELEASER_VERSION) syft=$(SYFT_VERSION)

dist: $(GORELEASER) helm build ## Build the release of a tagged commit into dist/, and publish nothing
	PATH="$(RELEASE_TOOLS)/bin:$(PLATFORM_TOOLS)/bin:$$PATH" UV="$$($(TUTTI) env --uv)" \
		goreleaser release --clean $(DIST_FLAGS)
	cp .cache/charts/tutti-$(TAG:v%=%).tgz dist/

# The image holds the archives' own binaries, so their SBOMs describe it too.
push-image: ## Push the binaries of `make dist` as IMAGE, under the commit's tag
	@[ -n "$(IMAGE)" ] || { echo "name the image, as in: make push-image IMAGE=registry.example.com/team/tutti"; exit 2; }
	go run ./cmd/tutti image --push --tag "$(IMAGE):$(TAG)" --arch amd64,arm64 \
		--binary dist/tutti_linux_amd64*/tutti --binary dist/tutti_linux_arm64*/tutti >dist/image.txt
	@cat dist/image.txt

e2e-release: $(GORELEASER) helm ## Make a release in a clone, push its image, and run the quickstart from it
	test/release

# By default Go spends up to a minute shrinking each new input, and tries nothing else meanwhile.
fuzz: ## Fuzz each parser for FUZZ_TIME
	for file in $$(git ls-files '*/fuzz_test.go'); do \
		go test "./$${file%/*}" -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 20x || exit; done
