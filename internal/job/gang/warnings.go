package gang

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "tutti.dev/tutti/api/v1"
)

// Warnings describes what is valid in a job but unlikely to do what its author meant.
func Warnings(job *v1.PyTorchJob) []string {
	var warnings []string
	e := job.Spec.ElasticPolicy
	if e != nil && e.NProcPerNode != nil {
		warnings = append(warnings, "spec.elasticPolicy.nProcPerNode is deprecated: use spec.nprocPerNode")
	}
	procs, _ := strconv.Atoi(askedProcs(job))
	for _, role := range Roles {
		c := Container(job, role)
		if c != nil && procs > 1 && plainPython(slices.Concat(c.Command, c.Args)) {
			return append(warnings, fmt.Sprintf("nprocPerNode is %d, but the %s runs Python without a launcher, "+
				"which starts one process per replica: start it with torchrun", procs, role))
		}
	}
	return warnings
}

// plainPython reports whether a command line runs a script directly. What a shell would run cannot be told.
func plainPython(argv []string) bool {
	if len(argv) == 0 || !strings.HasPrefix(path.Base(argv[0]), "python") {
		return false
	}
	line := strings.Join(argv, " ")
	launchers := []string{"torch.distributed", "torchrun", "launch", "deepspeed"}
	return !slices.ContainsFunc(launchers, func(word string) bool { return strings.Contains(line, word) })
}
