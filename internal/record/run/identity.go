package run

import (
	"fmt"
	"maps"
)

// CheckpointsOf returns the digests of a run's checkpoints by step: those that it went on from, and those that it
// wrote. A digest is empty if an old trainer reported only the step.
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
