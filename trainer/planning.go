package trainer

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// WritePlanning writes into dir the model of memory and what it imports. That is quicker than Archive.
func WritePlanning(dir string) error {
	var errs []error
	for _, name := range []string{"planning", "spec"} {
		files, err := fs.Sub(source, path.Join(root, name))
		errs = append(errs, err, os.CopyFS(filepath.Join(dir, root, name), files))
	}
	// Without this file, an installed copy of the trainer would take precedence.
	return errors.Join(append(errs, os.WriteFile(filepath.Join(dir, root, "__init__.py"), nil, 0o600))...)
}
