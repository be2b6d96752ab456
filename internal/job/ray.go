package job

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job/gang"
)

// EnvRay holds a RayPlan.
const EnvRay = "TUTTI_RAY"

// ErrManifestOnRay refuses what only Kubernetes can run.
var ErrManifestOnRay = errors.New("a PyTorchJob manifest cannot run on Ray; give its script, or use --on k8s")

// RayPlan is what the driver of a Ray job needs to know of a job (trainer/tutti_trainer/runtime/ray/plan.py).
// A resumed run keeps its driver, which refuses fields that it does not know, so a new one must be omitempty.
type RayPlan struct {
	UID      string   `json:"uid"`
	Replicas []string `json:"replicas"`
	Command  []string `json:"command"`
	// These are per replica.
	Procs  int     `json:"procs"`
	CPUs   float64 `json:"cpus"`
	GPUs   int     `json:"gpus,omitempty"`
	Memory int64   `json:"memory,omitempty"`

	Env          map[string]string `json:"env,omitempty"`
	Python       string            `json:"python,omitempty"`
	StartSeconds float64           `json:"start_seconds"`
	// Shared lists folders that every node must see.
	Shared []string `json:"shared,omitempty"`
	// OnNode says that the output is on the only node, which was Host before this launch.
	OnNode bool   `json:"on_node,omitempty"`
	Host   string `json:"host,omitempty"`
	Launch int    `json:"launch"`
	Begun  bool   `json:"begun,omitempty"`
}

// Shape fills in what a job that has an agent says: its replicas, their command and their needs.
func (p *RayPlan) Shape(j *Job) {
	p.Replicas, p.Command = gang.ReplicaNames(j.Name, j.Nodes), slices.Clone(j.Command)
	p.Procs, p.GPUs, p.Memory = j.Procs, j.Resources.GPUs, j.Resources.Memory
	switch milli := j.Resources.MilliCPU; {
	case milli == 0:
		p.CPUs = float64(p.Procs)
	case milli > 1000:
		// Ray reserves fractions only of a single CPU.
		p.CPUs = float64(milli / 1000)
	default:
		p.CPUs = float64(milli) / 1000
	}
}

// String has no dollar sign, since both Ray and Kubernetes expand variables in a variable's value.
func (p RayPlan) String() string {
	text, _ := json.Marshal(p)
	return strings.ReplaceAll(string(text), "$", `\u0024`)
}

// DriverCommand starts the driver of a Ray job.
func DriverCommand() string { return "python3 " + trainerPath + " ray " + agentPath }

// Relocate turns a path that is within a job's mounted files into one within Files.
func Relocate(name string) string { return strings.ReplaceAll(name, mountRoot+"/", "job/") }

// Files returns the files of the job's folders, under the names that Relocate gives.
func (j *Job) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, folder := range j.Folders {
		for name, text := range folder.Text {
			files[Relocate(path.Join(folder.Path(), name))] = []byte(text)
		}
		for name, data := range folder.Binary {
			files[Relocate(path.Join(folder.Path(), name))] = data
		}
	}
	return files
}
