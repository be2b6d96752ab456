package outbound

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		at := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(at), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(at, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLocalImportsAreThoseThatTheTrainerFinds(t *testing.T) {
	text, err := os.ReadFile("../../../trainer/tests/rules/local_imports.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Name, Entry    string
		Files          map[string]string
		Modules, Named []string
	}
	if err := json.Unmarshal(text, &cases); err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		dir := folderWith(t, c.Files)
		modules, named := LocalImports(filepath.Join(dir, c.Entry))
		got := strings.ReplaceAll(fmt.Sprint(modules, named), dir+"/", "")
		if want := fmt.Sprint(c.Modules, c.Named); got != want {
			t.Errorf("%s: got %s, want %s", c.Name, got, want)
		}
	}
}

func TestHooksOfOneFolderGoTogetherAndWithoutCredentials(t *testing.T) {
	dir := folderWith(t, map[string]string{
		"rows.py": "import shared\nA, B = 'prompt.txt', 'secret.json'\n", "loss.py": "import shared\n",
		"shared.py": "import transformers\n", "prompt.txt": "Say", "secret.json": "{}", "other.py": "",
		"apart/alone.py": "",
	})
	// Nothing else in the folder is looked at.
	if err := os.Symlink("nowhere", filepath.Join(dir, "broken")); err != nil {
		t.Fatal(err)
	}
	uploads, err := SelectModules([]string{dir + "/rows.py", dir + "/apart/alone.py", dir + "/loss.py"})
	if err != nil || len(uploads) != 2 {
		t.Fatal(uploads, err)
	}
	together, alone := uploads[0], uploads[1]
	listing, err := together.Source().List(t.Context())
	if want := strings.Fields("loss.py prompt.txt rows.py shared.py"); err != nil ||
		!slices.Equal(together.Files, want) || len(listing.Files) != len(want) {
		t.Errorf("sent %v, listed %v, %v", together.Files, listing, err)
	}
	if !strings.HasPrefix(fmt.Sprint(together.Left), "[secret.json (looks like a credential") || together.HubUse == "" {
		t.Errorf("got %+v", together)
	}
	if command := together.StageCommand("pvc://a/b"); strings.Count(command, "--include") != 4 {
		t.Errorf("this would send more: %s", command)
	}
	if _, has := together.Inside(alone.From); has || !alone.Single || alone.From != dir+"/apart/alone.py" {
		t.Errorf("got %+v", alone)
	}
}

func TestAnImportedModuleWithATokenIsNotSent(t *testing.T) {
	dir := folderWith(t, map[string]string{
		"hooks.py": "import settings\n", "settings.py": "KEY = 'hf_" + strings.Repeat("a", 34) + "'\n",
	})
	if _, err := SelectModules([]string{dir + "/hooks.py"}); !strings.Contains(fmt.Sprint(err), "settings.py is") {
		t.Error(err)
	}
}
