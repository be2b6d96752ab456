package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/target/local"
)

// follower shows a recipe's progress, or the output of anything else.
type follower struct {
	run          run.Run
	events, logs *run.Tail
	progress     display.Progress
	output       io.Writer
}

func newFollower(cmd *cobra.Command, out *format, r run.Run) *follower {
	f := &follower{
		run: r, events: run.NewTail(r.EventsPath()), logs: run.NewTail(r.LogPath(run.AllLogs)),
		progress: display.Progress{Screen: stderr(cmd)}, output: cmd.OutOrStdout(),
	}
	if out.json {
		f.output = cmd.ErrOrStderr()
	}
	return f
}

func (f *follower) show(status run.Status) error {
	err := f.events.Read(func(line string) {
		event, _, _ := run.ParseEvent(line)
		f.progress.Event(event)
	})
	if status.Kind == job.KindRecipe {
		f.progress.Show(status, time.Now())
		return err
	}
	return errors.Join(err, f.logs.Read(func(line string) { fmt.Fprintln(f.output, line) }))
}

// follow stays with a run that launcher has just started, unless it is detached.
func follow(cmd *cobra.Command, out *format, f *follower, launcher *local.Launcher) error {
	// An attached run is suspended once its launcher is collected.
	defer runtime.KeepAlive(launcher)
	r := f.run
	if !launcher.Attached {
		status, err := r.Status()
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Started. Follow it with `%s wait %s`.\n", program(), r.Name)
		return out.print(cmd, status, func(s display.Screen) { fmt.Fprintln(s, r.Name) })
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, interrupts...)
	defer signal.Stop(signals)
	fmt.Fprintf(cmd.ErrOrStderr(), "Run %s\n", r.Name)
	request := run.Suspend
	status, err := r.Watch(cmd.Context(), func(status run.Status) error {
		select {
		case <-signals:
			f.progress.Clear()
			if request == run.Suspend {
				fmt.Fprintln(cmd.ErrOrStderr(), "\nStopping; press Ctrl-C again to stop at once")
			}
			if err := r.Ask(request); err != nil {
				return err
			}
			request = run.Kill
		default:
		}
		return f.show(status)
	})
	f.progress.Clear()
	if err != nil {
		return err
	}
	return conclude(cmd, out, status)
}

// conclude reports a run that is at rest. Only success is not an error.
func conclude(cmd *cobra.Command, out *format, status run.Status) error {
	err := out.print(cmd, status, func(s display.Screen) {
		if status.Kind != job.KindRecipe {
			s = stderr(cmd)
		}
		if status.State == run.Succeeded {
			s.Success(status, program())
		}
	})
	switch {
	case status.State == run.Suspended:
		return fmt.Errorf("%s is suspended; continue it with `%s resume %[1]s`", status.Name, program())
	case status.Failure != nil:
		separator := " "
		if strings.Contains(status.Failure.Message, "\n") {
			separator = "\n"
		}
		return errors.New(strings.TrimSpace(fmt.Sprintf("%s failed:%s%s\n%s", status.Name, separator, status.Failure, status.Failure.Hint)))
	}
	return err
}

// program is how the user calls tutti, for commands that can be pasted.
func program() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/tutti"
	}
	if filepath.IsAbs(os.Args[0]) {
		return filepath.Base(os.Args[0])
	}
	return os.Args[0]
}
