package outbound

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRowsTakeTheImagesThatTheyNameAndNoOthers(t *testing.T) {
	long := strings.Repeat("what is it,none\n", 70_000)
	for _, c := range []struct{ file, rows, want, inside string }{
		{"a.jsonl", `{"q": "say \"a\"", "images": ["pics/a b.png", "pics\/caf\u00e9.JPG", "gone.png"]}`,
			"a.jsonl|pics/a b.png|pics/café.JPG", "a.jsonl"},
		{"b.json", `[{"image": "../up.png"}]`, "data/b.json|up.png", "data/b.json"},
		{"c.csv", "q,image\n" + long + "x,pics/a b.png\r\n" + `y,"[""pics/café.JPG""]"`,
			"c.csv|pics/a b.png|pics/café.JPG", "c.csv"},
		{"d.jsonl", `{"text": "see pics/private.png", "image": "data:;base64,` + strings.Repeat("A", 3<<20) + `"}`,
			"", ""},
		{"e.jsonl", `{"image": "notes.txt"}`, "", ""},
	} {
		folder := filepath.Join(t.TempDir(), "data")
		if err := os.MkdirAll(filepath.Join(folder, "pics"), 0o755); err != nil {
			t.Fatal(err)
		}
		files := []string{c.file, "pics/a b.png", "pics/café.JPG", "pics/private.png", "../up.png", "notes.txt"}
		for _, name := range files {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(c.rows), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		u, inside, err := SelectWithImages(filepath.Join(folder, c.file))
		if got := strings.Join(u.Files, "|"); err != nil || got != c.want || inside != c.inside {
			t.Errorf("%s: sends %q, and is at %q: %v", c.file, got, inside, err)
		}
	}
}
