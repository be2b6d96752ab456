//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// withPython makes u.tutti start an interpreter that has this checkout's package and binary.
func (u *team) withPython(python string) {
	source, _ := filepath.Abs("../../python")
	u.program = python
	u.env = append(u.env, "PYTHONPATH="+source,
		"PATH="+strings.Join([]string{filepath.Dir(binary), filepath.Dir(python), os.Getenv("PATH")}, ":"))
}

// The function's model is a copy of its base, which the pods only have as an upload.
const functionDriver = `import sys, pathlib, tutti, words
from tutti import log
SCALE = {"by": 0.5, "odd": float("inf")}

def train(base, steps):
    import einops, os
    print(words.WORD, os.environ["RANK"], SCALE)
    for step in range(1, steps + 1):
        log(step=step, total_steps=steps, loss=SCALE["by"] / step)
    tutti.result(base, base=base)

image, index, base = sys.argv[1:]
placed = {"package_index": index, "ca_config_map": "company-ca"}
run = tutti.run(train, args=[pathlib.Path(base)], kwargs={"steps": 2}, name="own", on="k8s", nodes=2, image=image,
    packages=["einops"], set={"tutti": placed})
status = run.wait()
assert (status.step, status.loss, status.base_model) == (2, 0.25, base), status
assert run.metrics() == [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}], run.metrics()
assert "neighbour 1 {'by': 0.5, 'odd': inf}" in run.logs(rank=1), run.logs()
weights = "model.safetensors"
assert (run.export("out") / weights).read_bytes() == pathlib.Path(base, weights).read_bytes()
`

func TestAFunctionRunsInPodsAndReportsItsMetricsAndModel(t *testing.T) {
	u := newTeam(parallelSpace(t)).withStorage()
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	u.write("words.py", "WORD = 'neighbour'")
	u.withPython("python3")
	u.tutti(0, u.write("driver.py", functionDriver), image, index.url, model)
	u.program = ""

	folder := onDisk(u.status("own").ModelDir)
	_, err = os.Stat(filepath.Join(folder, "config.json"))
	must(t, err)
	u.tutti(0, "delete", "own", "--purge")
	if _, err := os.Stat(folder); err == nil {
		t.Errorf("--purge has left %s", folder)
	}

	// A script that does not report has no folder.
	u.tutti(0, slices.Concat([]string{"run", u.write("quiet/a.py", "import tutti")}, u.onCluster())...)
	if said, _ := u.tutti(0, "delete", "a"); said != "Deleted a\n" {
		t.Errorf("delete said %q", said)
	}
}
