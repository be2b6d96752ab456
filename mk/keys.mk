# The files that are made from the table of recipe keys, in internal/recipe/keys, and from the commands' help.

.PHONY: generate lint-keys

generate:
	go run ./internal/recipe/keys/generate
	go test ./internal/cli -run TestTheReference -update

lint: lint-keys

lint-keys:
	go run ./internal/recipe/keys/generate -check
