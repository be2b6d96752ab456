package doctor

import (
	"strings"

	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/k8s/fabric"
	"tutti.dev/tutti/internal/platform/fabric/clusterfile"
)

// How to get a workload's controller. OpenShift AI has a switch for each, but only in some releases.
const (
	installOurs      = "run `tutti install`"
	trainingOperator = "set trainingoperator to Managed in the DataScienceCluster"
	jobSetOperator   = "install the JobSet Operator, and make the JobSetOperator named cluster"
	trainer          = "set trainer to Managed in the DataScienceCluster"
)

// aiRelease is zero where there is no OpenShift AI, or the user may not read its Subscription.
func (v *checker) aiRelease() clusterfile.Version {
	subscriptions, _ := fabric.Subscription.List(v.ctx, v, "")
	for _, s := range subscriptions {
		release := clusterfile.InstalledVersion(fabric.Text(s.Object, "status", "installedCSV"))
		if release.Major != 0 {
			return release
		}
	}
	return clusterfile.Version{}
}

func (v *checker) installPyTorchOperator() string {
	fix := installOurs
	release := v.aiRelease()
	other := v.otherWorkload()
	switch {
	case release.HasTrainingOperator():
		fix += ", or " + trainingOperator
	case release.Major == 0 && other == "" && cluster.IsOpenShift(v):
		fix += "; on OpenShift AI before 3.6, " + trainingOperator
	}
	if other != "" {
		fix += "; or run jobs with --workload " + strings.ToLower(other)
	}
	return fix
}

// installAnyOperator is for a cluster that has no kind of workload at all.
func (v *checker) installAnyOperator() string {
	release := v.aiRelease()
	if release.Major != 0 && !release.HasTrainer() {
		return v.installPyTorchOperator()
	}
	return v.installPyTorchOperator() + "; for TrainJobs, " + v.installTrainer()
}

func (v *checker) installTrainer() string {
	release := v.aiRelease()
	switch {
	case release.HasTrainer():
		return jobSetOperator + ", then " + trainer
	case release.Major == 0 && cluster.IsOpenShift(v):
		return "on OpenShift AI from 3.2, " + jobSetOperator + ", then " + trainer
	}
	return "install Kubeflow Trainer"
}

func (v *checker) installJobSet() string {
	if cluster.IsOpenShift(v) {
		return jobSetOperator
	}
	return "install JobSet"
}
