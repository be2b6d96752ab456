package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"tutti.dev/tutti/internal/image"
	"tutti.dev/tutti/internal/install"
)

type installFlags struct {
	install.Options
	cluster           *connection
	dryRun, uninstall bool
	wait              time.Duration
}

func newInstall() *cobra.Command {
	var f installFlags
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install the PyTorchJob operator on a cluster",
		Long: "Apply the PyTorchJob CRD, the operator's rights and its Deployment. Run it again to upgrade or change options.\n\n" +
			"It refuses while Kubeflow's Training Operator serves PyTorchJobs, and says how to stop that.",
		Example: `  tutti image --tag registry.example.com/tutti:v1 --push
  tutti install --image registry.example.com/tutti:v1 --wait 2m
  tutti install --dry-run > tutti.yaml
  tutti install --uninstall`,
		Args: flagsOnly,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.cluster = addServer(cmd)
	registerOperatorFlags(cmd, &f.GangScheduler, &f.LostNodeTimeout)
	flags := cmd.Flags()
	flags.StringVarP(&f.Namespace, "namespace", "n", install.DefaultNamespace, "namespace in which the operator runs")
	flags.StringVar(&f.Image, "image", image.DefaultTag, "the operator's image, as built by tutti image")
	flags.StringVar(&f.WatchNamespace, "watch-namespace", "", "serve only this namespace, with rights only there (default all)")
	flags.BoolVar(&f.CRDOnly, "crd-only", false, "leave out the operator, to run it outside the cluster")
	flags.DurationVar(&f.wait, "wait", 0, "wait this long for the operator to be ready")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the manifests, and contact no cluster")
	flags.BoolVar(&f.uninstall, "uninstall", false, "remove the operator and its rights, and keep the CRD, jobs and pods")
	return cmd
}

func (f *installFlags) run(cmd *cobra.Command) error {
	if err := checkOperatorFlags(cmd, f.LostNodeTimeout, "namespace", "watch-namespace"); err != nil {
		return err
	}
	switch {
	case f.uninstall && (f.dryRun || f.CRDOnly):
		return badUsage(errors.New("--uninstall cannot be combined with --dry-run or --crd-only"))
	case f.Image == "":
		return badUsage(errors.New("--image is empty: name the image that tutti image built"))
	case f.dryRun:
		return install.Print(cmd.OutOrStdout(), install.Objects(f.Options))
	}
	connected, err := f.cluster.connect()
	if err != nil {
		return err
	}
	config := connected.Config
	runtimelog.SetLogger(logr.Discard())
	config.WarningHandler = rest.NewWarningWriter(cmd.ErrOrStderr(), rest.WarningWriterOptions{Deduplicate: true})
	config.QPS, config.Timeout = -1, time.Minute
	installer, err := install.NewInstaller(config, cmd.OutOrStdout())
	if err != nil {
		return err
	}
	if f.uninstall {
		return installer.Uninstall(cmd.Context())
	}
	if err := installer.Install(cmd.Context(), f.Options); err != nil || f.CRDOnly {
		return err
	}
	if f.wait > 0 {
		return installer.Await(cmd.Context(), f.Namespace, f.wait)
	}
	_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "The operator is starting from %s. To follow it:\n  kubectl -n %s rollout status deployment/tutti-operator\n",
		f.Image, f.Namespace)
	return nil
}
