package recipe

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// hubPrefix marks a Hub id that could be taken for a path.
const hubPrefix = "hf://"

var hubID = regexp.MustCompile(`^\w[\w.-]*(/\w[\w.-]*)?$`)

func absolute(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		path = home + path[1:]
	}
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// inputFinder turns the names in a recipe into paths and Hub ids, and reports those that lead nowhere.
type inputFinder struct {
	*keyReader
	placement *Placement
	// stubs pairs the path of each remote input's stub with the name to show for it.
	stubs []string
	// remoteProblems counts the problems that came from looking at remote inputs.
	remoteProblems int
}

// candidates lists where a path may be: under the working directory, then beside the recipe.
func (f *inputFinder) candidates(path string) []string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, "~") {
		return []string{absolute(path)}
	}
	return []string{absolute(path), absolute(filepath.Join(filepath.Dir(f.File), path))}
}

// Find returns the absolute path of something that exists, or "".
func (f *inputFinder) Find(path string) string {
	for _, candidate := range f.candidates(path) {
		if exists(candidate) {
			return candidate
		}
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// onHub returns the Hub id that name stands for, given that no such path exists.
func (f *inputFinder) onHub(name string) (string, bool) {
	if id, forced := strings.CutPrefix(name, hubPrefix); forced {
		id = strings.TrimPrefix(id, "datasets/")
		return id, hubID.MatchString(id)
	}
	owner, _, hasOwner := strings.Cut(name, "/")
	return name, hubID.MatchString(name) && formatOf(name) == "" && (!hasOwner || f.Find(owner) == "")
}

// failMissingOrOnHub is for the keys that take a Hub id too.
func (f *inputFinder) failMissingOrOnHub(key, name string) {
	if f.suggestFile(name) == "" && hubID.MatchString(name) && formatOf(name) == "" {
		f.Fail(key, "%s does not exist; for a Hub id, write %s%s", name, hubPrefix, name)
	} else {
		f.FailMissing(key, name)
	}
}

func (f *inputFinder) suggestFile(path string) (hint string) {
	for _, candidate := range f.candidates(path) {
		hint = cmp.Or(hint, document.SuggestFile(candidate))
	}
	return hint
}

// FailMissing reports a path that does not exist, with the likeliest remedy.
func (f *inputFinder) FailMissing(key, path string) {
	if IsURI(path) {
		// Its contents are looked at only once all else is right.
		if len(f.problems) == 0 {
			f.Fail(key, "this command cannot read %s; copy it here with `tutti stage`", path)
		}
		return
	}
	hint := f.suggestFile(path)
	if hint == "" && !filepath.IsAbs(path) {
		hint = " under the working directory or beside the recipe"
	} else if hint == "" && f.options.Target.PreparedNodes {
		hint = " here; if the nodes have it, list its folder in tutti.shared"
	} else if hint == "" {
		hint = " here; for a path in a cluster's pods, name its claim with --volume CLAIM=" + filepath.Dir(path)
	}
	f.Fail(key, "%s does not exist%s", path, hint)
}

func locateModel(d *Draft) {
	if d.Model.Name == "" {
		if !d.Reported("model_name_or_path") {
			d.Fail("model_name_or_path",
				"is required: a Hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder")
		}
	} else {
		d.Model.Name = d.ModelAt("model_name_or_path", d.Model.Name, "config.json")
	}
	if d.Model.Tokenizer != "" {
		d.Model.Tokenizer = d.ModelAt("tokenizer_name_or_path", d.Model.Tokenizer, "tokenizer_config.json")
	}
	if d.Model.Adapter != "" {
		d.Model.Adapter = d.ModelAt("tutti.adapter", d.Model.Adapter, adapterConfig)
	}
	locateChatTemplate(d)
}

// ModelAt returns a Hub id, or the path of a folder that has the file which it needs.
func (f *inputFinder) ModelAt(key, name, needs string) string {
	path := f.Find(name)
	switch id, isID := f.onHub(name); {
	case path == "" && (isID || f.dialect.ModelsOnHub && hubID.MatchString(name) && f.suggestFile(name) == ""):
		return id
	case path == "":
		f.failMissingOrOnHub(key, name)
	case exists(filepath.Join(path, adapterConfig)) && needs == "config.json":
		f.Fail(key, "%s is an adapter; name its base with this key, and the adapter with %s",
			name, f.dialect.AdapterKey)
	case !exists(filepath.Join(path, needs)):
		f.Fail(key, "%s has no %s, so it is not a transformers folder", name, needs)
	}
	return path
}
