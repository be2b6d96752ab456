package trainer

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTheArchiveHasEverySourceFile(t *testing.T) {
	packed, err := Archive()
	if err != nil {
		t.Fatal(err)
	}
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		t.Fatal(err)
	}
	err = fs.WalkDir(os.DirFS("."), "tutti_trainer", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path, "/__pycache__/") || strings.Contains(path, "/.") {
			return err
		}
		if _, err := fs.Stat(archive, path); err != nil {
			t.Errorf("no pattern in embed.go takes in %s", path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// mount lays the parts out as pods have them, and returns their paths.
func mount(t *testing.T, cut func() ([]Part, error)) (paths []string) {
	parts, err := cut()
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	for _, part := range parts {
		if size := base64.StdEncoding.EncodedLen(len(part.Archive)); size > 248<<10 {
			t.Errorf("%s takes %d bytes, which leaves its ConfigMap no room under kubectl apply", part.Folder, size)
		}
		path := filepath.Join(folder, part.Folder, ArchiveName)
		err := errors.Join(os.Mkdir(filepath.Dir(path), 0o755), os.WriteFile(path, part.Archive, 0o644))
		if err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func TestPartsFitConfigMapsAndPythonFindsThemAll(t *testing.T) {
	shares, _ := sharePackages(everyFile)
	const importAll = "import sys; sys.path.insert(0, sys.argv[1]); import tutti; " +
		"[__import__('tutti_trainer.' + n) for n in sys.argv[2:]]"
	arguments := append([]string{"-I", "-c", importAll, mount(t, Parts)[0]}, slices.Concat(shares...)[1:]...)
	if said, err := exec.Command("python3", arguments...).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, said)
	}
}

func TestTheServersPartsHaveAllThatItMayImport(t *testing.T) {
	const followImports = `
import ast, importlib.util, os, sys
modules = ["tutti_trainer.commands.agent", "tutti_trainer.commands.serve"]
sys.path.insert(0, sys.argv[1])
unused = {"tutti_trainer.shipping.push_to_hub"}  # The agent imports it only after training.
for module in modules:
    if any(os.path.exists(module.replace(".", "/") + ending) for ending in (".py", "/__init__.py")):
        for node in ast.walk(ast.parse(importlib.util.find_spec(module).loader.get_source(module))):
            if isinstance(node, ast.ImportFrom):
                modules += {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)} - set(modules) - unused
assert "tutti_trainer.data.chat.templates" in modules`
	first := mount(t, ServingParts)[0]
	if said, err := exec.Command("python3", "-I", "-c", followImports, first).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, said)
	}
}
