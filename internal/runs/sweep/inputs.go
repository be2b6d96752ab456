package sweep

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tutti.dev/tutti/internal/host/checksum"
	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/trainer"
)

// Weights in a folder are sampled at even distances, since reading a large model whole would take minutes.
// Records hold digests, so these two are part of their format.
const (
	weightSamples = 4096
	sampleBytes   = 4096
)

// input is something that trials read. It is identified by its position in the list and by its content, so it may be
// moved.
type input struct {
	Name string `json:"name"`
	// Digest is empty where this machine cannot see the input.
	Digest string `json:"digest"`
}

// changedInput names the first input whose content differs, or is empty.
func changedInput(then, now []input) string {
	// Earlier releases did not list imported modules.
	if len(now) == len(then)+1 && now[len(then)].Name == importedModules {
		now = now[:len(then)]
	}
	if len(then) != len(now) {
		return "the list of its input files"
	}
	for i, in := range now {
		if in.Digest != "" && then[i].Digest != "" && in.Digest != then[i].Digest {
			return in.Name
		}
	}
	return ""
}

// inputReader takes the digests of a sweep's inputs.
type inputReader struct {
	onCluster bool
	// files caches digests, so that an unchanged file is not read again.
	files map[fileVersion]string
}

type fileVersion struct {
	path     string
	size     int64
	modified time.Time
}

// read lists the inputs of the trials' recipes. Without stores it looks only at those on this machine.
func (ir *inputReader) read(ctx context.Context, recipes []*recipe.Recipe, stores *remote.Stores) (all []input) {
	seen := map[string]bool{}
	add := func(name string, digest func() string) {
		if !seen[name] {
			seen[name], all = true, append(all, input{shown(name), digest()})
		}
	}
	for _, r := range recipes {
		onHub := func(kind, id, revision string) {
			add("hf://"+kind+id+"@"+revision, func() string {
				if stores == nil {
					return ""
				}
				return ir.commit(ctx, kind, id, revision)
			})
		}
		r.EachInput(func(at *string) {
			switch name := *at; {
			case filepath.IsAbs(name):
				add(name, func() string { return ir.local(ctx, name) })
			case recipe.IsURI(name):
				add(name, func() string { return stored(ctx, stores, &r.Placement, name) })
			case at == &r.Model.Name:
				onHub("", name, cmp.Or(r.Model.Revision, "main"))
			default:
				onHub("", name, "main")
			}
		})
		for _, source := range r.Data.Sources() {
			if source.Hub != "" {
				onHub("datasets/", source.Hub, cmp.Or(source.Revision, "main"))
			}
		}
	}
	all = append(all, input{"a chat template or a config that the recipe names", inlined(recipes)})
	return append(all, ir.imports(recipes)...)
}

const importedModules = "a module that the recipe's code imports"

// imports has one input for the modules that hooks, rewards and metrics import, if they name any code.
func (ir *inputReader) imports(recipes []*recipe.Recipe) []input {
	var parts []any
	for _, r := range recipes {
		for _, file := range r.CodeFiles() {
			modules, _ := outbound.LocalImports(*file)
			for _, module := range modules {
				parts = append(parts, ir.file(module, false))
			}
		}
	}
	if len(parts) == 0 {
		return nil
	}
	sum, _ := digest(parts...)
	return []input{{importedModules, sum}}
}

// shown returns an input's name without the parts of a URL that may be credentials.
func shown(name string) string {
	if !recipe.IsURI(name) {
		return name
	}
	if name, _, _ = strings.Cut(name, "?"); secret.InURL(name) {
		return path.Base(name)
	}
	return name
}

// inlined is a digest of the files whose content a resolved recipe has in place of their names.
func inlined(recipes []*recipe.Recipe) string {
	var parts []any
	for _, r := range recipes {
		parts = append(append(parts, r.Model.ChatTemplate), backend.Of(r).Inputs().Inlined...)
	}
	sum, _ := digest(parts...)
	return sum
}

// commit is the one that a trial would load. One on this machine falls back on the cache, as the Hub's client does.
func (ir *inputReader) commit(ctx context.Context, kind, id, revision string) string {
	hub := stage.HubFromEnv()
	if !hub.Offline {
		if commit, err := hub.Commit(ctx, kind+id, revision); err == nil {
			return commit
		}
	}
	if ir.onCluster {
		return ""
	}
	folder := strings.ReplaceAll(cmp.Or(kind, "models/")+id, "/", "--")
	cached, _ := os.ReadFile(filepath.Join(hub.Cache, folder, "refs", revision))
	return strings.TrimSpace(string(cached))
}

// stored makes a digest from the listing of a bucket, a server or a claim, and downloads nothing.
func stored(ctx context.Context, stores *remote.Stores, placement *recipe.Placement, uri string) string {
	if stores == nil {
		return ""
	}
	store, err := stores.Open(ctx, placement, uri)
	if err != nil {
		return ""
	}
	listing, err := store.List(ctx)
	if err != nil {
		return ""
	}
	var names []string
	for _, file := range listing.Files {
		names = append(names, file.Name)
	}
	names = counted(names)
	var parts []any
	for _, file := range listing.Files {
		if _, counts := slices.BinarySearch(names, file.Name); counts || listing.Single {
			parts = append(parts, file.Name, file.Version())
		}
	}
	sum, _ := digest(parts...)
	return sum
}

// counted returns, sorted, the files of a folder that a trial may read. Logs, checkpoints and the trials' own output
// may lie beside a model, and its card and record say nothing of its answers.
func counted(names []string) []string {
	isModel := slices.ContainsFunc(names, func(name string) bool {
		return slices.Contains([]string{"config.json", "adapter_config.json", "tokenizer_config.json"}, name)
	})
	return slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		isAbout := name == provenance.CardFile || name == provenance.RecordFile
		return isAbout || strings.Contains("/"+name, "/.") || isModel && !trainer.ModelFile.MatchString(name)
	})
}

// local is a file's SHA-256, or a digest of a folder's files.
func (ir *inputReader) local(ctx context.Context, name string) string {
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return ir.file(name, false)
	}
	var names []string
	_ = fs.WalkDir(os.DirFS(name), ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, file)
		}
		return ctx.Err()
	})
	var parts []any
	for _, file := range counted(names) {
		if ctx.Err() != nil {
			return ""
		}
		parts = append(parts, file, ir.file(filepath.Join(name, file), resultdir.IsWeights(file)))
	}
	sum, _ := digest(parts...)
	return sum
}

func (ir *inputReader) file(name string, sampled bool) string {
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	version := fileVersion{name, info.Size(), info.ModTime()}
	if ir.files[version] == "" {
		ir.files[version] = hashFile(name, info.Size(), sampled)
	}
	return ir.files[version]
}

func hashFile(name string, size int64, sampled bool) string {
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	var content io.Reader = file
	if sampled && size > weightSamples*sampleBytes {
		pieces := []io.Reader{strings.NewReader(fmt.Sprint(size))}
		for i := range int64(weightSamples) {
			pieces = append(pieces, io.NewSectionReader(file, (size-sampleBytes)*i/(weightSamples-1), sampleBytes))
		}
		content = io.MultiReader(pieces...)
	}
	sum, _ := checksum.Of(content)
	return sum
}
