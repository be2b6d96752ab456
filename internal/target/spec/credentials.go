package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/storage/outbound"
)

// refuseCredentials keeps passwords out of a job, which a cluster shows to more people than it does a Secret.
func (s *Spec) refuseCredentials() error {
	remedy := "put it in a Secret, and name that with --secret"
	if !s.target.Secrets {
		remedy = "set it on the nodes when you start Ray"
	}
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(s.Placement.Env)) {
		if outbound.HoldsCredential(s.Placement.Env[name]) {
			problems = append(problems, fmt.Errorf(
				"tutti.env: %s holds a password or a token, which would be written to the job; %s", name, remedy))
		}
	}
	if at := slices.IndexFunc(s.Args, outbound.HoldsCredential); at >= 0 {
		problems = append(problems, fmt.Errorf("the script's argument %d holds a password or a token, which would be "+
			"written to the job; have the script read it from a variable, and %s", at+1, remedy))
	}
	if !s.target.Secrets && secret.InURL(s.Placement.PackageIndex) {
		problems = append(problems, errors.New("tutti.package_index holds a password, which Ray would show to all "+
			"its users; leave it out, and set PIP_INDEX_URL on the nodes when you start Ray"))
	}
	if !s.target.Secrets && s.HubToken != nil && *s.HubToken {
		problems = append(problems, errors.New(
			"--hub-token: Ray would show it to all its users; set HF_TOKEN on the nodes when you start Ray"))
	}
	return errors.Join(problems...)
}
