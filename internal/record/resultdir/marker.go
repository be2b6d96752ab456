package resultdir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"tutti.dev/tutti/internal/host/checksum"
	"tutti.dev/tutti/internal/recipe"
)

// Marker says which model a folder holds (trainer/tutti_trainer/checkpoint/finished.py).
type Marker struct {
	// Run is the id of the run that wrote it.
	Run string `json:"run"`
	// Digest stands for the content of the model's files. Results of earlier releases have none.
	Digest string `json:"digest"`
	// Weights has the SHA-256 of each file of weights.
	Weights map[string]string `json:"weights"`
	// Written is the time of the marker's file.
	Written time.Time `json:"-"`
}

// ReadMarker reports false for a folder without a finished model of tutti's.
func ReadMarker(folder string) (marker Marker, found bool) {
	path := filepath.Join(folder, recipe.CompleteMarker)
	text, unread := os.ReadFile(path)
	info, absent := os.Stat(path)
	if unread != nil || absent != nil || json.Unmarshal(text, &marker) != nil {
		return Marker{}, false
	}
	marker.Written = info.ModTime()
	return marker, true
}

// CheckWeights finds a file of weights that is not the one that was marked. It hashes only the files whose ctime
// is later than the marker: unlike mtime, a copy cannot preserve that.
func (m Marker) CheckWeights(folder string) error {
	for name, want := range m.Weights {
		path := filepath.Join(folder, filepath.Base(name))
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil {
			return fmt.Errorf("%s is missing", name)
		}
		if time.Unix(stat.Ctim.Unix()).Before(m.Written) {
			continue
		}
		if sum, err := checksum.OfFile(path); err != nil {
			return err
		} else if sum != want {
			return fmt.Errorf("%s has been replaced", name)
		}
	}
	return nil
}
