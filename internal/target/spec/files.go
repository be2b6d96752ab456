package spec

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/target/manifest"
)

// input is the files of a command line, told apart by their content.
type input struct {
	kind      string
	documents []kubejob.Document
	scripts   []string
}

// readUntilInterrupted gives up when ctx ends, since reading a pipe cannot be cancelled.
func readUntilInterrupted(ctx context.Context, files []string) (input, error) {
	type result struct {
		in  input
		err error
	}
	done := make(chan result, 1)
	go func() {
		in, err := readFiles(files)
		done <- result{in, err}
	}()
	select {
	case <-ctx.Done():
		return input{}, context.Cause(ctx)
	case r := <-done:
		return r.in, r.err
	}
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
		if err := recipe.CheckRecord(file, nodes, kubejob.IsManifest); err != nil {
			return in, err
		}
		for _, node := range nodes {
			in.documents = append(in.documents, kubejob.Document{File: file, Node: node})
		}
	}
	isManifest := func(d kubejob.Document) bool { return kubejob.IsManifest(d.Node) }
	switch {
	case slices.ContainsFunc(in.documents, isManifest):
		in.kind = job.KindManifest
	case len(in.documents) == 1 && len(in.scripts) == 0:
		in.kind = job.KindRecipe
	case len(in.documents) == 0 && len(in.scripts) == 1:
		in.kind = job.KindScript
	case len(files) == 1:
		return in, document.Problem{
			File:    files[0],
			Line:    in.documents[1].Node.Line,
			Message: "a second recipe starts here; remove the --- above it",
		}
	default:
		return in, errors.New("expected one recipe, one script, or manifests; a script's own arguments go after --")
	}
	return in, nil
}

func (in input) manifests(request Request) (*manifest.Manifests, error) {
	m, err := manifest.Read(in.documents, request.Set)
	if err == nil && len(in.scripts) > 0 {
		err = m.AddScripts(in.scripts)
	}
	if err == nil {
		m.Resize(request.Nodes, request.Procs, request.GPUs)
	}
	return m, err
}
