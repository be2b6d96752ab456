package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/model/evaluate"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the runs, oldest first",
		Example: "  tutti ls\n  tutti ls --on k8s -n team-a\n  tutti ls -o json",
		Args:    cobra.NoArgs,
	}
	out, where := addFormat(cmd), addWhere(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		runs, unreadable := where.locator().List(cmd.Context())
		if runs == nil {
			return unreadable
		} else if unreadable != nil {
			stderr(cmd).Notice(unreadable.Error())
		}
		for i := range runs {
			runs[i].Warnings = evaluate.Concerns(runs[i])
		}
		return out.print(cmd, runs, func(s terminal.Screen) {
			if len(runs) == 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "No runs yet. Start one with `%s run FILE`.\n", program())
			} else {
				s.List(runs, time.Now())
			}
		})
	}
	return cmd
}
