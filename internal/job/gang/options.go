package gang

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "tutti.dev/tutti/api/v1"
)

// Options is what a job's tutti.dev/ annotations ask for.
type Options struct {
	// Independent replicas restart one by one.
	Independent bool
	// NeedAll makes success depend on every replica.
	NeedAll       bool
	WaitForMaster bool
	// OwnServices gives each replica a Service.
	OwnServices   bool
	FinishTimeout time.Duration
	// StartTimeout and StallTimeout are 0 for no limit.
	StartTimeout, StallTimeout time.Duration
}

// ReadOptions reads the job's annotations. One that is wrong is reported, and has its default.
func ReadOptions(job *v1.PyTorchJob) (Options, field.ErrorList) {
	var errs field.ErrorList
	path := field.NewPath("metadata", "annotations")
	departs := func(key, usual, other string) bool {
		value, given := job.Annotations[key]
		allowed := []string{usual, other}
		if given && !slices.Contains(allowed, value) {
			errs = append(errs, field.NotSupported(path.Key(key), value, allowed))
		}
		return value == other
	}
	timeout := func(key string, usual time.Duration) time.Duration {
		value, given := job.Annotations[key]
		if !given {
			return usual
		}
		d, err := time.ParseDuration(value)
		if err != nil || d < 0 {
			errs = append(errs, field.Invalid(path.Key(key), value, "must be a duration such as 90s or 10m"))
			return usual
		}
		return d
	}
	options := Options{
		Independent:   departs(v1.AnnotationRestartScope, "gang", "replica"),
		NeedAll:       departs(v1.AnnotationSuccessPolicy, "leader", "all"),
		WaitForMaster: !departs(v1.AnnotationWaitForMaster, "true", "false"),
		OwnServices:   departs(v1.AnnotationServices, "shared", "per-replica"),
		FinishTimeout: timeout(v1.AnnotationFinishTimeout, 30*time.Second),
		StartTimeout:  timeout(v1.AnnotationStartTimeout, 0),
		StallTimeout:  timeout(v1.AnnotationStallTimeout, 0),
	}
	return options, errs
}
