package gang

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	v1 "tutti.dev/tutti/api/v1"
)

func TestValidateReportsEveryProblem(t *testing.T) {
	job := newJob(2, 1, policy("Sometimes"), backoffLimit(-1), procs("many"), elastic(3, 2),
		annotate(v1.AnnotationRestartScope, "pod"), annotate(v1.AnnotationStallTimeout, "10"))
	job.Name = "1job"
	job.Spec.PyTorchReplicaSpecs["Chief"] = &v1.ReplicaSpec{}
	job.Spec.PyTorchReplicaSpecs[v1.Worker].Template.Spec.Containers[0].Name = "main"
	job.Spec.PyTorchReplicaSpecs[v1.Master].Template.Spec.Containers[0].Image = ""
	var got []string
	for _, err := range Validate(job) {
		got = append(got, err.Field)
	}
	want := []string{
		"metadata.name",
		"spec.pytorchReplicaSpecs.Chief",
		"spec.pytorchReplicaSpecs.Master.replicas",
		"spec.pytorchReplicaSpecs.Master.restartPolicy",
		"spec.pytorchReplicaSpecs.Master.template.spec.containers[0].image",
		"spec.pytorchReplicaSpecs.Worker.restartPolicy",
		"spec.pytorchReplicaSpecs.Worker.template.spec.containers",
		"spec.runPolicy.backoffLimit",
		"spec.elasticPolicy.minReplicas",
		"spec.nprocPerNode",
		"metadata.annotations[tutti.dev/restart-scope]",
		"metadata.annotations[tutti.dev/stall-timeout]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestANameIsValidExactlyWhenEveryReplicaNameFits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		job := newJob(1, random.Int32N(120))
		job.Name = strings.Repeat("n", 50+random.IntN(8))
		fits := true
		for _, r := range Replicas(job) {
			fits = fits && len(r.Name) <= 63
		}
		if errs := Validate(job); fits != (len(errs) == 0) {
			t.Fatalf("%d characters, %d replicas: fits is %t, errors are %v", len(job.Name), Size(job), fits, errs)
		}
	}
}
