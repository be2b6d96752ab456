package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/run"
)

func newDelete() *cobra.Command {
	var purge bool
	cmd := &cobra.Command{
		Use:     "delete NAME...",
		Aliases: []string{"rm"},
		Short:   "Stop runs and remove their records and logs; models and checkpoints stay",
		Example: "  tutti delete trial\n  tutti delete quickstart quickstart-2 --purge",
		Args:    cobra.MinimumNArgs(1),
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeRun(cobra.ShellCompDirectiveNoFileComp)(cmd, nil, typed)
		},
	}
	cmd.Flags().BoolVar(&purge, "purge", false, "also remove the output folder, if tutti chose it")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		var errs []error
		for _, name := range names {
			errs = append(errs, deleteRun(cmd, name, purge))
		}
		return errors.Join(errs...)
	}
	return cmd
}

func deleteRun(cmd *cobra.Command, name string, purge bool) error {
	_, r, err := openRun(name)
	if err != nil {
		return err
	}
	// A damaged run must be removable too, so what cannot be read is no obstacle.
	status, _ := stopRun(cmd.Context(), r, run.Kill)
	record, _ := r.Record()
	if err := r.Remove(cmd.Context()); err != nil {
		return err
	}
	kept := ""
	if purge && record.OwnsOutput {
		err = os.RemoveAll(status.OutputDir)
	} else if _, missing := os.Stat(status.OutputDir); missing == nil {
		kept = "; its output stays in " + status.OutputDir
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s%s\n", name, kept)
	return err
}
