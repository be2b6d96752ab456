# Archives, and the checks of a release. See docs/architecture.md.

GORELEASER_VERSION := 2.11.2
GORELEASER_HOME := $(CURDIR)/.cache/goreleaser-$(GORELEASER_VERSION)
GORELEASER := $(GORELEASER_HOME)/bin/goreleaser
FUZZ_TIME := 30s

.PHONY: dist e2e-release fuzz

e2e-full: e2e-release

$(GORELEASER):
	micromamba create --quiet --yes --prefix "$(GORELEASER_HOME)" --override-channels -c conda-forge goreleaser=$(GORELEASER_VERSION)

dist: $(GORELEASER) ## Build the archives of a tagged commit into dist/, and publish nothing
	$(GORELEASER) release --clean

e2e-release: $(GORELEASER) ## Run the quickstart from `go install` and from an archive
	test/release $(GORELEASER)

# By default Go spends up to a minute shrinking each new input, and tries nothing else meanwhile.
fuzz: ## Fuzz each parser for FUZZ_TIME
	for file in $$(git ls-files '*/fuzz_test.go'); do \
		go test "./$${file%/*}" -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) -fuzzminimizetime 20x || exit; done
