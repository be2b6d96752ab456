package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/check/selftest"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newSelftest() *cobra.Command {
	var (
		options recipe.Options
		gpus    int
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Prove that training is right on this machine's devices, or on a cluster's node",
		Long: `Hold each kernel, and then short real runs, against a float32 reference. No model or data is fetched.
What the machine cannot try is skipped. The exit code is 1 if a check fails.

With --on k8s it runs in one pod, which gets the image and the packages that a run would, and is then removed.`,
		Example: `  tutti selftest
  tutti selftest -o json
  tutti selftest --on k8s --gpus 2 --queue team-a`,
		Args: cobra.NoArgs,
	}
	out, where, placementFlags := addFormat(cmd), addWhere(cmd), addPlacement(cmd)
	flags := cmd.Flags()
	flags.Lookup("on").Usage = "the `target`: local or k8s (default: local, unless a flag names a cluster)"
	flags.Lookup("address").Hidden = true
	flags.IntVar(&gpus, "gpus", 0, "GPUs that it must see (default: here, this machine's; on a cluster, none)")
	flags.DurationVar(&timeout, "timeout", 30*time.Minute, "fail after this long, waiting for a pod included")
	addSet(cmd, &options.Set)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(where.locator().Check(), checkWidth(cmd)); err != nil {
			return err
		}
		capabilities, err := where.locator().SelftestCapabilities()
		if err != nil {
			return err
		}
		if timeout <= 0 {
			return badUsage(errors.New("--timeout must be more than 0"))
		}
		options.Flags, options.Target = placementFlags(), capabilities
		placement, notices, err := recipe.LoadPlacement(options)
		if err != nil {
			return badUsage(err)
		}
		notify(cmd, notices)
		if flags.Changed("gpus") {
			placement.GPUs = &gpus
		}
		test, err := prepareSelftest(where, placement, timeout)
		if err != nil {
			return err
		}
		return runSelftest(cmd, out, timeout, test)
	}
	return cmd
}

func prepareSelftest(w *where, p recipe.Placement, timeout time.Duration) (target.Selftest, error) {
	ctx, stop := interruptible(w.cmd)
	defer stop()
	return w.locator().Selftest(ctx, p, timeout)
}

func runSelftest(cmd *cobra.Command, out *format, timeout time.Duration, test target.Selftest) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end in %s; see --timeout", timeout))
	defer cancel()
	screen := &terminal.Selftest{Results: stdout(cmd), Progress: terminal.Progress{Screen: stderr(cmd)}}
	if out.json {
		screen.Results = stderr(cmd)
	}
	report, err := test(ctx, screen)
	screen.Progress.Clear()
	if err != nil {
		return err
	}
	if err := out.print(cmd, report, func(s terminal.Screen) { s.SelftestTotals(report) }); err != nil {
		return err
	}
	if failed := report.Count(selftest.Failed); failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(report.Checks))
	}
	return nil
}
