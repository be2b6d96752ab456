package trainer

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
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
