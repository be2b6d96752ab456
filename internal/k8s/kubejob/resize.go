package kubejob

import (
	"cmp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "tutti.dev/tutti/api/v1"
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

// ResizeForResume is job.Job's, applied to the pod templates as they are.
func (b *Bundle) ResizeForResume(nodes, procs int) error {
	j := b.Describe()
	if err := j.ResizeForResume(nodes, procs); err != nil {
		return err
	}
	var gpus *int
	if procs > 0 && j.Resources.GPUs > 0 {
		gpus = &j.Resources.GPUs
	}
	b.Resize(nodes, procs, gpus)
	return nil
}
