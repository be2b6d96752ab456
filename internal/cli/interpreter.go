package cli

import (
	"errors"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/internal/target/local"
	"tutti.dev/tutti/trainer"
)

// python returns the trainer's interpreter, and builds its environment the first time.
func python(cmd *cobra.Command) (string, error) { return chosenOrBuilt(cmd, specOf(trainer.Own)) }

// trainingPython is python with the packages that make a GPU faster, on a machine that has one.
func trainingPython(cmd *cobra.Command) (string, error) {
	return chosenOrBuilt(cmd, func(backend string) pyenv.Spec {
		spec := specOf(trainer.Own)(backend)
		if runtime.GOOS == "linux" && backend != "cpu" {
			spec.Optional = trainer.GPUPackages()
		}
		return spec
	})
}

// specFor takes PyTorch's backend. Finding that runs nvidia-smi, which a chosen interpreter does not need.
type specFor func(backend string) pyenv.Spec

func chosenOrBuilt(cmd *cobra.Command, spec specFor) (string, error) {
	if path, err := pyenv.Chosen(); path != "" || err != nil {
		return path, badUsage(err)
	}
	return built(cmd, spec)
}

// factoryPython passes over a chosen interpreter that is only for tutti's trainer.
func factoryPython(cmd *cobra.Command) (string, error) {
	if path, err := pyenv.Chosen(); err != nil || path != "" && pyenv.Has(cmd.Context(), path, "llamafactory") {
		return path, badUsage(err)
	}
	return built(cmd, specOf(trainer.Factory))
}

func specOf(env trainer.Environment) specFor {
	return func(backend string) pyenv.Spec {
		return pyenv.Spec{Requirements: env.Requirements, Constraints: env.Constraints, Backend: backend}
	}
}

func built(cmd *cobra.Command, spec specFor) (string, error) {
	builder, err := envBuilder(cmd)
	if err != nil {
		return "", err
	}
	ctx, stop := interruptible(cmd)
	defer stop()
	return builder.Python(ctx, spec(machine.TorchBackend()))
}

func envBuilder(cmd *cobra.Command) (pyenv.Builder, error) {
	cache, err := machine.Cache()
	return pyenv.Builder{Cache: cache, Log: cmd.ErrOrStderr()}, err
}

// setUpPython gives a launcher its interpreter, and a job with trackers theirs.
func setUpPython(cmd *cobra.Command, launcher *local.Launcher) func(*job.Bundle) error {
	return func(bundle *job.Bundle) (err error) {
		r, err := bundle.Recipe()
		if err == nil && r != nil && r.Factory != nil {
			launcher.Python, err = factoryPython(cmd)
		} else if err == nil {
			launcher.Python, err = trainingPython(cmd)
		}
		if err != nil || r == nil || len(r.Tracking.Packages()) == 0 || os.Getenv(pyenv.EnvPython) != "" {
			return err
		}
		builder, err := envBuilder(cmd)
		if err != nil {
			return err
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		spec := pyenv.Spec{Requirements: strings.Join(r.Tracking.Packages(), "\n")}
		if strings.Contains(spec.Requirements, "aim==") {
			// Aim has no wheels for later ones.
			spec.Pythons = ">=3.11,<3.13"
		}
		tracker, err := builder.Python(ctx, spec)
		if err != nil && ctx.Err() == nil {
			stderr(cmd).Notice("training goes on without its trackers: " + err.Error())
			return nil
		}
		return errors.Join(err, os.Setenv(job.EnvTrackerPython, tracker))
	}
}
