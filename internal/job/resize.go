package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
)

// ResizeForResume changes the widths that are not 0, of a run that has begun. A recipe's global batch stays what it
// was.
func (j *Job) ResizeForResume(nodes, procs int) error {
	r, err := j.Recipe()
	if err != nil || nodes == 0 && procs == 0 {
		return err
	}
	if r != nil && !backend.Of(r).Capabilities().Resize {
		return fmt.Errorf("a checkpoint of %s fits only the ranks that wrote it; resume without --nodes and --procs",
			backend.Of(r).Name())
	}
	before := j.Nodes * j.Procs
	j.Nodes, j.Procs = cmp.Or(nodes, j.Nodes), cmp.Or(procs, j.Procs)
	if procs > 0 && j.Resources.GPUs > 0 {
		j.Resources.GPUs = procs
	}
	if r == nil {
		return nil
	}
	ranks, layout := j.Nodes*j.Procs, cmp.Or(r.Layout, &recipe.Layout{})
	for _, degree := range []int{layout.Context, layout.Experts, layout.Replicas} {
		if degree > 1 && ranks%degree != 0 {
			return fmt.Errorf("the run's layout has groups of %d ranks, which %d ranks do not fill; choose a multiple",
				degree, ranks)
		}
	}
	// Ranks that share their rows count as one.
	context := max(1, layout.Context)
	global := r.Train.BatchSize * r.Train.Accumulation * before / context
	if global%(ranks/context) != 0 {
		return fmt.Errorf("the global batch of %d rows does not divide among %d ranks; choose a number that divides %d",
			global, ranks, global*context)
	}
	share := global / (ranks / context)
	for share%r.Train.BatchSize != 0 {
		r.Train.BatchSize--
	}
	return j.setBatch(r.Train.BatchSize, share/r.Train.BatchSize)
}

// setBatch edits the recipe as JSON. A run keeps the trainer that it began with, which would refuse the fields that
// recipe.Recipe has gained since.
func (j *Job) setBatch(size, accumulation int) error {
	files := j.settings()
	var sections, train map[string]json.RawMessage
	if err := json.Unmarshal([]byte(files[recipeFile]), &sections); err != nil {
		return err
	}
	if err := json.Unmarshal(sections["train"], &train); err != nil {
		return err
	}
	train["batch_size"] = json.RawMessage(strconv.Itoa(size))
	train["accumulation"] = json.RawMessage(strconv.Itoa(accumulation))
	var err error
	if sections["train"], err = json.Marshal(train); err != nil {
		return err
	}
	files[recipeFile], err = asJSON(sections)
	return err
}
