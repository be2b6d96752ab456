package launch

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/local"
	"tutti.dev/tutti/internal/target/spec"
)

// TestMain lets the test binary be the supervisor and the pods of local runs.
func TestMain(m *testing.M) {
	code, handled := local.Internal(os.Args[1:])
	if handled {
		os.Exit(code)
	}
	m.Run()
}

// quiet has no flags, and shows nothing.
var quiet = locate.Locator{Reporter: progress.Discard}

// isolate gives a test its own folders and no cluster. Its Python is a script that writes its variables to $SEEN.
func isolate(t *testing.T) (home string) {
	t.Chdir(t.TempDir())
	home = t.TempDir()
	python, _ := filepath.Abs(write(t, "python", "#!/bin/sh\nenv > \"$SEEN\"\n"))
	for name, value := range map[string]string{
		"TUTTI_HOME": home, "TUTTI_CACHE": t.TempDir(), "TUTTI_PYTHON": python, local.EnvMounts: "rewrite",
		"KUBECONFIG": os.DevNull, "KUBERNETES_SERVICE_HOST": "", "TUTTI_TOKEN": "", "HF_HUB_OFFLINE": "1",
		"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": "",
	} {
		t.Setenv(name, value)
	}
	t.Cleanup(func() {
		for _, name := range (run.Store{Home: home}).Names() {
			_, err := quiet.Delete(context.Background(), name, true)
			must(t, err)
		}
	})
	return home
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(text), 0o755))
	return name
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	must(t, err)
	return string(text)
}

func files(names ...string) spec.Request { return spec.Request{Files: names} }

// manifest writes a PyTorchJob named demo, whose one pod runs a shell's command with the variables in env.
func manifest(t *testing.T, file, command, env string) spec.Request {
	return files(write(t, file, fmt.Sprintf(`apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: demo}
spec:
  pytorchReplicaSpecs:
    Master:
      restartPolicy: Never
      template:
        spec:
          containers: [{name: pytorch, image: example, command: [sh, -c, %q], env: [%s]}]
`, command, env)))
}

// sft writes a recipe whose model and data are in the working directory.
func sft(t *testing.T, file, more string) spec.Request {
	write(t, "base/config.json", "{}")
	write(t, "base/tokenizer_config.json", "{}")
	write(t, "rows.jsonl", `{"text": "a"}`)
	return files(write(t, file, "model_name_or_path: ./base\ndataset_name: rows.jsonl\n"+more))
}

type start struct {
	where   locate.Locator
	request spec.Request
}

func startTogether(t *testing.T, starts ...start) []target.Run {
	t.Helper()
	runs := make([]target.Run, len(starts))
	var group errgroup.Group
	for i, s := range starts {
		group.Go(func() (err error) {
			runs[i], err = Start(t.Context(), s.where, s.request)
			return err
		})
	}
	must(t, group.Wait())
	return runs
}

func wait(t *testing.T, r target.Run) run.Status {
	t.Helper()
	status, err := target.Watch(t.Context(), r, func(run.Status) error { return nil })
	must(t, err)
	return status
}

// checkNotStored fails if any file under home holds the text.
func checkNotStored(t *testing.T, home, text string) {
	t.Helper()
	must(t, filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(read(t, path), text) {
			t.Errorf("%s holds %s", path, text)
		}
		return err
	}))
}
