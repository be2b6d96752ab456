// Package tokencache looks at and clears the tokens that the trainer keeps (trainer/tutti_trainer/data/cache.py).
package tokencache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"tutti.dev/tutti/internal/host/filelock"
	"tutti.dev/tutti/internal/host/machine"
)

// EnvFolder names the cache's folder.
const EnvFolder = "TUTTI_DATA_CACHE"

// Only folders with such a name are tutti's, wherever EnvFolder points.
var entryName = regexp.MustCompile(`^[0-9a-f]{32}$`)

// Usage is the result of `tutti cache -o json`, so its fields are a contract.
type Usage struct {
	Folder  string `json:"folder"`
	Entries int    `json:"entries"`
	Bytes   int64  `json:"bytes"`
	// FreedBytes is what Clear removed.
	FreedBytes int64 `json:"freed_bytes"`
}

func folder() (string, error) {
	if dir := os.Getenv(EnvFolder); dir != "" {
		return filepath.Abs(dir)
	}
	cache, err := machine.Cache()
	return filepath.Join(cache, "tokens"), err
}

// Measure reports what the cache holds.
func Measure() (Usage, error) { return survey(func(string) (bool, error) { return false, nil }) }

// Clear removes the entries that no run is using, and reports what is left.
func Clear() (Usage, error) { return survey(remove) }

func survey(visit func(entry string) (removed bool, err error)) (usage Usage, err error) {
	if usage.Folder, err = folder(); err != nil {
		return usage, err
	}
	entries, err := os.ReadDir(usage.Folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usage, err
	}
	for _, entry := range entries {
		path := filepath.Join(usage.Folder, entry.Name())
		if _, err := os.Stat(filepath.Join(path, "used")); err != nil || !entryName.MatchString(entry.Name()) {
			continue
		}
		bytes := size(path)
		removed, err := visit(path)
		switch {
		case err != nil:
			return usage, err
		case removed:
			usage.FreedBytes += bytes
		default:
			usage.Entries++
			usage.Bytes += bytes
		}
	}
	return usage, nil
}

func size(entry string) (bytes int64) {
	// A file that a run removes meanwhile takes no room.
	_ = filepath.Walk(entry, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}

func remove(entry string) (bool, error) {
	lock, err := filelock.Try(filepath.Join(entry, "used"))
	if errors.Is(err, filelock.ErrHeld) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	// The lock's file goes last: once it has gone, a run may fill the folder again.
	for _, name := range []string{"manifest.json", "stores", "building", "used"} {
		if err := os.RemoveAll(filepath.Join(entry, name)); err != nil {
			return false, err
		}
	}
	_ = os.Remove(entry)
	return true, nil
}
