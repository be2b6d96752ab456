package provenance

import (
	"encoding/json"
	"os"
	"path/filepath"

	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/recipe"
)

// RememberPaths keeps where a recipe's inputs are on this machine, which its record must not say.
func RememberPaths(p *recipe.Provenance) error {
	file, err := pathsFile(p.PathsID)
	if err != nil {
		return err
	}
	return jsonfile.Save(file, p.Paths)
}

// RecallPaths returns nothing for a record of another machine.
func RecallPaths(id string) (paths []string) {
	file, _ := pathsFile(id)
	text, _ := os.ReadFile(file)
	_ = json.Unmarshal(text, &paths)
	return paths
}

func pathsFile(id string) (string, error) {
	home, err := machine.Home()
	return filepath.Join(home, "inputs", filepath.Base(id)+".json"), err
}
