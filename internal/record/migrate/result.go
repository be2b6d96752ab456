package migrate

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
)

// clockSlack allows for the difference between a node's clock and its cluster's.
const clockSlack = 30 * time.Second

// oldRecord has the fields of provenance.json that stand in for those that an old marker lacks.
type oldRecord struct {
	Created time.Time         `json:"created"`
	Weights map[string]string `json:"weights_sha256"`
}

func recordIn(folder string) (record oldRecord) {
	text, _ := os.ReadFile(filepath.Join(folder, provenance.RecordFile))
	_ = json.Unmarshal(text, &record)
	return record
}

// Marker adds the checksums of the weights to a marker that has none.
func Marker(marker resultdir.Marker, folder string) resultdir.Marker {
	if marker.Weights == nil {
		marker.Weights = recordIn(folder).Weights
	}
	return marker
}

// OwnsRemoteModel is for a run elsewhere that reported no digest of its model. A model that was made after the run
// had ended is another run's.
func OwnsRemoteModel(status run.Status, folder string) bool {
	return status.Finished.IsZero() || recordIn(folder).Created.Before(status.Finished.Add(clockSlack))
}

// OwnsLocalModel is for a run on this machine that reported no digest of its model. The marker names the run's id.
func OwnsLocalModel(r run.Run, status run.Status, marker resultdir.Marker) bool {
	// Reading the id is slow. A run that never paused held the folder's lock from its start to its end.
	if status.IdleSeconds == 0 && marker.Written.After(status.Created) && marker.Written.Before(status.Finished) {
		return true
	}
	record, err := r.Record()
	return err != nil || marker.Run == record.UID
}

// StackedAdapters is for a result that LLaMA-Factory trained on top of other adapters, which today's results include.
// It returns result if that does, and else a copy in cache, to which include has added them.
func StackedAdapters(result, cache string, include func(draft string) error) (string, error) {
	if record, err := provenance.Read(result); err != nil || record != nil && record.IncludedAdapters != nil {
		return result, err
	}
	dir := filepath.Join(cache, "models", "with-earlier-adapters")
	if recipe.HoldsModel(dir) {
		return dir, nil
	}
	return dir, resultdir.Into(dir, func(draft string) error {
		marker, err := os.ReadFile(filepath.Join(result, recipe.CompleteMarker))
		if err != nil {
			return err
		}
		err = os.WriteFile(filepath.Join(draft, recipe.CompleteMarker), marker, 0o666)
		if err = errors.Join(err, resultdir.Copy(result, draft)); err != nil {
			return err
		}
		return include(draft)
	})
}
