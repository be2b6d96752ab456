// Package examples gives `tutti init` the quickstart.
package examples

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

var (
	//go:embed quickstart.yaml
	recipe []byte
	//go:embed data/pirate.jsonl
	rows []byte
)

// Starter is where the quickstart's files are.
type Starter struct {
	Recipe string `json:"recipe"`
	Data   string `json:"data"`
	Schema string `json:"schema"`
}

const schemaFile = "tutti.schema.json"

// WriteStarter writes the quickstart into dir, with the JSON Schema by which an editor completes it. If one of its
// files exists, it writes none and returns fs.ErrExist.
func WriteStarter(dir string, schema []byte) (Starter, error) {
	s := Starter{
		filepath.Join(dir, "recipe.yaml"),
		filepath.Join(dir, "data", "pirate.jsonl"),
		filepath.Join(dir, schemaFile),
	}
	for _, path := range []string{s.Recipe, s.Data, s.Schema} {
		if _, err := os.Lstat(path); err == nil {
			return s, fmt.Errorf("%s: %w; name another folder, as in `tutti init pirate`", path, fs.ErrExist)
		}
	}
	if err := os.MkdirAll(filepath.Dir(s.Data), 0o755); err != nil {
		return s, err
	}
	text := append([]byte("# yaml-language-server: $schema=./"+schemaFile+"\n"), recipe...)
	return s, errors.Join(
		os.WriteFile(s.Data, rows, 0o644), os.WriteFile(s.Schema, schema, 0o644), os.WriteFile(s.Recipe, text, 0o644))
}
