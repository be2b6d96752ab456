package recipe

import (
	"regexp"
	"slices"
)

var functionName = regexp.MustCompile(`^(.+\.py):([\pL_][\pL\pN_]*)$`)

// ParseFunction reads FILE.py:NAME, the one way in which recipes and flags name a user's code.
func ParseFunction(text string) (Function, bool) {
	parts := functionName.FindStringSubmatch(text)
	if parts == nil {
		return Function{}, false
	}
	return Function{File: parts[1], Name: parts[2]}, true
}

func (f Function) String() string { return f.File + ":" + f.Name }

// hook is a function of a recipe, and what messages call it.
type hook struct {
	*Function
	role string
}

// hooks has the order of the record's inputs (trainer/tutti_trainer/shipping/inputs.py).
func (r *Recipe) hooks() (all []hook) {
	if r.Data.Preprocess != nil {
		all = append(all, hook{r.Data.Preprocess, "preprocessing function"})
	}
	if r.Train.Loss != nil {
		all = append(all, hook{r.Train.Loss, "loss"})
	}
	for i := range r.Train.Callbacks {
		all = append(all, hook{&r.Train.Callbacks[i], "callback"})
	}
	if r.Scoring != nil {
		for i := range r.Scoring.Functions {
			all = append(all, hook{&r.Scoring.Functions[i], "metric"})
		}
	}
	if t := r.Objective.Toolset(); t != nil {
		for i := range t.Tools {
			all = append(all, hook{&t.Tools[i], "tool"})
		}
		if t.Environment != nil {
			all = append(all, hook{t.Environment, "environment"})
		}
	}
	return all
}

// CodeFiles points to those of EachInput's paths that are a user's Python files.
func (r *Recipe) CodeFiles() (files []*string) {
	for i, reward := range r.Objective.Rewards() {
		if reward.File != "" {
			files = append(files, &r.Objective.Sampling.Rewards[i].File)
		}
	}
	for _, h := range r.hooks() {
		files = append(files, &h.File)
	}
	return files
}

// RecallCode points the code of a cluster's run at the files from which it was sent, if they are still there. paths
// are where this machine had the run's inputs.
func (r *Recipe) RecallCode(paths []string) {
	inputs, code := r.recordedInputs(), r.CodeFiles()
	for i, input := range inputs {
		if len(paths) == len(inputs) && slices.Contains(code, input) && exists(paths[i]) {
			*input = paths[i]
		}
	}
}

// locateHooks finds the functions of tutti.preprocess, tutti.loss and tutti.callbacks.
func locateHooks(d *Draft) {
	if text := d.text("tutti.preprocess"); text != "" {
		d.Data.Preprocess = new(d.function("tutti.preprocess", text))
	}
	if text := d.text("tutti.loss"); text != "" {
		d.Train.Loss, d.Data.KeepRows = new(d.function("tutti.loss", text)), true
	}
	for _, text := range Value[[]string](d, "tutti.callbacks") {
		callback := d.function("tutti.callbacks", text)
		if callback.File != "" && slices.Contains(d.Train.Callbacks, callback) {
			d.Fail("tutti.callbacks", "has %s twice; remove one", text)
		}
		d.Train.Callbacks = append(d.Train.Callbacks, callback)
	}
}

// function finds the file of FILE.py:NAME like any other input.
func (f *inputFinder) function(key, text string) Function {
	named, ok := ParseFunction(text)
	if !ok {
		f.Fail(key, "%q is not FILE.py:NAME, as in hooks.py:my_function", text)
		return named
	}
	problems := len(f.problems)
	file := f.Stub(key, named.File, DataFile)
	if file == "" {
		file = f.Find(named.File)
	}
	switch {
	case len(f.problems) > problems:
	case file == "":
		f.FailMissing(key, named.File)
	case isDir(file):
		f.Fail(key, "%s is a folder; name the Python file that has %s", named.File, named.Name)
	}
	return Function{File: file, Name: named.Name}
}
