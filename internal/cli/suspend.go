package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/run"
)

func newSuspend() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "suspend NAME",
		Short:   "Save a checkpoint and stop",
		Example: "  tutti suspend trial\n  tutti resume trial",
	}
	out := addFormat(cmd)
	return onRun(cmd, func(_ run.Store, r run.Run) error {
		status, err := stopRun(cmd.Context(), r, run.Suspend)
		if err != nil {
			return err
		}
		return out.print(cmd, status, func(s display.Screen) { fmt.Fprintln(s, r.Name, status.State) })
	})
}

// stopRun returns once none of the run's processes is left.
func stopRun(ctx context.Context, r run.Run, request run.Request) (run.Status, error) {
	if r.Active() {
		if err := r.Ask(request); err != nil {
			return run.Status{}, err
		}
	}
	return r.Watch(ctx, func(run.Status) error { return nil })
}
