package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/ui/terminal"
)

// follower shows a recipe's progress, or the output of anything else.
type follower struct {
	cmd      *cobra.Command
	out      *format
	run      target.Run
	seen     map[string]bool
	progress terminal.Progress
	// showsOutput is for notices and a script's own lines, and showsBar for the progress.
	showsOutput, showsBar bool
}

func newFollower(cmd *cobra.Command, out *format, r target.Run) *follower {
	return &follower{
		cmd:         cmd,
		out:         out,
		run:         r,
		seen:        map[string]bool{},
		progress:    terminal.Progress{Screen: stderr(cmd)},
		showsOutput: true,
		showsBar:    true,
	}
}

// newEvents returns the notices, restarts and reports that have not been shown yet.
func (f *follower) newEvents(ctx context.Context) (fresh []run.Event, err error) {
	notable, err := f.run.NotableEvents(ctx)
	for _, e := range notable {
		// Every restart repeats the notices and the data report.
		key := e.Kind + e.Message
		if e.Kind == run.EventRestart {
			key = fmt.Sprint(e.Time)
		} else if e.Setup != nil {
			setup, _ := json.Marshal(e.Setup)
			key = string(setup)
		}
		if !f.seen[key] {
			f.seen[key], fresh = true, append(fresh, e)
		}
	}
	return fresh, err
}

func (f *follower) show(ctx context.Context, status run.Status) (err error) {
	if f.showsOutput {
		var notable []run.Event
		notable, err = f.newEvents(ctx)
		for _, event := range notable {
			f.progress.Event(event)
		}
	}
	// A script's own output would break a bar.
	hasProgress := status.Kind == job.KindRecipe || status.Waiting != nil || status.Loss != nil && !f.showsOutput
	if f.showsBar && hasProgress && (f.showsOutput || !status.State.Stopped()) {
		f.progress.Show(status, time.Now())
	} else {
		f.progress.Clear()
	}
	return err
}

// watch shows the run until it has stopped. before is called with each status first.
func (f *follower) watch(
	ctx context.Context, kind string, before func(context.Context, run.Status) error,
) (status run.Status, err error) {
	group, ctx := errgroup.WithContext(ctx)
	if f.showsOutput && kind != job.KindRecipe {
		group.Go(func() error { return f.relayLogs(ctx) })
	}
	group.Go(func() (err error) {
		status, err = target.Watch(ctx, f.run, func(status run.Status) error {
			if err := before(ctx, status); err != nil {
				return err
			}
			return f.show(ctx, status)
		})
		return err
	})
	err = group.Wait()
	f.progress.Clear()
	return status, err
}

// follow stays with a run that has just been started, unless it is detached.
func (f *follower) follow(detach bool) error {
	cmd := f.cmd
	status, err := f.run.Status(cmd.Context())
	if err != nil {
		return err
	}
	if detach {
		fmt.Fprintf(cmd.ErrOrStderr(), "Started. Follow it with `%s wait %s`.\n", program(), status.Name)
		return f.out.print(cmd, status, func(s terminal.Screen) { fmt.Fprintln(s, status.Name) })
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, interrupts...)
	defer signal.Stop(signals)
	fmt.Fprintf(cmd.ErrOrStderr(), "Run %s\n", status.Name)
	request := run.Suspend
	status, err = f.watch(cmd.Context(), status.Kind, func(ctx context.Context, status run.Status) (err error) {
		select {
		case <-signals:
			err, request = f.interrupt(ctx, status, request), run.Kill
		default:
		}
		return err
	})
	if err != nil {
		return err
	}
	return conclude(cmd, f.out, status)
}

func (f *follower) relayLogs(ctx context.Context) error {
	output := f.cmd.OutOrStdout()
	if f.out.json {
		output = f.cmd.ErrOrStderr()
	}
	return f.run.Logs(ctx, true, func(line run.Line) {
		if _, _, isEvent := run.ParseEvent(line.Text); !isEvent {
			fmt.Fprintln(output, terminal.LogLine(line))
		}
	})
}

// interrupt stops an attached run. One on a cluster does not belong to this terminal, and goes on.
func (f *follower) interrupt(ctx context.Context, status run.Status, request run.Request) error {
	f.progress.Clear()
	if !f.run.Attached() {
		return fmt.Errorf("no longer following %s, which goes on; "+
			"see `%s wait %[1]s`, or stop it with `%[2]s suspend %[1]s`", status.Name, program())
	}
	if request == run.Suspend {
		fmt.Fprintln(f.cmd.ErrOrStderr(), "\nStopping; press Ctrl-C again to stop at once")
	}
	return f.run.Stop(ctx, request)
}

// conclude reports a run that has stopped. Only success is not an error.
func conclude(cmd *cobra.Command, out *format, status run.Status) error {
	err := out.print(cmd, status, func(s terminal.Screen) {
		if status.Kind != job.KindRecipe {
			s = stderr(cmd)
		}
		if status.State == run.Succeeded {
			s.Success(status, program(), againCommand(cmd, status))
		}
	})
	return cmp.Or(whyUnsuccessful(status), err)
}

func whyUnsuccessful(status run.Status) error {
	switch {
	case status.State == run.Suspended:
		return fmt.Errorf("%s is suspended; continue it with `%s resume %[1]s`", status.Name, program())
	case status.Failure != nil:
		separator := " "
		if strings.Contains(status.Failure.Message, "\n") {
			separator = "\n"
		}
		return errors.New(status.Name + " failed:" + separator + terminal.Cause(*status.Failure))
	}
	return nil
}
