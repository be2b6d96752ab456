package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/platform/fabric/clusterfile"
	"tutti.dev/tutti/internal/platform/fabric/plan"
	"tutti.dev/tutti/internal/ui/terminal"
)

func newClusterPlan() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan FILE",
		Short:   "Print the manifests for a cluster file, in order; needs no cluster",
		Example: "  tutti cluster plan examples/cluster-roce.yaml",
		Args:    cobra.ExactArgs(1),
	}
	out := addFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := loadPlan(args[0])
		if err != nil {
			return err
		}
		var written error
		err = out.print(cmd, p, func(s terminal.Screen) { written = p.Print(s) })
		return errors.Join(err, written)
	}
	return cmd
}

func loadPlan(path string) (*plan.Plan, error) {
	file, err := clusterfile.Load(path)
	if err != nil {
		return nil, badUsage(err)
	}
	return plan.New(file)
}
