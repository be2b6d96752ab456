package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/runs/pycmd"
)

var interrupts = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}

// endsWithInput is set by python/tutti. A notebook's kernel that is killed can stop nothing, but its pipes close.
const endsWithInput = "TUTTI_ENDS_WITH_INPUT"

// interruptible ends its context on Ctrl-C, so that child processes and scratch files are cleared away.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), interrupts...)
	if os.Getenv(endsWithInput) != "" {
		os.Unsetenv(endsWithInput)
		go func() {
			_, _ = io.Copy(io.Discard, cmd.InOrStdin())
			stop()
		}()
	}
	return ctx, stop
}

// withTrainer runs one of the trainer's commands for as long as use takes. more are packages that it needs.
func withTrainer(
	cmd *cobra.Command, command string, request any, more []string, use func(context.Context, *pycmd.Process) error,
) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	interpreter, err := pyenv.Interpreters{Log: cmd.ErrOrStderr()}.Trainer(ctx, more...)
	if err != nil {
		return err
	}
	process, err := pycmd.Start(ctx, interpreter, command, request, stderr(cmd).Notice)
	if err != nil {
		return err
	}
	defer process.Close()
	if err := use(ctx, process); err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	return nil
}

// withPreview runs the trainer's preview, which also reads images and tries rewards, and so needs their packages.
func withPreview(
	cmd *cobra.Command, r *recipe.Recipe, rows int, use func(context.Context, *pycmd.Process) error,
) error {
	return withTrainer(cmd, "preview", map[string]any{"recipe": r, "rows": rows}, r.Packages(), use)
}
