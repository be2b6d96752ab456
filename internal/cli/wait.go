package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// streamFormat is -o for a command that can print each change as a line of JSON.
type streamFormat struct {
	format
	lines bool
}

func (f *streamFormat) Set(value string) error {
	if f.lines = value == "jsonl"; f.lines {
		value = "json"
	}
	if f.format.Set(value) != nil {
		return errors.New("expected text, json or jsonl")
	}
	return nil
}

func newWait() *cobra.Command {
	var (
		timeout       time.Duration
		follow, noBar bool
	)
	cmd := &cobra.Command{
		Use:     "wait NAME",
		Short:   "Wait for a run to end; exit 0 only if it succeeded",
		Long:    "Wait for a run to end, and exit 0 only if it succeeded. Ctrl-C and the timeout leave the run alone.",
		Example: "  tutti wait trial && tutti export trial ./model\n  tutti wait trial --timeout 2h",
	}
	out, flags := new(streamFormat), cmd.Flags()
	flags.VarP(out, "output", "o", "text, json, or jsonl for a line with each change of the status")
	completeWith(cmd, "output", "text", "json", "jsonl")
	flags.DurationVar(&timeout, "timeout", 0, "give up after this long (default: never)")
	flags.BoolVarP(&follow, "follow", "f", false, "also show notices and a script's output, as run does")
	flags.BoolVar(&noBar, "no-bar", false, "do not show the progress")
	return onRun(cmd, addWhere(cmd).open, func(name string, r target.Run) error {
		ctx := cmd.Context()
		first, err := r.Status(ctx)
		if err != nil {
			return err
		}
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		f := newFollower(cmd, &out.format, r)
		f.showsOutput, f.showsBar = follow, !noBar
		latest, printed := first, []byte(nil)
		status, err := f.watch(ctx, first.Kind, func(_ context.Context, status run.Status) error {
			latest = status
			line, err := json.Marshal(status)
			if err == nil && out.lines && !bytes.Equal(line, printed) {
				printed = line
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", line)
			}
			return err
		})
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("%s is still %s after %s", name, latest.State, timeout)
		case err != nil:
			return err
		case out.lines:
			return whyUnsuccessful(status)
		}
		return conclude(cmd, &out.format, status)
	})
}
