package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newSuspend() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "suspend NAME",
		Short:   "Save a checkpoint and stop",
		Example: "  tutti suspend trial\n  tutti resume trial",
	}
	out := addFormat(cmd)
	return onRun(cmd, addWhere(cmd).openToChange, func(name string, r target.Run) error {
		if err := r.Stop(cmd.Context(), run.Suspend); err != nil {
			return err
		}
		status, err := target.Watch(cmd.Context(), r, func(run.Status) error { return nil })
		if err != nil {
			return err
		}
		return out.print(cmd, status, func(s terminal.Screen) { fmt.Fprintln(s, name, status.State) })
	})
}
