# Archives, and the checks of a release. See docs/architecture.md.

GORELEASER_VERSION := v2.18.2
GORELEASER := $(CURDIR)/.cache/goreleaser-$(GORELEASER_VERSION)/goreleaser
FUZZ_TIME := 30s

.PHONY: dist e2e-release fuzz

e2e-full: e2e-release

$(GORELEASER):
	GOBIN="$(@D)" go install github.com/goreleaser/goreleaser/v2@$(GORELEASER_VERSION)

dist: $(GORELEASER) ## Build the archives of a tagged commit into dist/, and publish nothing
	$(GORELEASER) release --clean --skip=publish

e2e-release: $(GORELEASER) ## Run the quickstart from `go install` and from an archive
	test/release $(GORELEASER)

fuzz: ## Fuzz each parser for FUZZ_TIME
	for file in $$(git ls-files '*/fuzz_test.go'); do \
		go test "./$${file%/*}" -run '^$$' -fuzz . -fuzztime $(FUZZ_TIME) || exit; done
