package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/run"
)

func openStore() (run.Store, error) {
	home, err := machine.Home()
	return run.Store{Home: home}, err
}

func openRun(name string) (run.Store, run.Run, error) {
	store, err := openStore()
	if err != nil {
		return store, run.Run{}, err
	}
	r, err := store.Open(name)
	return store, r, badUsage(err)
}

// finishedRecipe returns the recipe of a run whose model is ready to use.
func finishedRecipe(name string, needsModel bool) (*recipe.Recipe, error) {
	_, r, err := openRun(name)
	if err != nil {
		return nil, err
	}
	record, err := r.Record()
	if err != nil {
		return nil, err
	}
	trained, err := record.Recipe()
	if err != nil {
		return nil, err
	} else if trained == nil {
		return nil, badUsage(fmt.Errorf("%s ran a %s, so tutti knows of no model", name, record.Kind))
	}
	status, err := r.Status()
	switch {
	case err != nil || !needsModel:
		return trained, err
	case !status.State.AtRest():
		return nil, fmt.Errorf("%s has no model yet; wait for it with `tutti wait %[1]s`", name)
	case status.State != run.Succeeded:
		return nil, fmt.Errorf("%s has no model, because its state is %s; see `tutti status %[1]s`", name, status.State)
	case !recipe.HoldsModel(status.ModelDir):
		return nil, fmt.Errorf("the model of %s is no longer in %s; move it back", name, status.ModelDir)
	}
	return trained, nil
}

// completeRun completes a run's name as the first argument, and then does what rest says.
func completeRun(rest cobra.ShellCompDirective) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		store, err := openStore()
		if len(args) > 0 || err != nil {
			return nil, rest
		}
		return store.Names(), cobra.ShellCompDirectiveNoFileComp
	}
}

// onRun makes cmd take one run's name, and do something with that run.
func onRun(cmd *cobra.Command, do func(run.Store, run.Run) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), completeRun(cobra.ShellCompDirectiveNoFileComp)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		store, r, err := openRun(args[0])
		if err != nil {
			return err
		}
		return do(store, r)
	}
	return cmd
}
