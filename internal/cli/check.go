package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/check"
	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/launch"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target/manifest"
	"tutti.dev/tutti/internal/target/spec"
	"tutti.dev/tutti/internal/ui/terminal"
)

// checkCommand is one `tutti check`.
type checkCommand struct {
	request    spec.Request
	connection *connection
	memory     int64
	card       string
	noData     bool
	report     check.Report
}

func newCheck() *cobra.Command {
	var (
		gpus   int
		memory string
	)
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Find mistakes and estimate memory, and start nothing",
		Long: `Check a recipe and every row of its data, and say which layout the run would take, whether that fits
in memory, and how long it would train. In manifests and scripts, look for known mistakes.

Exit codes: 0 no error, 1 bad data, too little memory or a known mistake, 2 a config that run would refuse.`,
		Example: `  tutti check examples/quickstart.yaml
  tutti check sft.yaml --nodes 2 --gpus 8 --device-name H100
  tutti check job.yaml queues.yaml train.py`,
		Args: cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json", "py", "sh"},
			cobra.ShellCompDirectiveFilterFileExt),
	}
	out, c, flags := addFormat(cmd), checkCommand{connection: addConnection(cmd)}, cmd.Flags()
	addWidth(cmd, &c.request.Nodes, &c.request.Procs)
	flags.IntVar(&gpus, "gpus", 0, "GPUs per node (default: this machine's, divided among the nodes)")
	addSet(cmd, &c.request.Set)
	flags.StringArrayVar(&c.request.Volumes, "volume", nil, "a claim's mount path in the pods, as `NAME=DIR`")
	flags.StringVar(&memory, "device-memory", "",
		"the `size` of each GPU, such as 80Gi; with --gpus 0, of each rank's RAM (default: this machine's)")
	flags.StringVar(&c.card, "device-name", "",
		"the GPUs' `name`, such as H100 or A100-80GB, which gives their speed and memory (default: this machine's)")
	flags.BoolVar(&c.noData, "no-data", false, "do not read the data, and take every row to have max_length tokens")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := checkWidth(cmd); err != nil {
			return err
		}
		if c.request.Files, c.request.DryRun = args, true; flags.Changed("gpus") {
			c.request.GPUs = &gpus
		}
		if flags.Changed("device-memory") {
			if c.memory, err = check.ParseMemory(memory); err != nil {
				return badUsage(fmt.Errorf("--device-memory: %w", err))
			}
		}
		isRecipe, err := manifest.CheckFiles(&c.report, args, c.request.Set)
		if err != nil {
			return badUsage(err)
		} else if isRecipe {
			if err := c.recipe(cmd); err != nil {
				return err
			}
		}
		verdict := c.report.Conclude()
		if errors.Is(verdict, check.ErrInvalid) {
			verdict = badUsage(verdict)
		}
		return errors.Join(out.print(cmd, c.report, func(s terminal.Screen) { s.Check(c.report) }), verdict)
	}
	return cmd
}

func (c *checkCommand) recipe(cmd *cobra.Command) error {
	// An unusable TUTTI_HOME is an error of the command, and not a finding about the recipe.
	if _, err := locate.Store(); err != nil {
		return err
	}
	inspected, err := c.inspect(cmd)
	if err != nil {
		c.report.Refuse(err)
		return nil
	}
	notify(cmd, inspected.Notices)
	resolved, err := inspected.Job.Recipe()
	if err != nil {
		return err
	}
	if !inspected.InPods {
		c.report.CheckOutput(resolved)
	}
	if trainer := backend.Of(resolved); !trainer.Capabilities().Rows {
		c.report.Add("data", lint.Note, "the rows are not read, because "+trainer.Name()+" reads them itself")
	} else if inspected.InPods && !c.noData {
		c.report.Add("data", lint.Note, "the data is not read here, because the recipe's paths are those of a pod")
	} else if !c.noData {
		if err := c.readData(cmd); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 20*time.Second)
	defer cancel()
	return c.report.Estimate(ctx, inspected.Job, check.TargetFor(inspected.Placement, c.memory, c.card))
}

func (c *checkCommand) inspect(cmd *cobra.Command) (launch.Inspection, error) {
	ctx, stop := interruptible(cmd)
	defer stop()
	return launch.Inspect(ctx, c.connection.locator(), c.request)
}

// readData runs the trainer on the data, and reports its errors and those of fetching as findings.
func (c *checkCommand) readData(cmd *cobra.Command) error {
	r, err := readRecipe(cmd, c.connection, c.request.Files[0], c.request.Set)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	} else if err != nil {
		c.report.Add("data", lint.Error, err.Error())
		return nil
	}
	return withPreview(cmd, r, 0, func(ctx context.Context, p *pycmd.Process) error {
		err := p.Until(run.EventData, func(e run.Event) { c.report.Data = e.Data })
		if err == nil || ctx.Err() != nil {
			return err
		}
		c.report.Add("data", lint.Error, strings.Replace(err.Error(), "\n", ". ", 1))
		return nil
	})
}
