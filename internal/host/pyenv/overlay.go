package pyenv

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/machine"
)

// Overlay installs packages without their dependencies into a folder for an interpreter's PYTHONPATH, once.
// The arguments are those of `uv pip install`, and title says what they are for.
func (i Interpreters) Overlay(ctx context.Context, python, title string, arguments ...string) (string, error) {
	cache, err := machine.Cache()
	if err != nil {
		return "", err
	}
	b := Builder{Cache: cache, Log: i.Log}
	key := sha256.Sum256([]byte(python + "\x00" + strings.Join(arguments, "\x00")))
	dir := filepath.Join(cache, "overlays", fmt.Sprintf("%x", key[:6]))
	return dir, b.once(ctx, dir, python, func(lock *os.File) error {
		fmt.Fprintf(b.Log, "Installing %s in %s (once)\n", title, dir)
		uv, err := b.UV(ctx)
		if err != nil {
			return err
		}
		install := []string{"pip", "install", "--python", python, "--target", dir, "--no-deps", "--compile-bytecode"}
		if err := runTool(ctx, lock, nil, uv, slices.Concat(install, arguments)...); err != nil {
			return fmt.Errorf("cannot install %s; check the network: %w", title, err)
		}
		return nil
	})
}
