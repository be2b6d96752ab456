package job

import (
	"encoding/json"
	"path"

	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/recipe"
)

const (
	auxiliaryFile = "auxiliary.json"
	placementFile = "placement.json"
	// An auxiliary job goes on from the answers that it has saved.
	auxiliaryRestarts = 3
)

// ForAuxiliary makes a job whose ranks run the trainer's command auxiliary job on a request.
func ForAuxiliary(name string, request any, placement recipe.Placement) (*Bundle, error) {
	text, err := asJSON(request)
	if err != nil {
		return nil, err
	}
	agent := Agent{
		Format: 1, Name: name, MaxRestarts: auxiliaryRestarts, GraceSeconds: selftestGraceSeconds,
		NeedsGPU: ptr.Deref(placement.GPUs, 0) > 0,
	}
	files := map[string]string{auxiliaryFile: text}
	return newBuilder(KindScript, name, placement).underAgent(agent, files, trainerPath, "auxiliary", path.Join(mountRoot, recipeVolume, auxiliaryFile))
}

// KeepPlacement notes how a recipe's job was placed, so that an auxiliary job can be placed alike.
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
