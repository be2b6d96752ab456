// Package cli translates flags into calls, one file per command.
package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"k8s.io/klog/v2"
	"tutti.dev/tutti/internal/host/machine"

	"tutti.dev/tutti/internal/target/local"
	"tutti.dev/tutti/internal/ui/terminal"
)

// Main runs one command line and returns its exit code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if code, handled := local.Internal(args); handled {
		return code
	}
	// client-go logs what it also returns, and the end of each exec. `tutti operator` sets a logger of its own.
	klog.SetLogger(logr.Discard())
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// What fails before a command's own code runs is an unknown command, flag or argument.
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil && !understood {
		err = badUsage(errors.Join(err, errors.New("See `"+cmd.CommandPath()+" --help`.")))
	}
	if err != nil {
		terminal.NewScreen(stderr).Error(err)
	}
	return exitCode(err)
}

// Help lists the commands in the order in which they are used.
func init() { cobra.EnableCommandSorting = false }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "tutti",
		Short: "Take an LLM from data to a fine-tune",
		Long: `tutti fine-tunes language models from TRL, Axolotl, fms-hf-tuning or LLaMA-Factory recipes, and runs
PyTorch scripts, PyTorchJobs, TrainJobs and JobSets: here, on Kubernetes or on Ray.

Runs are kept in TUTTI_HOME, Python environments in TUTTI_CACHE. TUTTI_PYTHON names an interpreter to use as it is.
Exit codes: 0 success, 1 the run failed, 2 bad usage or a bad config.`,
		Example: `  tutti init
  tutti preview recipe.yaml
  tutti run recipe.yaml --name first
  tutti eval first
  tutti chat first "What is tutti?"`,
		Version:       machine.ThisBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Train:", []*cobra.Command{newInit(), newSchema(), newStage(), newPreview(), newCheck(), newRun(), newSweep(),
			newSuspend(), newResume(), newDelete(), newStorage()}},
		{"Look at runs:", []*cobra.Command{newList(), newStatus(), newLogs(), newWait(), newMetrics(), newUI()}},
		{"Use the result:",
			[]*cobra.Command{newEval(), newPredict(), newChat(), newServe(), newPull(), newExport(), newPush()}},
		{"Set up:", []*cobra.Command{
			newVersion(), newEnv(), newCache(), newSelftest(), newCluster(), newInstall(), newOperator(), newImage(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// program is how the user calls tutti, for commands that can be pasted.
func program() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/tutti"
	}
	if filepath.IsAbs(os.Args[0]) {
		return filepath.Base(os.Args[0])
	}
	return os.Args[0]
}
