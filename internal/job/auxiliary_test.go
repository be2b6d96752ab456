package job

import (
	"encoding/json"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe"
)

// Jobs on clusters keep these names, so a field of Placement must not be renamed.
const keptPlacement = `{"Name":"","Nodes":2,"Procs":0,"GPUs":4,"Image":"","Env":null,"MaxRestarts":null,"Grace":0,"Silence":0,` +
	`"Hang":null,"Workload":"","Runtime":"","CPU":"","Memory":"","GPUResource":"","Queue":"team","Priority":"",` +
	`"Networks":null,"Labels":null,"Annotations":null,"NodeSelector":null,"Tolerations":null,"PodTemplate":null,` +
	`"Volumes":null,"StorageClaim":"","StorageClass":"","StorageSize":"","Secrets":null,"PullSecrets":null,` +
	`"ServiceAccount":"","CAConfigMap":"","S3Secret":"","Packages":null,"PackageIndex":"","RunAsUser":null,` +
	`"NetworkPolicy":null,"Python":"","Shared":null,"StartTimeout":0}`

func TestAJobKeepsItsPlacementWithoutCredentials(t *testing.T) {
	var p recipe.Placement
	decoder := json.NewDecoder(strings.NewReader(keptPlacement))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p); err != nil {
		t.Fatal(err)
	}
	p.PackageIndex = "https://me:hunter2@index.test/simple"
	j, err := FromRecipe("a", &recipe.Recipe{Placement: p})
	if err != nil {
		t.Fatal(err)
	}
	if earlier, err := j.Placement(); earlier != nil || err != nil {
		t.Errorf("a job that kept none has %v, %v", earlier, err)
	}
	if err := j.KeepPlacement(p); err != nil {
		t.Fatal(err)
	}
	if kept, err := j.Placement(); err != nil || *kept.GPUs != 4 || kept.Queue != "team" || kept.PackageIndex != "" {
		t.Errorf("got %+v, %v", kept, err)
	}
}
