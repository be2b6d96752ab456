package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/job/gang"
)

// Resize changes the number of nodes, and of processes and GPUs on each. Zero and nil keep what is there.
func (b *Bundle) Resize(nodes, procs int, gpus *int) {
	spec := &b.Job.Spec
	if nodes > 0 {
		roles := spec.PyTorchReplicaSpecs
		if workers := nodes - gang.Count(b.Job, v1.Master); workers == 0 {
			delete(roles, v1.Worker)
		} else {
			roles[v1.Worker] = cmp.Or(roles[v1.Worker], roles[v1.Master]).DeepCopy()
			roles[v1.Worker].Replicas = new(int32(workers))
		}
	}
	if procs > 0 {
		spec.NprocPerNode = new(strconv.Itoa(procs))
		if spec.ElasticPolicy != nil {
			spec.ElasticPolicy.NProcPerNode = nil
		}
	}
	for _, role := range gang.Roles {
		if c := gang.Container(b.Job, role); c != nil && gpus != nil {
			setGPUs(c, *gpus)
		}
	}
}

// GPUs returns the number of GPUs, of any maker, that a container asks for.
func GPUs(c *corev1.Container) int {
	_, count := gpuResource(c)
	return count
}

func gpuResource(c *corev1.Container) (corev1.ResourceName, int) {
	for _, list := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
		for name, amount := range list {
			if strings.HasSuffix(string(name), "/gpu") {
				return name, int(amount.Value())
			}
		}
	}
	return "nvidia.com/gpu", 0
}

func setGPUs(c *corev1.Container, count int) {
	name, _ := gpuResource(c)
	delete(c.Resources.Requests, name)
	delete(c.Resources.Limits, name)
	if count > 0 {
		if c.Resources.Limits == nil {
			c.Resources.Limits = corev1.ResourceList{}
		}
		c.Resources.Limits[name] = *resource.NewQuantity(int64(count), resource.DecimalSI)
	}
}

// ResizeForResume is Resize for a run that has begun: a recipe's global batch stays what it was.
func (b *Bundle) ResizeForResume(nodes, procs int) error {
	r, err := b.Recipe()
	if err != nil || nodes == 0 && procs == 0 {
		return err
	}
	if r != nil && !backend.Of(r).Capabilities().Resize {
		return fmt.Errorf("a checkpoint of %s fits only the ranks that wrote it; resume without --nodes and --procs",
			backend.Of(r).Name())
	}
	var gpus *int
	if c := gang.Container(b.Job, v1.Master); b.Kind != KindManifest && procs > 0 && GPUs(c) > 0 {
		gpus = &procs
	}
	before := b.ranks()
	b.Resize(nodes, procs, gpus)
	if r == nil {
		return nil
	}
	global := r.Train.BatchSize * r.Train.Accumulation * before
	if global%b.ranks() != 0 {
		return fmt.Errorf("the global batch of %d rows does not divide among %d ranks; choose a number that divides it", global, b.ranks())
	}
	share := global / b.ranks()
	for share%r.Train.BatchSize != 0 {
		r.Train.BatchSize--
	}
	return b.setBatch(r.Train.BatchSize, share/r.Train.BatchSize)
}

// setBatch edits the recipe as JSON. A run keeps the trainer that it began with, which would refuse the fields that
// recipe.Recipe has gained since.
func (b *Bundle) setBatch(size, accumulation int) error {
	files := b.ConfigMap(b.Job.Name + "-" + recipeVolume).Data
	var sections, train map[string]json.RawMessage
	if err := json.Unmarshal([]byte(files[recipeFile]), &sections); err != nil {
		return err
	}
	if err := json.Unmarshal(sections["train"], &train); err != nil {
		return err
	}
	train["batch_size"] = json.RawMessage(strconv.Itoa(size))
	train["accumulation"] = json.RawMessage(strconv.Itoa(accumulation))
	var err error
	if sections["train"], err = json.Marshal(train); err != nil {
		return err
	}
	files[recipeFile], err = asJSON(sections)
	return err
}

// ranks is for the jobs that tutti makes, which always state their processes.
func (b *Bundle) ranks() int {
	procs, _ := strconv.Atoi(gang.ProcsPerNode(b.Job, v1.Master))
	return gang.Size(b.Job) * procs
}
