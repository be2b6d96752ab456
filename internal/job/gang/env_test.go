package gang

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	v1 "tutti.dev/tutti/api/v1"
)

func envOf(job *v1.PyTorchJob, rank int, launch Launch) map[string]string {
	env := map[string]string{}
	for _, v := range Env(job, Replicas(job)[rank], launch) {
		env[v.Name] = v.Value
		if v.ValueFrom != nil {
			env[v.Name] = "<" + v.ValueFrom.FieldRef.FieldPath + ">"
		}
	}
	return env
}

func TestEnvOfAWorker(t *testing.T) {
	want := map[string]string{
		"PYTHONUNBUFFERED": "1", "MASTER_ADDR": "j-master-0", "PET_MASTER_ADDR": "j-master-0",
		"MASTER_PORT": "23456", "PET_MASTER_PORT": "23456", "WORLD_SIZE": "12", "RANK": "2", "PET_NODE_RANK": "2",
		"PET_NPROC_PER_NODE": "4", "PET_NNODES": "3", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "30",
		"TUTTI_ATTEMPT": "5", "TUTTI_JOB_UID": "uid",
	}
	if diff := cmp.Diff(want, envOf(newJob(1, 2, procs("4")), 2, Launch{Attempt: 5})); diff != "" {
		t.Error(diff)
	}
}

func TestEnv(t *testing.T) {
	const unset = "(unset)"
	local := Launch{Host: "127.0.0.1", Port: 4000, UID: "run", Attempt: 2}
	tests := map[string]struct {
		job    *v1.PyTorchJob
		launch Launch
		want   map[string]string
	}{
		"local address": {newJob(1, 1), local, map[string]string{
			"MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": "4000", "TUTTI_JOB_UID": "run"}},
		"named port": {newJob(1, 1, eachRole(func(s *v1.ReplicaSpec) {
			s.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: v1.PortName, ContainerPort: 29500}}
		})), Launch{}, map[string]string{"MASTER_PORT": "29500"}},
		"derived processes leave WORLD_SIZE alone": {newJob(1, 1, limits("cpu", "4")), Launch{}, map[string]string{
			"WORLD_SIZE": "2", "PET_NPROC_PER_NODE": "4"}},
		"workers only": {newJob(0, 2), Launch{}, map[string]string{
			"MASTER_ADDR": "j-worker-0", "RANK": "1", "PET_NODE_RANK": "1", "WORLD_SIZE": "2"}},
		"workers with an address of their own": {newJob(0, 2, ownEnv("MASTER_ADDR", "x")), Launch{}, map[string]string{
			"MASTER_ADDR": unset, "PET_MASTER_ADDR": unset, "RANK": unset}},
		"a Master overrides the user": {newJob(1, 1, ownEnv("MASTER_ADDR", "x")), Launch{}, map[string]string{
			"MASTER_ADDR": "j-master-0"}},
		"grace period": {newJob(1, 1, eachRole(func(s *v1.ReplicaSpec) {
			s.Template.Spec.TerminationGracePeriodSeconds = new(int64(120))
		})), Launch{}, map[string]string{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "120"}},
		"own shutdown timeout": {
			newJob(1, 1, ownEnv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "9")),
			Launch{},
			map[string]string{
				"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": unset},
		},
		"elastic": {newJob(0, 2, elastic(2, 3)), Launch{Attempt: 1}, map[string]string{
			"PET_NNODES": "2:3", "PET_RDZV_ENDPOINT": "j-worker-0:23456", "PET_RDZV_BACKEND": "c10d",
			"PET_RDZV_ID": "uid-1", "PET_LOCAL_ADDR": "<status.podIP>", "RANK": unset, "PET_STANDALONE": unset,
			"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}},
		"elastic and local": {newJob(0, 2, elastic(2, 3)), local, map[string]string{
			"PET_RDZV_ENDPOINT": "127.0.0.1:4000", "PET_LOCAL_ADDR": "127.0.0.1", "PET_RDZV_ID": "run-2"}},
		"every elastic field": {newJob(0, 2, func(j *v1.PyTorchJob) {
			j.Spec.ElasticPolicy = &v1.ElasticPolicy{
				MaxReplicas: new(int32(4)), RDZVBackend: new(v1.BackendETCD), RDZVHost: new("etcd"),
				RDZVPort: new(int32(2379)), RDZVID: new("id"), MaxRestarts: new(int32(7)), Standalone: new(true),
				NProcPerNode: new(int32(3)), RDZVConf: []v1.RDZVConf{{Key: "a", Value: "1"}, {Key: "b", Value: "2"}},
			}
		}), local, map[string]string{
			"PET_NNODES": "4:4", "PET_RDZV_ENDPOINT": "etcd:2379", "PET_RDZV_BACKEND": "etcd", "PET_RDZV_ID": "id",
			"PET_MAX_RESTARTS": "7", "PET_STANDALONE": "1", "PET_NPROC_PER_NODE": "3", "PET_RDZV_CONF": "a=1,b=2"}},
	}
	for name, tc := range tests {
		env := envOf(tc.job, 1, tc.launch)
		for key, want := range tc.want {
			got, ok := env[key]
			if !ok {
				got = unset
			}
			if got != want {
				t.Errorf("%s: %s = %s, want %s", name, key, got, want)
			}
		}
	}
}

func TestProcsPerNode(t *testing.T) {
	requests := eachRole(func(s *v1.ReplicaSpec) {
		r := &s.Template.Spec.Containers[0].Resources
		r.Requests, r.Limits = r.Limits, nil
	})
	for i, tc := range []struct {
		edits []edit
		want  string
	}{
		{nil, "auto"},
		{[]edit{limits("cpu", "2")}, "2"},
		{[]edit{limits("cpu", "2900m")}, "2"},
		{[]edit{limits("cpu", "100m")}, "1"},
		{[]edit{limits("cpu", "3"), requests}, "3"},
		{[]edit{limits("cpu", "4", "nvidia.com/gpu", "2")}, "auto"},
		{[]edit{limits("cpu", "4", "habana.ai/gaudi", "2")}, "auto"},
		{[]edit{limits("cpu", "4", "nvidia.com/gpu", "0", "rdma/hca", "1")}, "4"},
		{[]edit{limits("cpu", "4", "amd.com/gpu", "2"), procs("cpu")}, "4"},
		{[]edit{limits("cpu", "4"), procs("gpu")}, "gpu"},
		{[]edit{limits("cpu", "4"), procs("8")}, "8"},
	} {
		if got := ProcsPerNode(newJob(1, 0, tc.edits...), v1.Master); got != tc.want {
			t.Errorf("case %d: got %s, want %s", i, got, tc.want)
		}
	}
}
