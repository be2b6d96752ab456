package run

import (
	"fmt"
	"maps"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/resultdir"
)

// CheckpointsOf returns the digests of a run's checkpoints by step: those that it went on from, and those that it
// wrote. Earlier releases reported only the steps of the latter.
func CheckpointsOf(events []Event) map[int]string {
	digests := map[int]string{}
	for _, e := range events {
		maps.Copy(digests, e.Checkpoints)
		if e.Kind == EventCheckpoint {
			digests[e.Step] = e.Digest
		}
	}
	return digests
}

// The reasons for which a run's model is gone.
const (
	WhyRemoved  = "it is no longer there; move it back"
	WhyReplaced = "another model has taken its place"
)

// ErrModelGone says that the run's model is not where the run left it.
func (s Status) ErrModelGone(why any) error {
	return fmt.Errorf("the model of %s is gone from %s: %v", s.Name, s.ModelDir, why)
}

// noteGoneModel goes by the marker alone, so that it is quick enough for a list of runs.
func (r Run) noteGoneModel(status *Status) {
	if status.State != Succeeded || status.Kind != job.KindRecipe || status.ModelDir == "" {
		return
	}
	if marker, found := resultdir.ReadMarker(status.ModelDir); !found {
		status.ModelGone = status.ErrModelGone(WhyRemoved).Error()
	} else if !r.wrote(marker, *status) {
		status.ModelGone = status.ErrModelGone(WhyReplaced).Error()
	}
}

func (r Run) wrote(marker resultdir.Marker, status Status) bool {
	if status.ModelDigest != "" {
		return marker.Digest == status.ModelDigest
	}
	// A run of an earlier release is known by its id. Reading that is slow, and the folder was locked while it ran.
	if status.IdleSeconds == 0 && marker.Written.After(status.Created) && marker.Written.Before(status.Finished) {
		return true
	}
	record, err := r.Record()
	return err != nil || marker.Run == record.UID
}
