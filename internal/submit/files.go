package submit

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
)

// input is the files of a command line, told apart by their content.
type input struct {
	kind      string
	documents []job.Document
	scripts   []string
}

func readFiles(files []string) (in input, err error) {
	for _, file := range files {
		if strings.EqualFold(filepath.Ext(file), ".py") {
			in.scripts = append(in.scripts, file)
			continue
		}
		if err := recipe.RefuseData(file); err != nil {
			return in, err
		}
		nodes, err := document.Read(file)
		if err != nil {
			return in, err
		}
		if len(nodes) == 0 {
			return in, document.Problem{File: file, Message: "the file is empty"}
		}
		for _, node := range nodes {
			in.documents = append(in.documents, job.Document{File: file, Node: node})
		}
	}
	switch isManifest := func(d job.Document) bool { return job.IsManifest(d.Node) }; {
	case slices.ContainsFunc(in.documents, isManifest):
		in.kind = job.KindManifest
	case len(in.documents) == 1 && len(in.scripts) == 0:
		in.kind = job.KindRecipe
	case len(in.documents) == 0 && len(in.scripts) == 1:
		in.kind = job.KindScript
	case len(files) == 1:
		return in, document.Problem{File: files[0], Line: in.documents[1].Node.Line, Message: "a second recipe starts here; remove the --- above it"}
	default:
		return in, errors.New("expected one recipe, one script, or manifests; a script's own arguments go after --")
	}
	return in, nil
}

func (in input) manifests(request Request) (*job.Manifests, error) {
	m, err := job.FromManifests(in.documents, request.Set)
	if err == nil && len(in.scripts) > 0 {
		err = m.AddScripts(in.scripts)
	}
	if err == nil {
		m.Resize(request.Nodes, request.Procs, request.GPUs)
	}
	return m, err
}

// Recipe reads a recipe for a command that trains nothing, and fetches its remote inputs.
func Recipe(ctx context.Context, places *remote.Places, file string, set []string) (*recipe.Recipe, error) {
	in, err := readFiles([]string{file})
	if err != nil {
		return nil, err
	}
	if in.kind != job.KindRecipe {
		return nil, document.Problem{File: file, Message: "this is a " + in.kind + "; expected a recipe"}
	}
	r, err := recipe.Load(file, in.documents[0].Node, recipe.Options{Set: set, StandIn: places.StandIn(ctx, remote.TrustNothing, false)})
	if err != nil {
		return nil, err
	}
	if r.Factory != nil {
		return nil, document.Problem{File: file, Message: "LLaMA-Factory reads its data itself, and prints the first row with its labels as it starts; " +
			"run it with --set max_steps=1, and see `tutti logs`"}
	}
	inputs, err := inCache(places, r)
	if err != nil {
		return nil, err
	}
	return r, Fetch(ctx, places, &r.Placement, inputs)
}

// Fetch brings inputs into the cache.
func Fetch(ctx context.Context, places *remote.Places, placement *recipe.Placement, inputs []remote.Input) error {
	for _, in := range inputs {
		cache, err := machine.Cache()
		if err == nil {
			_, err = places.Fetch(ctx, placement, cache, in)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
