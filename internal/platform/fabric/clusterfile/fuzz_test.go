package clusterfile

import (
	"os"
	"testing"
)

func FuzzParse(f *testing.F) {
	seed, err := os.ReadFile(example)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(seed))
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := Parse("f.yaml", text); err == nil && file == nil {
			t.Fatal("neither a file nor an error")
		}
	})
}
