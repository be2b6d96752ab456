package job

import (
	"encoding/json"
	"errors"
	"path"
	"strconv"
	"strings"

	v1 "tutti.dev/tutti/api/v1"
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

// Plain undoes Literal.
func Plain(text string) string { return strings.ReplaceAll(text, "$$", "$") }

// Shape fills in what a job that has an agent says: its replicas, their command and their needs.
func (p *RayPlan) Shape(j *v1.PyTorchJob) {
	c := gang.Container(j, v1.Master)
	p.Replicas, p.Command = nil, nil
	for _, replica := range gang.Replicas(j) {
		p.Replicas = append(p.Replicas, replica.Name)
	}
	for _, word := range c.Command {
		p.Command = append(p.Command, Plain(word))
	}
	p.Procs, _ = strconv.Atoi(gang.ProcsPerNode(j, v1.Master))
	p.GPUs = GPUs(c)
	p.Memory = c.Resources.Requests.Memory().Value()
	cpu := c.Resources.Requests.Cpu()
	switch {
	case cpu.IsZero():
		p.CPUs = float64(p.Procs)
	case cpu.MilliValue() > 1000:
		// Ray reserves fractions only of a single CPU.
		p.CPUs = float64(cpu.MilliValue() / 1000)
	default:
		p.CPUs = cpu.AsApproximateFloat64()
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

// Files returns what the job's pods would have mounted, under the names that Relocate gives.
func (b *Bundle) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, config := range b.ConfigMaps {
		folder := path.Join("job", strings.TrimPrefix(config.Name, b.Job.Name+"-"))
		for name, text := range config.Data {
			files[path.Join(folder, name)] = []byte(text)
		}
		for name, data := range config.BinaryData {
			files[path.Join(folder, name)] = data
		}
	}
	return files
}
