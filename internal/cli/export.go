package cli

import (
	"context"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/export"
	"tutti.dev/tutti/internal/pycmd"
	"tutti.dev/tutti/internal/run"
)

func newExport() *cobra.Command {
	var merge bool
	cmd := &cobra.Command{
		Use:               "export NAME DIR",
		Short:             "Copy a run's adapter or model to a new folder",
		Long:              "Copy a run's adapter or model, with its tokenizer, to a new or empty folder that transformers and peft can load.",
		Example:           "  tutti export quickstart ./adapter\n  tutti export quickstart ./model --merge",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeRun(cobra.ShellCompDirectiveFilterDirs),
	}
	out, where := addFormat(cmd), addWhere(cmd).withCheckpoint()
	cmd.Flags().BoolVar(&merge, "merge", false, "fold the adapter into the base model's weights")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := where.model(args[0], true)
		if err != nil {
			return err
		}
		if merge && r.Lora == nil {
			stderr(cmd).Notice("--merge: the run trained all weights, so there is no adapter to merge")
		}
		return exportInto(cmd, out, args[1], func(draft string) error {
			if !merge || r.Lora == nil {
				return export.Copy(r.Output.ModelDir, draft)
			}
			request := map[string]any{"recipe": r, "model_dir": r.Output.ModelDir, "to": draft}
			return withTrainer(cmd, "merge", request, func(_ context.Context, p *pycmd.Process) error {
				return p.Until("", func(run.Event) {})
			})
		})
	}
	return cmd
}
