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

// PutModel uploads a finished model, and its marker last.
func (p *Places) PutModel(ctx context.Context, placement *recipe.Placement, folder, uri string) error {
	marker, err := os.ReadFile(filepath.Join(folder, recipe.CompleteMarker))
	if err != nil {
		return err
	}
	files, err := export.Files(marker)
	if err != nil {
		return err
	}
	to, err := p.Open(ctx, placement, uri)
	for _, names := range [][]string{files, {recipe.CompleteMarker}} {
		if err == nil {
			err = Copy(ctx, p.Screen, "Uploading", stage.Local(folder), to, func(name string) bool { return slices.Contains(names, name) })
		}
	}
	return err
}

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
