# The files that are made from the table of recipe keys, in internal/recipe/keys.

.PHONY: generate lint-keys

generate:
	go run ./internal/recipe/keys/generate

lint: lint-keys

lint-keys:
	go run ./internal/recipe/keys/generate -check
