package outbound

import (
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/storage/stage"
)

func TestAFolderSendsWhatItsPurposeNeeds(t *testing.T) {
	const model = "chat_template.jinja config.json model-00001-of-00002.safetensors ref/adapter_config.json"
	folder := files{
		"config.json": "{}", "model-00001-of-00002.safetensors": "", "chat_template.jinja": "",
		"ref/adapter_config.json": "{}", "original/consolidated.safetensors": "", "rows[1].jsonl": "", "train.py": "",
		".env": "", "hftoken.txt": "", "z.yaml": "key: " + aToken, ".git/config": "", "checkpoint-5/config.json": "",
		"pictures/secret_garden.jpg": "", "pictures/unnamed": "\x89PNG\r\n\x1a\n",
	}
	for purpose, want := range map[Purpose]string{
		Model: model,
		Media: "pictures/secret_garden.jpg pictures/unnamed",
		Opaque: "chat_template.jinja config.json model-00001-of-00002.safetensors original/consolidated.safetensors " +
			"pictures/unnamed ref/adapter_config.json rows[1].jsonl train.py",
	} {
		inFolderWith(t, folder)
		u, err := Select(t.Context(), ".", purpose)
		if got := strings.Join(u.Files, " "); err != nil || got != want {
			t.Errorf("purpose %d sends %s, %v", purpose, got, err)
		}
		patterns := map[string][]string{}
		for pair := range slices.Chunk(u.stageFlags(), 2) {
			patterns[pair[0]] = append(patterns[pair[0]], pair[1])
		}
		for name := range folder {
			if stage.Patterns(patterns["--include"], patterns["--exclude"])(name) != u.Has(name) {
				t.Errorf("with %s, tutti stage differs on %s", patterns, name)
			}
		}
	}
}

func TestAModelWithItsOwnCodeKeepsAllButCredentials(t *testing.T) {
	inFolderWith(t, files{"config.json": `{"auto_map": {}}`, "modeling.py": "", "table.dat": "", "apikey.txt": ""})
	if u, _ := Select(t.Context(), ".", Model); strings.Join(u.Files, " ") != "config.json modeling.py table.dat" {
		t.Errorf("it sends %s", u.Files)
	}
}
