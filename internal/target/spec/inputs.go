package spec

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/remote"
)

// Layout says where a target's ranks find their inputs.
type Layout struct {
	// Mounted returns the path at which the ranks see a remote input without a copy, or "". It may be nil.
	Mounted func(uri string) (string, error)
	// Cache is the ranks' folder into which the other remote inputs are fetched.
	Cache string
	// Upload returns the ranks' path for a file or folder of this machine. It is nil if they run on this machine.
	Upload func(ctx context.Context, from string, purpose outbound.Purpose) (string, error)
	// Send is Upload for files that are selected already.
	Send func(ctx context.Context, needed outbound.Upload) (string, error)
}

// PlaceInputs gives each input of a recipe its path among the ranks, and returns what must be fetched to those paths.
func PlaceInputs(ctx context.Context, stores *remote.Stores, r *recipe.Recipe, layout Layout) ([]job.Transfer, error) {
	var (
		fetch []job.Transfer
		err   error
	)
	placed := map[string]bool{}
	stores.Restore(r, func(in remote.Input, inside string) string {
		root, refusal := layout.mounted(in.URI)
		err = cmp.Or(err, refusal)
		if root == "" {
			root = path.Join(layout.Cache, in.Folder)
			transfer := job.Transfer{URI: in.URI, To: root}
			if !slices.Contains(fetch, transfer) {
				fetch = append(fetch, transfer)
			}
		}
		r.Provenance.NoteOrigin(root, in.URI)
		at := path.Join(root, inside)
		placed[at] = true
		return at
	})
	if layout.Upload == nil {
		return fetch, err
	}
	onThisMachine := func(name string) bool { return filepath.IsAbs(name) && !placed[name] }
	if onThisMachine(r.Model.Name) {
		r.Model.Origin = r.Model.Name
	}
	code := slices.DeleteFunc(r.CodeFiles(), func(at *string) bool { return !onThisMachine(*at) })
	r.EachInput(func(at *string) {
		if err == nil && onThisMachine(*at) && !slices.Contains(code, at) {
			*at, err = layout.uploadInput(ctx, r, *at, purposeOf(r, at), r.Data.Images && isRows(r, at))
		}
	})
	if err != nil {
		return fetch, err
	}
	return fetch, layout.placeCode(ctx, code...)
}

// uploadInput sends a file of rows together with the images that it names, unless those are under media_dir.
func (l Layout) uploadInput(
	ctx context.Context, r *recipe.Recipe, from string, purpose outbound.Purpose, rows bool,
) (string, error) {
	if !rows || r.Data.MediaDir != "" {
		return l.Upload(ctx, from, purpose)
	}
	needed, inside, err := outbound.SelectWithImages(from)
	if err != nil || inside == "" {
		// It also explains a file that cannot be read.
		return l.Upload(ctx, from, purpose)
	}
	copied, err := l.Send(ctx, needed)
	return path.Join(copied, inside), err
}

func isRows(r *recipe.Recipe, at *string) bool {
	for _, source := range r.Data.Sources() {
		for i := range source.Files {
			if at == &source.Files[i] {
				return true
			}
		}
	}
	return false
}

// placeCode uploads Python files with the local modules that they import, and gives each its path among the ranks.
func (l Layout) placeCode(ctx context.Context, code ...*string) error {
	var files []string
	for _, at := range code {
		files = append(files, *at)
	}
	uploads, err := outbound.SelectModules(files)
	if err != nil {
		return err
	}
	for _, needed := range uploads {
		copied, err := l.Send(ctx, needed)
		if err != nil {
			return err
		}
		for i, file := range files {
			if inside, has := needed.Inside(file); has {
				*code[i] = path.Join(copied, inside)
			}
		}
	}
	return nil
}

// purposeOf says what the trainer reads in the input at a place in the recipe, if that is a folder.
func purposeOf(r *recipe.Recipe, at *string) outbound.Purpose {
	switch inputs := backend.Of(r).Inputs(); {
	case at == &r.Output.Resume:
		return outbound.Opaque
	case slices.Contains(inputs.Media, at) || at == &r.Data.MediaDir:
		return outbound.Media
	case slices.Contains(inputs.Data, at):
		return outbound.Data
	}
	return outbound.Model
}

func (l Layout) mounted(uri string) (string, error) {
	if l.Mounted == nil {
		return "", nil
	}
	return l.Mounted(uri)
}

// PlaceInCache is PlaceInputs for processes of this machine.
func PlaceInCache(ctx context.Context, stores *remote.Stores, r *recipe.Recipe) ([]job.Transfer, error) {
	cache, noCache := machine.Cache()
	fetch, err := PlaceInputs(ctx, stores, r, Layout{Cache: cache})
	if len(fetch) == 0 {
		return nil, err
	}
	return fetch, cmp.Or(err, noCache)
}

// FetchToCache makes the copies that PlaceInCache has listed.
func FetchToCache(ctx context.Context, stores *remote.Stores, placement *recipe.Placement, fetch []job.Transfer) error {
	for _, transfer := range fetch {
		if _, err := stores.Fetch(ctx, placement, transfer.URI); err != nil {
			return err
		}
	}
	return nil
}

// PlaceArguments returns a script's arguments, with each file and model folder of this machine that they name
// replaced by what place returns for it.
func (s Spec) PlaceArguments(place func(given, absolute string) (string, error)) ([]string, error) {
	var args []string
	for _, arg := range s.Args {
		flag, value := splitFlag(arg)
		if isInput(value) {
			absolute, _ := filepath.Abs(value)
			placed, err := place(value, absolute)
			if err != nil {
				return nil, err
			}
			value = placed
		}
		args = append(args, flag+value)
	}
	return args, nil
}

// splitFlag cuts --flag=value after the "=". Any other argument is all value.
func splitFlag(arg string) (flag, value string) {
	before, after, joined := strings.Cut(arg, "=")
	if joined && strings.HasPrefix(arg, "-") {
		return before + "=", after
	}
	return "", arg
}

func isInput(name string) bool {
	info, err := os.Stat(name)
	return err == nil && (info.Mode().IsRegular() || recipe.HoldsModel(name))
}
