package spec

import (
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

// ScriptJob makes a script's job for a cluster. output is the ranks' path of the run's own folder, and place is as in
// PlaceArguments.
func (s Spec) ScriptJob(
	name, output string, placement recipe.Placement, place func(given, absolute string) (string, error),
) (*job.Job, error) {
	reporting := job.Reporting{Name: name, Output: output, Tracking: s.Tracking, Origins: map[string]string{}}
	args, err := s.PlaceArguments(func(given, absolute string) (string, error) {
		placed, err := place(given, absolute)
		if recipe.HoldsModel(absolute) {
			reporting.Origins[placed] = absolute
		}
		return placed, err
	})
	if err != nil {
		return nil, err
	}
	j, err := job.FromCode(name, s.Script, s.Code.Files(), args, placement)
	if err != nil {
		return nil, err
	}
	return j, j.EditAgent(func(a *job.Agent) { a.Script, a.TrackerRequirements = &reporting, s.Tracking.Packages() })
}
