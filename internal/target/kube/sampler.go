package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/defaultimage"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube/workload"
)

const (
	samplerContainer, samplerKey = "sampler", "TUTTI_API_KEY"
	// samplerStartSeconds covers installing packages, fetching the model and compiling.
	samplerStartSeconds = 1800
)

// samplingServer is nil unless the job trains with one.
func (s *Submission) samplingServer() *recipe.SamplingServer {
	if s.spec.Auxiliary != nil || s.spec.Recipe == nil {
		return nil
	}
	return s.spec.Recipe.Objective.SamplingServer()
}

// configureSampler gives the pods the key of their sampling server, and the settings of one that they run themselves.
func (s *Submission) configureSampler(context.Context) error {
	server := s.samplingServer()
	switch {
	case server == nil:
		return nil
	case server.LocalPort() == 0:
		s.takeVariables([]string{samplerKey, "VLLM_API_KEY"}, "the sampling server asks for a key")
		return nil
	case s.kind.Info().NeedsRay || s.placement.Runtime != "":
		return target.UsageErrorf("vllm_mode: tutti starts no sampling server in Ray's pods or a named runtime's; " +
			"start one, and give its vllm_server_base_url")
	}
	s.secrets[samplerKey] = rand.Text()
	server.Timeout = cmp.Or(server.Timeout, samplerStartSeconds)
	return s.plain.AddSampler(s.spec.Recipe, s.storage.root)
}

// addSampler puts a server beside each replica, as a sidecar. So it is queued, started, suspended and removed with the
// run, the kubelet restarts it alone, and it listens on loopback.
func (s *Submission) addSampler(ctx context.Context) error {
	server := s.samplingServer()
	if server == nil || server.LocalPort() == 0 {
		return nil
	}
	gpus := s.plain.Resources.GPUs > 0
	for _, template := range workload.Templates(s.Job) {
		pod := &template.Spec
		main := podspec.Main(pod).DeepCopy()
		c := corev1.Container{
			Name: samplerContainer, Image: main.Image, Command: job.SamplerCommand(), WorkingDir: main.WorkingDir,
			// With the state folder, its agent would write as the replica's.
			Env:     slices.DeleteFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == job.EnvState }),
			EnvFrom: main.EnvFrom, VolumeMounts: main.VolumeMounts, SecurityContext: main.SecurityContext,
			Resources:     corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}},
			RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
		}
		// A namespace's quota may insist on these.
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if amount, given := main.Resources.Requests[name]; given {
				c.Resources.Requests[name] = amount
			}
			if amount, given := main.Resources.Limits[name]; given {
				c.Resources.Limits[name] = amount
			}
		}
		if gpus {
			name := cmp.Or(s.placement.GPUResource, "nvidia.com/gpu")
			cards := resource.NewQuantity(int64(server.Gpus), resource.DecimalSI)
			c.Resources.Limits[corev1.ResourceName(name)] = *cards
			image, err := defaultimage.Choose(ctx, s.cluster(), "", defaultimage.Needs{GPUResource: name, VLLM: true})
			if err != nil {
				return target.AsUsageError(err)
			}
			c.Image = image
		}
		pod.InitContainers = append(pod.InitContainers, c)
	}
	needs := "as much CPU and memory as the trainer"
	if gpus {
		needs = fmt.Sprintf("%d more GPUs, and %s", server.Gpus, needs)
	}
	s.notice("each pod also runs a sampling server, which asks for " + needs)
	return nil
}
