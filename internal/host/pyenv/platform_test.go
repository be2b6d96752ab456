package pyenv

import (
	"errors"
	"strings"
	"testing"

	"tutti.dev/tutti/trainer"
)

func TestEachMacGetsAPyTorchThatItHasWheelsFor(t *testing.T) {
	own, factory := specOf(trainer.Own)(""), specOf(trainer.LlamaFactory)("")
	old, err := own.settled(platform{"darwin", "arm64", "13.6.1"})
	if err != nil || !strings.HasPrefix(old.Constraints, "torch==2.11.0\n") ||
		strings.Contains(old.Constraints, "\ntorch==") {
		t.Errorf("macOS 13 gets %s, %v", old.Constraints, err)
	}
	for macOS, spec := range map[string]Spec{"14.0": own, "26.1": own, "": own, "13.6.1": factory} {
		got, err := spec.settled(platform{"darwin", "arm64", macOS})
		if err != nil || got.Constraints != spec.Constraints {
			t.Errorf("macOS %q gets other pins, or %v", macOS, err)
		}
	}
	intel := platform{"darwin", "amd64", "15.1"}
	for _, spec := range []Spec{own, factory} {
		if _, err := spec.settled(intel); !errors.Is(err, ErrIntelMac) {
			t.Errorf("an Intel Mac gets %v", err)
		}
	}
	if _, err := (Spec{Requirements: "tensorboard"}).settled(intel); err != nil {
		t.Error(err)
	}
}
