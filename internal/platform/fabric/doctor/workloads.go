package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/k8s/fabric"
)

// ignoredAfter is how long a job may have no status.
const ignoredAfter = time.Minute

var pyTorchJob = fabric.Kind(v1.GroupVersion.WithKind(v1.Kind))

func (v *checker) has(kind fabric.Kind) bool {
	_, err := v.RESTMapper().RESTMapping(schema.GroupVersionKind(kind).GroupKind())
	return err == nil
}

// otherWorkload names the kind that runs use where there are no PyTorchJobs, or is "".
func (v *checker) otherWorkload() string {
	for _, kind := range []fabric.Kind{fabric.TrainJob, fabric.JobSet} {
		if v.has(kind) {
			return kind.Kind
		}
	}
	return ""
}

func (v *checker) pyTorchJobs() {
	served, known := v.serves(schema.GroupVersionKind(pyTorchJob).GroupKind())
	switch {
	case !known:
		return
	case !served && v.otherWorkload() != "":
		v.pass("not installed, and not needed: runs use %ss", v.otherWorkload())
		return
	case !served:
		v.add(Fault, "the cluster has no PyTorchJob kind", v.installAnyOperator())
		return
	}
	if len(v.denied(pyTorchJob, "create")) > 0 {
		v.add(Warning, "you may not create PyTorchJobs in "+v.Namespace,
			"ask for the role edit or admin there, or name another namespace with -n")
	}
	// With few rights, or with an operator outside the cluster, the namespace's jobs are the only evidence.
	if ignored := v.ignoredPyTorchJobs(); len(ignored) > 0 {
		v.add(Fault, "no controller has taken up these jobs: "+fabric.Some(ignored),
			"check that the operator runs and watches this namespace, or "+v.installPyTorchOperator())
	}
	if !v.readable("the cluster's Deployments", v.deploymentsErr) {
		return
	}
	found, running := v.controllers("tutti-operator", "training-operator")
	switch {
	case !found:
		v.add(Fault, "the PyTorchJob kind is there, but no Deployment of a controller", v.installPyTorchOperator())
	case len(running) > 1:
		v.add(Warning,
			"several controllers may be serving PyTorchJobs, and would undo each other's work: "+fabric.Some(running),
			"scale all but one to 0, unless they serve other kinds or namespaces")
	default:
		v.pass("served by %s", strings.Join(running, ""))
	}
}

func (v *checker) ignoredPyTorchJobs() (names []string) {
	var jobs v1.PyTorchJobList
	_ = v.List(v.ctx, &jobs, client.InNamespace(v.Namespace))
	for _, job := range jobs.Items {
		elsewhere := ptr.Deref(job.Spec.RunPolicy.ManagedBy, "") == v1.ManagedByMultiKueue
		if len(job.Status.Conditions) == 0 && !elsewhere && time.Since(job.CreationTimestamp.Time) > ignoredAfter {
			names = append(names, job.Name)
		}
	}
	return names
}

func (v *checker) trainJobs() {
	if !v.has(fabric.TrainJob) {
		return
	}
	v.optional = v.has(pyTorchJob)
	if !v.has(fabric.JobSet) {
		v.add(Fault, "TrainJobs run as JobSets, and the cluster has no JobSet kind", v.installJobSet())
	}
	v.mayUse(fabric.TrainJob, "")
	ownRuntime := v.mayUse(fabric.TrainingRuntime, ", so runs use a stock runtime, which has no failure policy")
	v.torchRuntimes(ownRuntime)
	v.workloadController(fabric.TrainJob, "trainer-controller-manager", v.installTrainer)
}

// torchRuntimes looks for a runtime that a job can name. A user who may make one needs it only for such manifests.
func (v *checker) torchRuntimes(ownRuntime bool) {
	clusterWide, sawCluster := v.list(fabric.ClusterTrainingRuntime, "")
	local, _ := fabric.TrainingRuntime.List(v.ctx, v, v.Namespace)
	var names []string
	for _, runtime := range slices.Concat(clusterWide, local) {
		if isStockTorchRuntime(&runtime) {
			names = append(names, runtime.GetName())
		}
	}
	const fix = "have an administrator install the ClusterTrainingRuntime torch-distributed, which comes with Trainer"
	switch {
	case len(names) > 0:
		v.add(OK, "runtimes for PyTorch: "+fabric.Some(names), "")
	case !sawCluster:
	case ownRuntime:
		v.add(Warning, "there is no runtime for PyTorch, so only jobs that bring their own can run", fix)
	default:
		v.add(Fault, "there is no runtime for PyTorch, and you may not make one", fix)
	}
}

func (v *checker) jobSets() {
	if !v.has(fabric.JobSet) {
		return
	}
	v.optional = v.has(pyTorchJob)
	v.mayUse(fabric.JobSet, "")
	v.workloadController(fabric.JobSet, "jobset-controller", v.installJobSet)
}

// workloadController looks for the Deployment that has part in its name.
func (v *checker) workloadController(kind fabric.Kind, part string, install func() string) {
	if !v.readable("the cluster's Deployments", v.deploymentsErr) {
		return
	}
	found, running := v.controllers(part)
	if !found {
		v.add(Fault, fmt.Sprintf("the %s kind is there, but no Deployment of a controller", kind.Kind), install())
	} else if len(running) > 0 {
		v.pass("served by %s", fabric.Some(running))
	}
}

// isStockTorchRuntime leaves out torchtune's, which fix the command, and those that belong to one of tutti's runs.
func isStockTorchRuntime(runtime *unstructured.Unstructured) bool {
	_, torch, _ := unstructured.NestedMap(runtime.Object, "spec", "mlPolicy", "torch")
	labels := runtime.GetLabels()
	return torch && labels["trainer.kubeflow.org/framework"] != "torchtune" && labels["tutti.dev/run"] == ""
}
