package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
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
	where := addWhere(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		var errs []error
		for _, name := range names {
			errs = append(errs, deleteRun(cmd, where, name, purge))
		}
		return errors.Join(errs...)
	}
	return cmd
}

func deleteRun(cmd *cobra.Command, where *where, name string, purge bool) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	kept, err := where.locator().Delete(ctx, name, purge)
	if err != nil {
		return err
	}
	if kept != "" {
		kept = "; its output stays in " + kept
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s%s\n", name, kept)
	return nil
}
