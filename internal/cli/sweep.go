package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/sweep"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newSweep() *cobra.Command {
	var s sweep.Sweep
	cmd := &cobra.Command{
		Use:   "sweep FILE --grid KEY=V1,V2...",
		Short: "Run a recipe for each combination of settings, and pick the best",
		Long: fmt.Sprintf(`Run a recipe once for each combination of the --grid values, up to %d, and name the best by
a held-out metric.

The trials are ordinary runs: NAME-1, NAME-2 and so on. One that fails does not stop the others. After an
interruption, the same command continues the sweep.`, sweep.MaxTrials),
		Example: `  tutti sweep recipe.yaml --grid learning_rate=1e-4,3e-4,1e-3 --grid lora_r=8,32
  tutti sweep recipe.yaml --grid learning_rate=1e-4,1e-3 --metric exact --on k8s --gpus 1 --queue team-a`,
		Args: cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json"},
			cobra.ShellCompDirectiveFilterFileExt),
	}
	out, where, flags := addFormat(cmd), addWhere(cmd), cmd.Flags()
	flags.StringArrayVar(&s.Grid, "grid", nil, "a key and its values, as `KEY=V1,V2`; a list goes in brackets")
	flags.StringVar(&s.Name, "name", "", "the sweep's name (default: from the file)")
	flags.StringVar(&s.Metric, "metric", "",
		"what decides, such as exact, json/label or FILE.py:NAME (default: the held-out loss)")
	flags.IntVar(&s.Parallel, "parallel", 0, "how many trials run at once (default: one here, and all on a cluster)")
	describe := addRunFlags(where)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if flags.Changed("parallel") && s.Parallel < 1 {
			return badUsage(errors.New("--parallel must be at least 1"))
		}
		where.attached = true
		if s.Request, err = describe(); err != nil {
			return err
		}
		table := &terminal.Live{Screen: stderr(cmd)}
		s.Request.Files, s.Where = args, where.locator()
		s.Where.Reporter = table.Above()
		s.Show = func(r sweep.Result) { table.Show(trialTable(r, table.Terminal)) }
		ctx, stop := interruptible(cmd)
		defer stop()
		// A second Ctrl-C need not wait for the trials to save.
		context.AfterFunc(ctx, stop)
		result, err := s.Run(ctx)
		table.Clear()
		if err != nil {
			return err
		}
		if err := out.print(cmd, result, func(screen terminal.Screen) { printSweep(screen, result) }); err != nil {
			return err
		}
		if name := result.Suspended(); name != "" {
			return fmt.Errorf("%s is suspended, so no trial is the best yet; the same command continues the sweep",
				name)
		}
		if result.Best == "" {
			return errors.New("no trial succeeded with a value of " + result.Metric)
		}
		return nil
	}
	return cmd
}

// trialTable shows steps only on a terminal, since in a log every step would print the row again.
func trialTable(r sweep.Result, withSteps bool) string {
	var text strings.Builder
	t := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "TRIAL\tSTATE\t%s\tSETTINGS\n", strings.ToUpper(textfmt.Plain(r.Metric)))
	for _, trial := range r.Trials {
		state, value := string(trial.State), "-"
		if withSteps && trial.State == run.Running {
			state += fmt.Sprintf(" %d/%d", trial.Step, trial.TotalSteps)
		}
		if trial.Value != nil {
			value = fmt.Sprintf("%.4f", *trial.Value)
		}
		settings := strings.Fields(textfmt.Plain(strings.Join(trial.Settings.Assignments(), " ")))
		fmt.Fprintf(t, "%s\t%s\t%s\t%s\n", trial.Name, state, value, strings.Join(settings, " "))
	}
	_ = t.Flush()
	return text.String()
}

func printSweep(s terminal.Screen, r sweep.Result) {
	fmt.Fprint(s, trialTable(r, false))
	others := ""
	for _, trial := range r.Trials {
		if trial.Failure != "" {
			fmt.Fprintf(s, "\n%s failed: %s\n", trial.Name, textfmt.Plain(trial.Failure))
		}
		if trial.ModelGone != "" {
			fmt.Fprintf(s, "\n%s\n", textfmt.Plain(trial.ModelGone))
		} else if trial.State == run.Succeeded && trial.Name != r.Best {
			others += " " + trial.Name
		}
	}
	if r.Best != "" {
		fmt.Fprintf(s, "\nBest: %s\n", r.Best)
	}
	if r.Best != "" && others != "" {
		fmt.Fprintf(s, "To see whether its lead is more than chance:\n  %s eval %s%s\n", program(), r.Best, others)
	}
}
