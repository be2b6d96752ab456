package ray

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
)

const (
	scriptStartTimeout = time.Minute
	archiveMark        = "tutti-archive:"

	// A job's log is the only way back through the Jobs API.
	sendScript = `import base64, io, json, os, sys, tarfile
folder = bytes.fromhex(sys.argv[1]).decode()
if not os.path.exists(folder + "/.complete"): sys.exit("it is no longer in " + folder)
os.chdir(folder)
names = json.load(open(".complete"))["files"] + [".complete"]
if sum(map(os.path.getsize, names)) > 256 << 20:
    sys.exit("it is larger than the 256 MiB that come back through Ray; copy it from " + folder + ", or train to S3")
packed = io.BytesIO()
with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, dereference=True) as archive:
    for name in names: archive.add(name)
print("tutti-" + "archive:" + base64.b64encode(packed.getvalue()).decode())`
	purgeScript = `import shutil, sys; shutil.rmtree(bytes.fromhex(sys.argv[1]).decode())`
)

// runScript runs a script on a folder as a job of its own, on one node if host is not "", and returns its log.
func (h *handle) runScript(ctx context.Context, host, script, folder string) (string, error) {
	r := request{
		ID:         "tutti-auxiliary-" + strings.ToLower(rand.Text()[:8]),
		Entrypoint: fmt.Sprintf("python3 -c %s %x", textfmt.ShellQuote(script), folder),
	}
	if host != "" {
		r.Resources = map[string]float64{"node:" + host: 0.001}
	}
	if err := h.client.submit(ctx, r); err != nil {
		return "", err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = h.client.remove(ctx, r.ID)
	}()
	for began := time.Now(); ; {
		found, err := h.client.job(ctx, r.ID)
		switch {
		case err != nil:
			return "", err
		case found.Status == statusSucceeded:
			return h.client.log(ctx, r.ID)
		case found.over():
			said := strings.Split(strings.TrimSpace(found.Message), "\n")
			return "", errors.New(said[len(said)-1])
		case found.Status == "PENDING" && time.Since(began) > scriptStartTimeout:
			return "", fmt.Errorf("the node %s does not answer", host)
		}
		if err := target.Pause(ctx, leastPace); err != nil {
			return "", err
		}
	}
}

// Pull takes the model from S3, from a folder that this machine has too, or else through the cluster.
func (h *handle) Pull(ctx context.Context, dir string) error {
	v, err := h.look(ctx, leastPace)
	if err != nil {
		return err
	}
	l, placed := v.last(), v.latest(eventPlaced)
	switch {
	case recipe.IsURI(l.ModelDir):
		return h.pullFromS3(ctx, l.ModelDir, dir)
	case l.ModelDir != "" && recipe.FinishedBy(l.ModelDir) == l.Plan.UID:
		return resultdir.Copy(l.ModelDir, dir)
	}
	host := placed.Message
	if len(l.Plan.Shared) > 0 {
		// Any training node will do. The head node may not be one.
		if alive, _ := h.isAlive(ctx, host); !alive {
			host = ""
		}
	}
	folder := cmp.Or(l.ModelDir, v.latest(run.EventResult).Path, path.Join(placed.Path, ownOutput))
	log, err := h.runScript(ctx, host, sendScript, folder)
	if err == nil {
		_, sent, _ := strings.Cut(log, archiveMark)
		sent, _, _ = strings.Cut(sent, "\n")
		err = resultdir.Untar(base64.NewDecoder(base64.StdEncoding, strings.NewReader(sent)), dir)
	}
	if err != nil {
		return fmt.Errorf("cannot fetch the model of %s: %w", h.name, err)
	}
	return nil
}

func (h *handle) isAlive(ctx context.Context, host string) (bool, error) {
	var answer struct {
		Data struct {
			Summary []struct {
				Raylet struct{ NodeManagerAddress, State string }
			}
		}
	}
	err := h.client.call(ctx, http.MethodGet, "/nodes?view=summary", nil, &answer)
	for _, node := range answer.Data.Summary {
		if node.Raylet.NodeManagerAddress == host && node.Raylet.State == "ALIVE" {
			return true, nil
		}
	}
	return false, err
}

func (h *handle) pullFromS3(ctx context.Context, uri, dir string) error {
	stores := &remote.Stores{Reporter: h.Reporter}
	defer stores.Close()
	from, err := stores.Open(ctx, new(recipe.Placement), uri)
	if err != nil {
		return err
	}
	return remote.GetModel(ctx, h.Reporter, h.name, from, dir)
}
