package recipe

import (
	"os"
	"slices"
	"testing"
)

func TestOnlyRecipesWithImagesInstallPillow(t *testing.T) {
	const text = `{"prompt": "Say \"image\".", "completion": "image"}`
	for _, c := range []struct {
		file, rows, more string
		want             bool
	}{
		{"rows.jsonl", text, "", false},
		{"rows.jsonl", text + "\n" + `{"messages": [], "images": ["a.png"]}`, "", true},
		{"rows.jsonl", `{"messages": [{"content": [{"type": "image_url"}]}]}`, "", true},
		{"rows.csv", "Question;Answer;Image\n", "", true},
		{"rows.csv", "question,answer\nan image,no\n", "", false},
		{"rows.parquet", "PAR1\x18\x06images\x15PAR1", "", true},
		{"rows.jsonl", text, "image_max_pixels: 1024", true},
		{"rows.jsonl", text, "tutti: {images: true}", true},
		{"rows.csv", "text,image\n", "tutti: {images: false}", false},
	} {
		inFolder(t)
		if err := os.WriteFile(c.file, []byte(c.rows), 0o644); err != nil {
			t.Fatal(err)
		}
		r, err := load("r.yaml", "model_name_or_path: org/model\noutput_dir: out\ndataset_name: "+c.file+"\n"+c.more)
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.Contains(r.Packages(), ImagePackage); got != c.want {
			t.Errorf("%s with %q and %q: installs Pillow: %v", c.file, c.rows, c.more, got)
		}
	}
}
