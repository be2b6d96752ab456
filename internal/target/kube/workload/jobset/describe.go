package jobset

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/target/kube/workload"
)

// member is one pod of a JobSet. Its name is its host name.
type member struct {
	name, group        string
	jobIndex, podIndex int
}

// members lists a JobSet's pods in rank order.
func (s *Spec) members(name string) []member {
	var all []member
	for _, group := range s.ReplicatedJobs {
		for i := range group.pods() {
			m := member{group: group.Name, jobIndex: i / group.podsPerJob(), podIndex: i % group.podsPerJob()}
			m.name = fmt.Sprintf("%s-%s-%d-%d", name, m.group, m.jobIndex, m.podIndex)
			all = append(all, m)
		}
	}
	return all
}

// hasTwoRolesAtMost reports whether a Master and like Workers describe all of the pods.
func (s *Spec) hasTwoRolesAtMost() bool {
	return len(s.ReplicatedJobs) == 1 || len(s.ReplicatedJobs) == 2 && s.ReplicatedJobs[0].pods() == 1
}

func (s *Spec) validate() error {
	total := 0
	for _, group := range s.ReplicatedJobs {
		if len(group.Pod().Spec.Containers) == 0 {
			return fmt.Errorf("the replicated job %s has no container", group.Name)
		}
		if group.jobs() < 0 || group.podsPerJob() < 0 || group.pods() > gang.MaxReplicas {
			return fmt.Errorf("the replicated job %s must have from 0 to %d pods", group.Name, gang.MaxReplicas)
		}
		total += group.pods()
	}
	if total == 0 {
		return fmt.Errorf("spec.replicatedJobs: there are no pods, so %w", workload.ErrNotARun)
	}
	return nil
}

var validProcs = regexp.MustCompile(gang.ProcsPattern)

// Describe says what a JobSet runs. The first pod is the Master, and the last one stands for all Workers.
func Describe(meta metav1.ObjectMeta, set Spec) (*workload.Job, error) {
	if err := set.validate(); err != nil {
		return nil, err
	}
	j := &workload.Job{Spec: &v1.PyTorchJob{ObjectMeta: *meta.DeepCopy()}}
	j.Spec.SetGroupVersionKind(v1.GroupVersion.WithKind(v1.Kind))
	for _, m := range set.members(meta.Name) {
		j.Replicas = append(j.Replicas, m.name)
	}
	first, last := &set.ReplicatedJobs[0], &set.ReplicatedJobs[len(set.ReplicatedJobs)-1]

	restarts := ptr.Deref(first.Template.Spec.BackoffLimit, defaultRestarts)
	if set.FailurePolicy != nil {
		restarts += set.FailurePolicy.MaxRestarts
	}
	policy := v1.RestartOnFailure
	if restarts == 0 {
		policy = v1.RestartNever
	}
	role := func(group *ReplicatedJob, count int) *v1.ReplicaSpec {
		template := group.Pod().DeepCopy()
		podspec.Main(&template.Spec).Name = v1.ContainerName
		return &v1.ReplicaSpec{Replicas: new(int32(count)), RestartPolicy: policy, Template: *template}
	}
	spec := &j.Spec.Spec
	spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{v1.Master: role(first, 1)}
	if len(j.Replicas) > 1 {
		spec.PyTorchReplicaSpecs[v1.Worker] = role(last, len(j.Replicas)-1)
	}
	spec.RunPolicy = v1.RunPolicy{
		Suspend:               set.Suspend,
		BackoffLimit:          &restarts,
		ActiveDeadlineSeconds: first.Template.Spec.ActiveDeadlineSeconds,
	}
	// One process is torchrun's default.
	spec.NprocPerNode = new("1")
	procs := ptr.Deref(podspec.Variable(podspec.Main(&first.Pod().Spec), envProcs), corev1.EnvVar{}).Value
	if validProcs.MatchString(procs) {
		spec.NprocPerNode = &procs
	}
	return j, nil
}
