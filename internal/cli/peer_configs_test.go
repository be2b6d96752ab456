package cli

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"tutti.dev/tutti/internal/testserver"
)

// waiting is a feature that tutti lacks: its row in docs/axolotl.md, and words of the refusal. A file counts for the
// first that it needs.
type waiting struct {
	feature, refusal string
	files            int
}

var axolotlsWaiting = []waiting{
	{"Images by cross-attention", "lacks models that read images by cross-attention", 1},
	{"EBFT", "lacks EBFT", 9},
	{"mistral-common's tokenizers", "lacks mistral-common's tokenizers", 12},
	{"NVFP4 weights", "lacks training on NVFP4 weights", 5},
	{"Axolotl's own layout of Llama 4's experts", "lacks Axolotl's own layout of Llama 4's experts", 7},
	{"Process reward models", "lacks process reward models", 1},
	{"`unfrozen_parameters` with an adapter", "unfrozen_parameters: not supported with an adapter", 3},
	{"Diffusion", "lacks diffusion training", 2},
	{"Muon", `found "muon"`, 1},
	{"Streamed pretraining", "lacks streamed pretraining", 2},
	{"BitNet", "lacks ternary (BitNet) training", 2},
	{"GDPO", "lacks GDPO", 1},
	{"GPTQ", "lacks training on GPTQ weights", 1},
	{"ReLoRA", "lacks ReLoRA", 1},
	{"Sparse models", "lacks training sparse models", 1},
	{"mamba_ssm's format", "lacks mamba_ssm's format", 1},
	{"Nothing: the file has placeholders for its data and repository", "<your-hf-dataset-id> does not exist", 1},
}

// dryRuns returns the number of a tool's example configs, and the message for each that is refused.
func dryRuns(t *testing.T, tool string) (total int, refused map[string]string) {
	t.Helper()
	// Paths in the files begin at their repository's root.
	folder := testserver.InRepository("../shared/data/configs/" + tool)
	if _, err := os.Stat(folder); err != nil {
		testserver.Missing(t, folder+" is missing")
	}
	t.Chdir(folder)
	t.Setenv("TUTTI_HOME", t.TempDir())
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("HF_HUB_OFFLINE", "1")
	refused = map[string]string{}
	err := filepath.WalkDir(".", func(file string, _ fs.DirEntry, err error) error {
		if !slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(file)) {
			return err
		}
		total++
		code, manifests, said := runPlatformCommand("run " + file + " --on k8s --dry-run")
		if code == 2 {
			refused[file] = said
		} else if code != 0 || !strings.Contains(manifests, "kind: PyTorchJob") {
			t.Errorf("%s: exit code %d: %s", file, code, said)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return total, refused
}

func docsPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Error(err)
	}
	return strings.Join(strings.Fields(string(text)), " ")
}

func TestAxolotlsExamplesPassOrNameWhatTheyLack(t *testing.T) {
	page := docsPage(t, "axolotl.md")
	total, refused := dryRuns(t, "axolotl")
	want, got := map[string]int{}, map[string]int{}
	for _, w := range axolotlsWaiting {
		want[w.feature] = w.files
		if row := fmt.Sprintf("| %s | %d |", w.feature, w.files); !strings.Contains(page, row) {
			t.Error("docs/axolotl.md lacks", row)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(refused)) {
		said := refused[file]
		at := slices.IndexFunc(axolotlsWaiting, func(w waiting) bool { return strings.Contains(said, w.refusal) })
		if at < 0 || strings.Contains(said, "unknown key") {
			t.Errorf("%s is refused for something else than a feature: %s", file, said)
		} else {
			got[axolotlsWaiting[at].feature]++
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if counts := fmt.Sprintf("%d of Axolotl's %d", total-len(refused), total); !strings.Contains(page, counts) {
		t.Error("docs/axolotl.md does not say", counts)
	}
}

func TestTheHandbooksRecipesPass(t *testing.T) {
	page := docsPage(t, "recipes.md")
	total, refused := dryRuns(t, "alignment-handbook")
	for file, said := range refused {
		t.Errorf("%s: %s", file, said)
	}
	counts := fmt.Sprintf("%d of the Handbook's %d", total-len(refused), total)
	if total == 0 || !strings.Contains(page, counts) {
		t.Error("too few pass, or docs/recipes.md does not say", counts)
	}
}
