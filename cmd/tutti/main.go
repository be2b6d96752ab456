// Command tutti takes an LLM from data to a fine-tune.
package main

import (
	"os"

	"tutti.dev/tutti/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
