package cli

import (
	"time"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/model/evaluate"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newStatus() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status NAME",
		Short:   "Show how a run stands, and why it failed",
		Example: "  tutti status quickstart\n  tutti status quickstart -o json",
	}
	out := addFormat(cmd)
	return onRun(cmd, addWhere(cmd).open, func(_ string, r target.Run) error {
		status, err := r.Status(cmd.Context())
		if err != nil {
			return err
		}
		status.Warnings = evaluate.Concerns(status)
		return out.print(cmd, status, func(s terminal.Screen) { s.Status(status, time.Now()) })
	})
}
