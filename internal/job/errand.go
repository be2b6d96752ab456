package job

import (
	"encoding/json"
	"path"

	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/recipe"
)

const (
	errandFile    = "errand.json"
	placementFile = "placement.json"
	// An errand goes on from the answers that it has saved.
	errandRestarts = 3
)

// ForErrand makes a job whose ranks run the trainer's command errand on a request.
func ForErrand(name string, request any, placement recipe.Placement) (*Bundle, error) {
	text, err := asJSON(request)
	if err != nil {
		return nil, err
	}
	agent := Agent{
		Format: 1, Name: name, MaxRestarts: errandRestarts, GraceSeconds: selftestGraceSeconds,
		NeedsGPU: ptr.Deref(placement.GPUs, 0) > 0,
	}
	files := map[string]string{errandFile: text}
	return newBuilder(KindScript, name, placement).underAgent(agent, files, trainerPath, "errand", path.Join(mountRoot, recipeVolume, errandFile))
}

// KeepPlacement notes how a recipe's job was placed, so that an errand can be placed alike.
func (b *Bundle) KeepPlacement(p recipe.Placement) (err error) {
	if secret.InURL(p.PackageIndex) {
		p.PackageIndex = ""
	}
	b.ConfigMap(b.Job.Name + "-" + recipeVolume).Data[placementFile], err = asJSON(p)
	return err
}

// Placement is nil for a run on this machine, and for one that an earlier release started.
func (b *Bundle) Placement() (p *recipe.Placement, err error) {
	if config := b.ConfigMap(b.Job.Name + "-" + recipeVolume); config != nil && config.Data[placementFile] != "" {
		err = json.Unmarshal([]byte(config.Data[placementFile]), &p)
	}
	return p, err
}
