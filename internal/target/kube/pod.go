package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/k8s/kueue"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube/workload"
)

// setPodDefaults makes an agent's pod meet the restricted level, and work under any user.
func (s *Submission) setPodDefaults(template *corev1.PodTemplateSpec) {
	pod := &template.Spec
	pod.SecurityContext = remote.Security(s.placement, s.openShift)
	// Kubeflow's operator adds neither the shared memory nor the annotation.
	podspec.ApplyDefaults(pod, s.placement.CAConfigMap)
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, "sidecar.istio.io/inject", "false")
	if s.placement.CPU != "" {
		procs, _ := strconv.Atoi(*s.Job.Spec.NprocPerNode)
		cpu := resource.MustParse(s.placement.CPU)
		podspec.SetDefaultEnv(podspec.Main(pod), "OMP_NUM_THREADS",
			fmt.Sprint(max(1, int(cpu.MilliValue()/1000)/procs)))
	}
}

// setRunPodDefaults also tells a run's pods who they are, and where their state is.
func (s *Submission) setRunPodDefaults(state string) {
	// Otherwise Kubeflow's operator leaves the peers of a failed replica on their GPUs. Logs are on the claim.
	s.Job.Spec.RunPolicy.CleanPodPolicy = new(v1.CleanRunning)
	for _, template := range workload.Templates(s.Job) {
		s.setPodDefaults(template)
		c := podspec.Main(&template.Spec)
		podspec.SetDefaultEnv(c, "HF_HOME", s.storage.root+"/huggingface")
		podspec.SetDefaultEnv(c, "TUTTI_DATA_CACHE", s.storage.root+"/tokens")
		podspec.SetDefaultEnv(c, job.EnvState, state)
		podspec.SetDefaultEnv(c, job.EnvLaunch, "0")
		for _, pair := range [][2]string{{"TUTTI_POD_NAME", "metadata.name"}, {"TUTTI_POD_UID", "metadata.uid"},
			{"TUTTI_POD_IP", "status.podIP"}} {
			podspec.SetDefaultEnvFrom(c, pair[0],
				corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: pair[1]}})
		}
		s.offerCredentials(c)
	}
}

// place applies the placement to a job of any kind.
func (s *Submission) place(context.Context) error {
	p := s.placement
	label := func(m *metav1.ObjectMeta) {
		for name, value := range p.Labels {
			metav1.SetMetaDataLabel(m, name, value)
		}
		for name, value := range p.Annotations {
			metav1.SetMetaDataAnnotation(m, name, value)
		}
	}
	if label(&s.Job.ObjectMeta); p.Queue != "" {
		metav1.SetMetaDataLabel(&s.Job.ObjectMeta, kueue.LabelQueue, p.Queue)
	}
	queued := s.Job.Labels[kueue.LabelQueue] != ""
	if queued && p.Priority != "" {
		metav1.SetMetaDataLabel(&s.Job.ObjectMeta, kueue.LabelPriority, p.Priority)
	}
	for _, template := range workload.Templates(s.Job) {
		label(&template.ObjectMeta)
		// With the label, Kueue would take each pod for a job of its own.
		delete(template.Labels, kueue.LabelQueue)
		if !queued && p.Priority != "" {
			template.Spec.PriorityClassName = p.Priority
		}
		s.placePod(&template.Spec)
		if err := patchTemplate(template, p.PodTemplate); err != nil {
			return target.UsageErrorf("tutti.pod_template: %w", err)
		}
		s.requestMemory(podspec.Main(&template.Spec))
	}
	if wrong := gang.Validate(s.Job); len(wrong) > 0 {
		return target.UsageError{Err: wrong.ToAggregate()}
	}
	return nil
}

func (s *Submission) placePod(pod *corev1.PodSpec) {
	p, c := s.placement, podspec.Main(pod)
	if s.Kind == job.KindManifest {
		if p.Image != "" {
			c.Image = p.Image
		}
		for _, name := range slices.Sorted(maps.Keys(p.Env)) {
			c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
			podspec.SetDefaultEnv(c, name, p.Env[name])
		}
	}
	for name, amount := range map[corev1.ResourceName]string{corev1.ResourceCPU: p.CPU,
		corev1.ResourceMemory: p.Memory} {
		for _, list := range []*corev1.ResourceList{&c.Resources.Requests, &c.Resources.Limits} {
			if amount != "" && *list == nil {
				*list = corev1.ResourceList{}
			}
			if amount != "" {
				(*list)[name] = resource.MustParse(amount)
			}
		}
	}
	for i, claim := range slices.Sorted(maps.Keys(s.mounts)) {
		podspec.Mount(pod, fmt.Sprint("claim-", i), s.mounts[claim], podspec.Claim(claim))
	}
	for _, name := range p.Secrets {
		c.EnvFrom = append(c.EnvFrom, fromSecret(name, false))
	}
	for _, name := range p.PullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	if len(p.NodeSelector) > 0 && pod.NodeSelector == nil {
		pod.NodeSelector = map[string]string{}
	}
	maps.Copy(pod.NodeSelector, p.NodeSelector)
	pod.Tolerations = append(pod.Tolerations, p.Tolerations...)
}

// requestMemory asks for the estimate, unless the user has given a size. It sets no limit, since it may be too low.
func (s *Submission) requestMemory(c *corev1.Container) {
	// Any node has this much to spare, and a request would need a quota.
	const negligible = 8 << 30
	if s.spec.HostBytes < negligible || !c.Resources.Requests.Memory().IsZero() ||
		!c.Resources.Limits.Memory().IsZero() {
		return
	}
	if c.Resources.Requests == nil {
		c.Resources.Requests = corev1.ResourceList{}
	}
	c.Resources.Requests[corev1.ResourceMemory] = *withRoom(s.spec.HostBytes, 0)
}

func patchTemplate(template *corev1.PodTemplateSpec, patch map[string]any) error {
	if patch == nil {
		return nil
	}
	change, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return workload.PatchTemplate(template, change)
}
