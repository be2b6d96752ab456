package scratch

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	parent := t.TempDir()
	live, err := New(parent, ".draft-")
	if err != nil {
		t.Fatal(err)
	}
	defer live.Remove()
	host, _ := os.Hostname()
	long := time.Now().Add(-2 * abandonedAfter)
	stays := map[string]bool{filepath.Base(live.root): true}
	for name, c := range map[string]struct {
		host       string
		old, stays bool
	}{
		".draft-1":     {host: host},
		".draft-2":     {host: "elsewhere", stays: true},
		".draft-3":     {host: "elsewhere", old: true},
		".draft-4":     {stays: true},
		".draft-5":     {old: true},
		".draft-notes": {host: host, old: true, stays: true},
		"6":            {host: host, old: true, stays: true},
	} {
		folder := filepath.Join(parent, name)
		err = errors.Join(err, os.Mkdir(folder, 0o700))
		if c.host != "" {
			err = errors.Join(err, os.WriteFile(filepath.Join(folder, lockFile), []byte(c.host), 0o600))
		}
		if stays[name] = c.stays; c.old {
			err = errors.Join(err, os.Chtimes(folder, long, long))
		}
	}
	if err = errors.Join(err, os.Chtimes(live.root, long, long)); err != nil {
		t.Fatal(err)
	}
	RemoveAbandoned(parent, ".draft-")
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(parent, name)); (err == nil) != want {
			t.Errorf("%s should stay: %v; got %v", name, want, err)
		}
	}
}
