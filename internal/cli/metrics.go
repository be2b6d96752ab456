package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target"
)

const shownSteps = 12

// tableFormat is -o for a result that is a table.
type tableFormat struct {
	format
	csv bool
}

func (f *tableFormat) Set(value string) error {
	if f.csv = value == "csv"; !f.csv && f.format.Set(value) != nil {
		return errors.New("expected text, json or csv")
	}
	return nil
}

func newMetrics() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "metrics NAME",
		Short:   "Draw the loss curve, or export every logged step",
		Example: "  tutti metrics quickstart\n  tutti metrics quickstart -o csv > metrics.csv\n  tutti metrics quickstart -o json",
	}
	out := new(tableFormat)
	cmd.Flags().VarP(out, "output", "o", "text, json or csv")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json", "csv"}, cobra.ShellCompDirectiveNoFileComp))
	return onRun(cmd, addWhere(cmd).open, func(name string, r target.Run) error {
		events, err := r.Events(cmd.Context())
		if err != nil {
			return err
		}
		metrics := run.Metrics(events)
		if out.csv {
			return display.CSV(cmd.OutOrStdout(), metrics)
		}
		return out.print(cmd, metrics, func(s display.Screen) {
			if len(metrics) == 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s has logged no step.\n", name)
				return
			}
			s.Plot(metrics)
			s.Metrics(display.Sample(metrics, shownSteps))
			s.FurtherMetrics(metrics)
			if len(metrics) > shownSteps {
				fmt.Fprintf(cmd.ErrOrStderr(), "%d of %d logged steps; -o csv and -o json have them all.\n", shownSteps, len(metrics))
			}
		})
	})
}
