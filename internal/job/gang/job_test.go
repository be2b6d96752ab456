package gang

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
)

type edit = func(*v1.PyTorchJob)

// newJob returns a job named j.
func newJob(masters, workers int32, edits ...edit) *v1.PyTorchJob {
	job := &v1.PyTorchJob{ObjectMeta: metav1.ObjectMeta{Name: "j", UID: "uid"}}
	job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{}
	for role, n := range map[v1.ReplicaType]int32{v1.Master: masters, v1.Worker: workers} {
		if n > 0 {
			spec := &v1.ReplicaSpec{Replicas: new(n)}
			spec.Template.Spec.Containers = []corev1.Container{{Name: "pytorch", Image: "torch"}}
			job.Spec.PyTorchReplicaSpecs[role] = spec
		}
	}
	for _, e := range edits {
		e(job)
	}
	return job
}

func eachRole(change func(*v1.ReplicaSpec)) edit {
	return func(j *v1.PyTorchJob) {
		for _, spec := range j.Spec.PyTorchReplicaSpecs {
			change(spec)
		}
	}
}

func policy(p v1.RestartPolicy) edit {
	return eachRole(func(s *v1.ReplicaSpec) { s.RestartPolicy = p })
}

func backoffLimit(n int32) edit {
	return func(j *v1.PyTorchJob) { j.Spec.RunPolicy.BackoffLimit = &n }
}

func annotate(key, value string) edit {
	return func(j *v1.PyTorchJob) { metav1.SetMetaDataAnnotation(&j.ObjectMeta, key, value) }
}

func elastic(least, most int32) edit {
	return func(j *v1.PyTorchJob) {
		j.Spec.ElasticPolicy = &v1.ElasticPolicy{MinReplicas: &least, MaxReplicas: &most}
	}
}

func procs(n string) edit { return func(j *v1.PyTorchJob) { j.Spec.NprocPerNode = &n } }

func limits(pairs ...string) edit {
	return eachRole(func(s *v1.ReplicaSpec) {
		list := corev1.ResourceList{}
		for i := 0; i < len(pairs); i += 2 {
			list[corev1.ResourceName(pairs[i])] = resource.MustParse(pairs[i+1])
		}
		s.Template.Spec.Containers[0].Resources.Limits = list
	})
}

func ownEnv(name, value string) edit {
	return eachRole(func(s *v1.ReplicaSpec) {
		c := &s.Template.Spec.Containers[0]
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	})
}
