package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/export"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/stage"
)

// CheckOutput refuses a destination that cannot be written, or that holds a model unless that may be overwritten.
func (p *Places) CheckOutput(ctx context.Context, placement *recipe.Placement, uri string, overwrite bool) error {
	store, err := p.Open(ctx, placement, uri)
	if err == nil {
		err = stage.CheckDestination(ctx, store)
	}
	if err != nil || overwrite {
		return err
	}
	listing, err := store.List(ctx)
	if slices.ContainsFunc(listing.Files, func(f stage.File) bool { return recipe.MarksModel(f.Name) }) {
		return fmt.Errorf("%s already holds a finished model; choose another place, or set overwrite_output_dir: true", uri)
	} else if errors.Is(err, stage.ErrNotFound) {
		return nil
	}
	return err
}

// PutModel uploads a finished model, and its marker last. What an earlier try of the run has brought is no obstacle.
// transfer/finished_model.py does the same on a cluster.
func (p *Places) PutModel(ctx context.Context, placement *recipe.Placement, folder, uri string, overwrite bool) error {
	files, err := filesOf(folder)
	if err != nil {
		return err
	}
	to, err := p.Open(ctx, placement, uri)
	if err == nil {
		err = makeWay(ctx, to, folder, files, overwrite)
	}
	for _, names := range [][]string{files, {recipe.CompleteMarker}} {
		if err == nil {
			wanted := func(name string) bool { return slices.Contains(names, name) }
			err = Copy(ctx, p.Screen, "Uploading", stage.Local(folder), to, wanted)
		}
	}
	return err
}

func filesOf(folder string) ([]string, error) {
	marker, err := os.ReadFile(filepath.Join(folder, recipe.CompleteMarker))
	if err != nil {
		return nil, err
	}
	return export.Files(marker)
}

// makeWay looks at the destination again, since another run may have finished there while this one trained.
func makeWay(ctx context.Context, to stage.Store, folder string, files []string, overwrite bool) error {
	listing, err := to.List(ctx)
	if errors.Is(err, stage.ErrNotFound) || errors.Is(err, stage.ErrDenied) && overwrite {
		return nil
	} else if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "tutti-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if slices.ContainsFunc(listing.Files, func(f stage.File) bool { return isMarker(f.Name) }) {
		if err := Copy(ctx, display.Screen{}, "", to, stage.Local(scratch), isMarker); err != nil {
			return err
		}
		own, _ := export.ReadMarker(folder)
		if theirs, _ := export.ReadMarker(scratch); theirs.Run != own.Run && !overwrite {
			return fmt.Errorf("another model has been finished in %s since this run started; move it away", to)
		}
	}
	if !overwrite {
		return nil
	}
	// Loaders would prefer an earlier adapter's config, or an earlier model's one file, to what comes now.
	// The listing is sorted, so the marker goes first.
	earlier, _ := filesOf(scratch)
	for _, f := range listing.Files {
		if (recipe.MarksModel(f.Name) || slices.Contains(earlier, f.Name)) && !slices.Contains(files, f.Name) {
			if err := stage.Remove(ctx, to, f.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func isMarker(name string) bool { return name == recipe.CompleteMarker }

// GetModel copies the finished model of the named run into dir, and leaves the checkpoints beside it.
func GetModel(ctx context.Context, screen display.Screen, name string, from stage.Store, dir string) error {
	files := []string{recipe.CompleteMarker}
	wanted := func(name string) bool { return slices.Contains(files, name) }
	if err := Copy(ctx, display.Screen{}, "", from, stage.Local(dir), wanted); err != nil && !errors.Is(err, stage.ErrNotFound) {
		return err
	}
	marker, err := os.ReadFile(filepath.Join(dir, recipe.CompleteMarker))
	if err != nil {
		return fmt.Errorf("the model of %s is no longer in %s", name, from)
	}
	if files, err = export.Files(marker); err != nil {
		return err
	}
	return Copy(ctx, screen, "Pulling "+name, from, stage.Local(dir), wanted)
}
