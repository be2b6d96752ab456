package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/run"
)

func newMetrics() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "metrics NAME",
		Short:   "Show loss, learning rate and throughput at each logged step",
		Example: "  tutti metrics quickstart\n  tutti metrics quickstart -o json",
	}
	out := addFormat(cmd)
	return onRun(cmd, addWhere(cmd).open, func(name string, r target.Run) error {
		events, err := r.Events(cmd.Context())
		if err != nil {
			return err
		}
		metrics := run.Metrics(events)
		return out.print(cmd, metrics, func(s display.Screen) {
			if len(metrics) == 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s has logged no step.\n", name)
			} else {
				s.Metrics(metrics)
			}
		})
	})
}
