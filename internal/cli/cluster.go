package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/fabric/discover"
	"tutti.dev/tutti/internal/fabric/doctor"
)

func newCluster() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Set up and check a cluster's RDMA networks and queues",
		Example: `  tutti cluster discover cluster.yaml
  tutti cluster apply cluster.yaml
  tutti cluster doctor
  tutti cluster nettest --network rail-1
  tutti cluster queue team-a --gpus 16`,
		// Without these two, cobra would answer a misspelt command with help and exit code 0.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newClusterDiscover(), newClusterPlan(), newClusterApply(), newClusterDoctor(), newClusterNettest(), newClusterQueue())
	return cmd
}

func newClusterDiscover() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discover [FILE]",
		Short:   "Write a starter cluster file from the nodes' hardware",
		Long:    "Read the nodes, their feature labels, ports and resources, and print a cluster file, or write it to a FILE that does not exist yet.",
		Example: "  tutti cluster discover cluster.yaml -n team-a",
		Args:    cobra.MaximumNArgs(1),
	}
	server := addConnection(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := server.connect()
		if err != nil {
			return err
		}
		text, notices, err := discover.Starter(cmd.Context(), c)
		if err != nil {
			return err
		}
		notify(cmd, notices)
		if len(args) == 0 {
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		}
		file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if errors.Is(err, fs.ErrExist) {
			return badUsage(fmt.Errorf("%s exists; name another file, or leave it out to print the starter", args[0]))
		} else if err != nil {
			return badUsage(err)
		}
		_, err = file.WriteString(text)
		if err = errors.Join(err, file.Close()); err == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s. Check it, then run `%s cluster plan %[1]s`.\n", args[0], program())
		}
		return err
	}
	return cmd
}

func newClusterDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check all that jobs depend on, and say how to mend it",
		Long: "Check the PyTorchJob controller, Kueue, shared storage, KServe, GPUs, NICs, virtual functions, network attachments and quota.\n\n" +
			"It changes nothing, says what your rights do not let it check, and exits with 1 on a fault.",
		Example: "  tutti cluster doctor -n team-a\n  tutti cluster doctor --network rail-1 -o json",
		Args:    flagsOnly,
	}
	server, out := addConnection(cmd), addFormat(cmd)
	networks := cmd.Flags().StringSlice("network", nil, "network attachments that must work, as `NAME` or NAMESPACE/NAME (default: the namespace's, if any)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := server.connect()
		if err != nil {
			return err
		}
		report, err := doctor.Examine(cmd.Context(), c, *networks)
		if err != nil {
			return err
		}
		return errors.Join(out.print(cmd, report, func(s display.Screen) { report.Print(s) }), faultsFound(report.Faults))
	}
	return cmd
}

func faultsFound(count int) error {
	switch count {
	case 0:
		return nil
	case 1:
		return errors.New("1 fault found")
	}
	return fmt.Errorf("%d faults found", count)
}
