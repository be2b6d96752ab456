package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/submit"
	"tutti.dev/tutti/internal/target/local"
)

func newRun() *cobra.Command {
	var (
		request        submit.Request
		target         string
		gpus           int
		detach, dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "run FILE... [-- SCRIPT ARGS...]",
		Short: "Start a recipe, a Python script or PyTorchJob manifests, and follow it",
		Long: `Start a run and follow it. Ctrl-C saves a checkpoint and stops; a second one stops at once.

FILE is a TRL or fms-hf-tuning recipe, a Python script to run under torchrun, or manifests: one PyTorchJob
with its ConfigMaps, or with the script that its ConfigMap holds.`,
		Example: `  tutti run examples/quickstart.yaml
  tutti run sft.yaml --set learning_rate=1e-4 --set max_steps=100 --name trial --detach
  tutti run train.py --nodes 2 --procs 2 -- --epochs 3
  tutti run job.yaml configmap.yaml --volume datasets=./data
  tutti run sft.yaml --dry-run`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json", "py"}, cobra.ShellCompDirectiveFilterFileExt),
	}
	out := addFormat(cmd)
	flags := cmd.Flags()
	flags.StringVar(&target, "on", local.Name, "where to run")
	flags.StringVar(&request.Name, "name", "", "the run's name (default: from the file)")
	addWidth(cmd, &request.Nodes, &request.Procs)
	flags.IntVar(&gpus, "gpus", 0, "GPUs per node (default: this machine's, divided among the nodes)")
	addSet(cmd, &request.Set)
	flags.StringArrayVar(&request.Volumes, "volume", nil, "the folder for a manifest's claim or volume, as `NAME=DIR`")
	flags.BoolVarP(&detach, "detach", "d", false, "start the run, print its name and return")
	flags.BoolVar(&dryRun, "dry-run", false, "print the PyTorchJob and its ConfigMaps, and start nothing")
	_ = cmd.RegisterFlagCompletionFunc("on", cobra.FixedCompletions([]string{local.Name}, cobra.ShellCompDirectiveNoFileComp))

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if target != local.Name {
			return badUsage(fmt.Errorf("--on %s: only local is available; k8s and ray are not built yet", target))
		}
		request.Files = args
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			request.Files, request.ScriptArgs = args[:dash], args[dash:]
		}
		if flags.Changed("gpus") {
			request.GPUs = &gpus
		}
		if err := checkWidth(cmd); err != nil {
			return err
		}
		store, err := openStore()
		if err != nil {
			return err
		}
		request.DryRun = dryRun
		prepared, err := submit.Prepare(store, request)
		if err != nil {
			return badUsage(err)
		}
		notify(cmd, prepared.Notices)
		if dryRun {
			return printJob(cmd, out, prepared)
		}
		return start(cmd, out, store, request, detach)
	}
	return cmd
}

func addSet(cmd *cobra.Command, into *[]string) {
	cmd.Flags().StringArrayVar(into, "set", nil, "override a key, as `KEY=VALUE`; keys may be dotted, and values are YAML")
	_ = cmd.RegisterFlagCompletionFunc("set", func(*cobra.Command, []string, string) (keys []string, _ cobra.ShellCompDirective) {
		for _, key := range recipe.Keys() {
			keys = append(keys, key+"=")
		}
		return keys, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
	})
}

func addWidth(cmd *cobra.Command, nodes, procs *int) {
	cmd.Flags().IntVar(nodes, "nodes", 0, "nodes; here, each is a group of processes")
	cmd.Flags().IntVar(procs, "procs", 0, "processes per node")
}

func checkWidth(cmd *cobra.Command) error {
	for _, limit := range []struct {
		flag        string
		least, most int
	}{{"nodes", 1, recipe.MaxNodes}, {"procs", 1, recipe.MaxProcs}, {"gpus", 0, recipe.MaxProcs}} {
		if value, _ := cmd.Flags().GetInt(limit.flag); cmd.Flags().Changed(limit.flag) && (value < limit.least || value > limit.most) {
			return badUsage(fmt.Errorf("--%s must be from %d to %d", limit.flag, limit.least, limit.most))
		}
	}
	return nil
}

func printJob(cmd *cobra.Command, out *format, prepared *submit.Prepared) error {
	manifests, err := prepared.Record.YAML()
	if err != nil {
		return err
	}
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": prepared.Record.Objects()}
	return out.print(cmd, list, func(s display.Screen) { _, _ = s.Write(manifests) })
}

func start(cmd *cobra.Command, out *format, store run.Store, request submit.Request, detach bool) error {
	interpreter, err := python(cmd)
	if err != nil {
		return err
	}
	launcher := &local.Launcher{Store: store, Python: interpreter, Attached: !detach}
	// Setting up Python can take minutes, in which names get taken and output gets written, so look again.
	for tries := 20; ; tries-- {
		prepared, err := submit.Prepare(store, request)
		if err != nil {
			return badUsage(err)
		}
		r, err := launcher.Start(prepared.Name, prepared.Record)
		collided := errors.Is(err, run.ErrExists) || errors.Is(err, local.ErrOutputInUse)
		switch {
		case err == nil:
			return follow(cmd, out, newFollower(cmd, out, r), launcher)
		case !collided:
			return err
		case tries == 0:
			return badUsage(err)
		}
	}
}
