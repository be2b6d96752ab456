package web

import (
	"os"
	"path/filepath"
	"testing"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
)

func TestThePageSaysWhenAnotherModelHasTakenARunsPlace(t *testing.T) {
	s := newSite(t, "")
	a := s.add("a", run.Succeeded, 10, 1)
	a.status.ModelDir, a.status.ModelDigest = t.TempDir(), "own"
	mark := func(digest string) {
		marker := filepath.Join(a.status.ModelDir, recipe.CompleteMarker)
		must(t, os.WriteFile(marker, []byte(`{"digest": "`+digest+`"}`), 0o600))
	}
	mark("own")
	a.train(10, falling)
	p := browse(t, s, "#runs=local/a")
	p.see("#summary", "10 / 10")
	p.await(`document.querySelectorAll("#summary .callout").length`, "0")
	mark("another")
	p.see("#summary", "the model of a is gone", "another model has taken its place")
}
