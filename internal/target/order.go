package target

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

// Order is a run for a cluster that has been read and checked. It has one of Recipe, Script and Manifests.
type Order struct {
	// Without a Name, the run gets Stem, numbered until neither the cluster nor Taken knows it.
	Name, Stem string
	Taken      func(string) bool

	Recipe    *recipe.Recipe
	Script    string
	Args      []string
	Manifests *job.Manifests

	Placement recipe.Placement
	Notices   []string
	// DryRun uses the cluster where it answers, and does without where it does not.
	DryRun bool
}

// notModel matches what lies in a model's folder and is not needed to load it.
var notModel = regexp.MustCompile(`(^|/)(\.git|\.cache|checkpoint-\d+)/`)

// Travels reports whether a file within an input's folder is sent to the cluster.
func Travels(name string) bool { return !notModel.MatchString(name) }

// PlaceArguments returns a script's arguments, with each file and model folder of this machine that they name
// replaced by what place returns for it.
func (o Order) PlaceArguments(place func(given, absolute string) (string, error)) (args []string, err error) {
	for _, arg := range o.Args {
		flag, name := "", arg
		if before, after, joined := strings.Cut(arg, "="); joined && strings.HasPrefix(arg, "-") {
			flag, name = before+"=", after
		}
		if info, missing := os.Stat(name); missing == nil && (info.Mode().IsRegular() || recipe.HoldsModel(name)) {
			absolute, _ := filepath.Abs(name)
			if name, err = place(name, absolute); err != nil {
				return nil, err
			}
		}
		args = append(args, flag+name)
	}
	return args, nil
}
