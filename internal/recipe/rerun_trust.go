package recipe

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// TrustKey lets a record run its code. Only the command line can set it.
const TrustKey = "tutti.trust_code"

// recordedCode describes each way in which a record would run code that is not tutti's, or install a package,
// other than through trust_remote_code.
func (r *Recipe) recordedCode() (code []string) {
	// transformers takes any other name for a repository of kernels.
	if !slices.Contains([]string{"", "sdpa", "eager"}, r.Model.Attention) {
		code = append(code, "the attention kernel "+r.Model.Attention)
	}
	for _, reward := range r.Objective.Rewards() {
		isBuiltIn := slices.Contains(Metrics, reward.Name) ||
			slices.Contains(slices.Collect(maps.Values(builtInRewards)), reward.Name)
		switch {
		case reward.File != "":
			code = append(code, "the reward "+reward.File+":"+reward.Function)
		case reward.Module != "":
			code = append(code, "the reward "+reward.Module+"."+reward.Function)
		case reward.Model == "" && !isBuiltIn:
			code = append(code, "the reward "+reward.Name)
		}
	}
	for _, requirement := range r.Objective.Packages() {
		code = append(code, "the package "+requirement)
	}
	for _, h := range r.hooks() {
		code = append(code, "the "+h.role+" "+h.String())
	}
	if server := r.Objective.SamplingServer(); server != nil && server.LocalPort() == 0 {
		code = append(code, "the sampling server at "+server.URL)
	}
	if t := r.Objective.Toolset(); t != nil && t.EnvironmentURL != "" {
		code = append(code, "the environment at "+t.EnvironmentURL)
	}
	if r.Scoring != nil {
		for _, metric := range r.Scoring.Metrics {
			if !slices.Contains(Metrics, metric) && !r.Scoring.HasFunction(metric) {
				code = append(code, "the metric "+metric)
			}
		}
	}
	return append(code, r.LlamaFactory.code()...)
}

// refuseUntrustedCode comes before any input is looked up, so that a refused record causes no request.
func refuseUntrustedCode(d *Draft, trusted bool) {
	var code []string
	if d.Model.TrustRemoteCode && !d.Has("trust_remote_code") {
		code = append(code, "the Python code of "+d.Model.Name+" (trust_remote_code)")
	}
	if o := d.Objective; o != nil && o.Teacher != nil {
		if o.Teacher.Name == "" || o.Teacher.Address != "" {
			d.Fail("recipe", "its teacher was served, and a record has no say in where rows are sent; run the recipe")
		} else if o.Teacher.TrustRemoteCode {
			code = append(code, "the Python code of "+o.Teacher.Name+" (trust_remote_code)")
		}
	}
	if code = append(code, d.recordedCode()...); len(code) > 0 && !trusted {
		d.Fail("recipe", "this record would run or install %s. If you trust it, add --trust-code to `tutti run`, or "+
			"--set %s=true to any command", strings.Join(code, "; "), TrustKey)
	}
}

// dropDestinations leaves a record, which comes from anywhere, no say in where results are written or sent.
func (r *Recipe) dropDestinations() {
	o := &r.Output
	o.Dir, o.ModelDir, o.Mirror, o.Resume, o.Overwrite = "", "", "", "", false
	r.Hub, r.Tracking = nil, nil
	r.LlamaFactory.dropDestinations()
}

// refuseOutsidePaths keeps a record from training on, and uploading, files of the user's that lie elsewhere.
func refuseOutsidePaths(d *Draft) {
	var paths []string
	for _, input := range d.recordedInputs() {
		if name, isLocal := strings.CutPrefix(*input, localMark); isLocal {
			paths = append(paths, name)
		}
	}
	for _, source := range d.Data.Sources() {
		paths = slices.Concat(paths, source.HubFiles, []string{source.Hub, source.HubDir})
	}
	for _, path := range paths {
		if path != "" && (!filepath.IsLocal(path) || path[0] == '~') {
			d.Fail("recipe", "no record of tutti's has a path such as %s; use the file as it was written", path)
		}
	}
}
