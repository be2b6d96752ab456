package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target/local"
)

func newResume() *cobra.Command {
	var (
		nodes, procs int
		detach       bool
	)
	cmd := &cobra.Command{
		Use:   "resume NAME",
		Short: "Continue a suspended or failed run from its last checkpoint, and follow it",
		Long:  "Continue a suspended or failed run. A recipe keeps its global batch; a script or a manifest starts again.",
		Example: `  tutti resume trial
  tutti resume trial --procs 4 --detach`,
	}
	out := addFormat(cmd)
	addWidth(cmd, &nodes, &procs)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "start the run, print its name and return")
	return onRun(cmd, func(store run.Store, r run.Run) error {
		record, err := r.Record()
		status, statusErr := r.Status()
		if err := errors.Join(err, statusErr, checkWidth(cmd)); err != nil {
			return err
		}
		if status.State != run.Suspended && status.State != run.Failed {
			return badUsage(fmt.Errorf("the state of %s is %s; only a Suspended or Failed run can be resumed", r.Name, status.State))
		}
		if since := recipe.FinishedAt(status.ModelDir); since.After(status.Created) {
			return badUsage(fmt.Errorf("%s has held a finished model since %s, and resuming would overwrite it; move it away first",
				status.ModelDir, since.Format(time.DateTime)))
		}
		if err := record.ResizeForResume(nodes, procs); err != nil {
			return badUsage(err)
		}
		interpreter, err := python(cmd)
		if err != nil {
			return err
		}
		if _, faults := local.Check(store, record, interpreter); len(faults) > 0 {
			return badUsage(errors.New(faults[0].Message))
		}
		f := newFollower(cmd, out, r)
		f.events.SkipToEnd()
		f.logs.SkipToEnd()
		launcher := &local.Launcher{Store: store, Python: interpreter, Attached: !detach}
		if err := launcher.Resume(cmd.Context(), r, record); err != nil {
			return err
		}
		return follow(cmd, out, f, launcher)
	})
}
