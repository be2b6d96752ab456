package ray

import (
	"context"
	"fmt"
	"path"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/target/spec"
)

func (s *submission) buildAuxiliary(ctx context.Context, name string) (*job.Job, error) {
	for _, own := range s.spec.Auxiliary.Runs {
		v, err := (&handle{Target: s.target, name: own.Name}).look(ctx, 0)
		if err == nil {
			err = s.bringInputs(own, v.last().record)
		}
		if err == nil {
			err = s.findOutput(own, v)
		}
		if err != nil {
			return nil, err
		}
	}
	return s.spec.Auxiliary.Job(ctx, name, s.spec.Placement, s.layout())
}

// bringInputs uploads and fetches again what a run did, since its folders on the nodes have gone.
func (s *submission) bringInputs(own spec.AuxiliaryRun, r record) error {
	agent, err := r.Job.Agent()
	if err != nil {
		return err
	}
	s.fetch = append(s.fetch, agent.Fetch...)
	moved := func(name string) string { return path.Join(inputsFolder, "run-"+own.Name, name) }
	uploaded := false
	own.Recipe.EachInput(func(at *string) {
		if strings.HasPrefix(*at, inputsFolder) {
			*at, uploaded = moved(*at), true
		}
	})
	if !uploaded {
		return nil
	}
	files, err := s.target.keptWorkingDir(r)
	if err != nil {
		return fmt.Errorf("the files that came with %s are on the machine that started it; go there, or add --here",
			own.Name)
	}
	s.workingDir.sent.Add("the inputs that were uploaded with %s, again", own.Name)
	for name, content := range files {
		if strings.HasPrefix(name, inputsFolder) {
			s.workingDir.kept[moved(name)] = content
		}
	}
	return nil
}

// findOutput sends the auxiliary job to the node that has a run's output, or has the model fetched from S3.
func (s *submission) findOutput(own spec.AuxiliaryRun, v view) error {
	l, placed, output := v.last(), v.latest(eventPlaced), &own.Recipe.Output
	if !l.Plan.OnNode {
		if output.ModelDir == ownOutput && recipe.IsURI(l.ModelDir) {
			output.ModelDir = path.Join("models", own.Name)
			s.fetch = append(s.fetch, job.Transfer{URI: l.ModelDir, To: output.ModelDir})
		}
		return nil
	}
	if s.Plan.OnNode && s.Plan.Host != placed.Message {
		return fmt.Errorf("the models are on the disks of %s and %s; add --here to fetch them",
			s.Plan.Host, placed.Message)
	}
	s.Plan.OnNode, s.Plan.Host, s.spec.Placement.Nodes = true, placed.Message, 1
	for _, folder := range []*string{&output.Dir, &output.ModelDir} {
		if *folder == ownOutput {
			*folder = path.Join(placed.Path, ownOutput)
		}
	}
	return nil
}
