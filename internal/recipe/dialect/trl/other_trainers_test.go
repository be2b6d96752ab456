package trl

import (
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe/keys"
)

func TestNoKeyOfOursIsTheSignOfAnotherTrainer(t *testing.T) {
	ours := keys.Names(keys.All)
	for _, trainer := range otherTrainers {
		for name := range strings.FieldsSeq(trainer.keys) {
			if slices.Contains(ours, name) {
				t.Errorf("a recipe with %s would be refused as one for %s", name, trainer.name)
			}
		}
	}
}
