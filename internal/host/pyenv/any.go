package pyenv

import (
	"os/exec"
	"path/filepath"

	"tutti.dev/tutti/internal/host/machine"
)

// Installed lists the interpreters at hand, for work that needs no package. It builds none, and some may be too old.
func Installed() (found []string) {
	if cache, err := machine.Cache(); err == nil {
		// These come first, since those on the PATH may be slow wrappers.
		markers, _ := filepath.Glob(filepath.Join(cache, "envs", "*", readyMarker))
		for _, marker := range markers {
			found = append(found, filepath.Join(filepath.Dir(marker), "bin", "python"))
		}
	}
	for _, name := range []string{"python3", "python3.13", "python3.12", "python3.11"} {
		if path, err := exec.LookPath(name); err == nil {
			found = append(found, path)
		}
	}
	if path, _ := Chosen(); path != "" {
		found = append(found, path)
	}
	return found
}
