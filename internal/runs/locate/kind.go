package locate

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

// Kind is what a model's name on a command line stands for. Its value is for messages.
type Kind string

// The kinds.
const (
	KindRun    Kind = "a run"
	KindFolder Kind = "a folder"
	KindHub    Kind = "a Hub id"
	KindGGUF   Kind = "a GGUF"
	// KindURL is an OpenAI-compatible API, and KindURI a place such as a bucket or a claim.
	KindURL Kind = "a server's URL"
	KindURI Kind = "a URI"
)

const hubPrefix = "hf://"

// KindOf is the one rule for the commands that take any model. It makes no request.
//
// A bare word is a run, unless no run has that name and a model of that name is in the working directory. So a mistyped
// run is never looked for on the Hub, whose ids have an owner or begin with hf://. What exists here wins over the Hub.
func KindOf(name string) Kind {
	owner, _, hasSlash := strings.Cut(name, "/")
	scheme, _, hasScheme := strings.Cut(strings.ToLower(name), "://")
	switch {
	case strings.HasPrefix(name, hubPrefix):
		return KindHub
	case hasScheme && (scheme == "http" || scheme == "https"):
		return KindURL
	case hasScheme:
		return KindURI
	case job.CheckName(name) == nil && isKnownRun(name):
		return KindRun
	case recipe.HoldsModel(name):
		return KindFolder
	case isGGUF(name) && !isFolder(name) || len(ggufsIn(name)) > 0:
		return KindGGUF
	case job.CheckName(name) == nil || !hasSlash && !exists(name):
		return KindRun
	case recipe.IsHubID(name) && !exists(owner):
		return KindHub
	}
	return KindFolder
}

// IsFolder is for the commands that take only a run or a path.
func IsFolder(name string) bool { return KindOf(name) != KindRun }

func isKnownRun(name string) bool {
	store, err := Store()
	return err == nil && store.Knows(name)
}

func isGGUF(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gguf") }

// ggufsIn leaves out projectors, which are no models.
func ggufsIn(folder string) (files []string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		files = append(files, filepath.Join(folder, entry.Name()))
	}
	return slices.DeleteFunc(files, func(file string) bool {
		return !isGGUF(file) || strings.HasPrefix(filepath.Base(file), "mmproj")
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
