package recipe

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Tracking says which trackers get the metrics (trainer/tutti_trainer/commands/track.py). An empty place is a default
// inside the output folder, and an empty RunName is the run's own name.
type Tracking struct {
	RunName     string       `json:"run_name"`
	TensorBoard *TensorBoard `json:"tensorboard,omitempty"`
	Aim         *Aim         `json:"aim,omitempty"`
	MLflow      *MLflow      `json:"mlflow,omitempty"`
	WandB       *WandB       `json:"wandb,omitempty"`
}

// TensorBoard names the folder of event files.
type TensorBoard struct {
	Dir string `json:"dir"`
}

// Aim names a folder, or a server as aim://host:port.
type Aim struct {
	Repo       string `json:"repo"`
	Experiment string `json:"experiment"`
}

// MLflow names a server or a database.
type MLflow struct {
	URI        string `json:"uri"`
	Experiment string `json:"experiment"`
}

// WandB is for Weights & Biases. It has what the client's own variables say here, since a pod does not inherit them.
type WandB struct {
	Project string `json:"project"`
	Entity  string `json:"entity"`
	Mode    string `json:"mode"`
	Server  string `json:"server"`
}

// Secrets names the variables with which the trackers that are asked for log in.
func (t *Tracking) Secrets() (names []string) {
	if t == nil {
		return nil
	}
	if t.WandB != nil && !slices.Contains([]string{"offline", "dryrun", "disabled"}, t.WandB.Mode) {
		names = append(names, "WANDB_API_KEY")
	}
	// An empty URI may come from a Secret.
	if t.MLflow != nil && !strings.HasPrefix(t.MLflow.URI, "sqlite:") {
		names = append(names, "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
	}
	return names
}

// Packages lists the Python requirements of the trackers that are asked for.
func (t *Tracking) Packages() (packages []string) {
	if t == nil {
		return nil
	}
	if t.TensorBoard != nil {
		packages = append(packages, "tensorboard==2.22.0")
	}
	if t.Aim != nil {
		packages = append(packages, "aim==3.29.1")
	}
	if t.WandB != nil {
		packages = append(packages, "wandb==0.32.0")
	}
	if t.MLflow != nil {
		packages = append(packages, "mlflow-skinny==3.18.2")
		if !strings.HasPrefix(t.MLflow.URI, "http") {
			// Without a server, the client writes the database itself.
			packages = append(packages, "sqlalchemy==2.1.10", "alembic==1.20.1")
		}
	}
	return packages
}

const (
	mlflowURI   = "MLFLOW_TRACKING_URI"
	ownTrackers = "tutti reports to tensorboard, aim, mlflow and wandb"
)

// foreignTrackers are known to TRL or fms-hf-tuning. Any other name is a misspelling.
var foreignTrackers = strings.Fields("all azure_ml clearml codecarbon comet_ml dagshub dvclive file_logger flyte " +
	"hf_resource_scanner neptune swanlab trackio")

// SettleTrackers decides where metrics go.
func (d *Draft) SettleTrackers() {
	asked := slices.Concat(d.trackersIn("report_to"), d.trackersIn("trackers"))
	t, experiment := Tracking{RunName: d.text("run_name")}, d.text("experiment")
	if slices.Contains(asked, "tensorboard") {
		t.TensorBoard = &TensorBoard{Dir: d.trackerFolder("logging_dir", d.text("logging_dir"))}
	} else {
		d.Ignore("report_to does not name tensorboard", "logging_dir")
	}
	if slices.Contains(asked, "aim") {
		t.Aim = &Aim{Repo: d.aimPlace(), Experiment: experiment}
	} else {
		d.Ignore(
			"neither report_to nor trackers names aim",
			"aim_repo",
			"aim_remote_server_ip",
			"aim_remote_server_port",
		)
	}
	if slices.Contains(asked, "mlflow") {
		t.MLflow = &MLflow{
			URI:        d.mlflowPlace(),
			Experiment: cmp.Or(d.text("mlflow_experiment"), experiment, os.Getenv("MLFLOW_EXPERIMENT_NAME")),
		}
	} else {
		d.Ignore("neither report_to nor trackers names mlflow", "mlflow_tracking_uri", "mlflow_experiment")
	}
	if slices.Contains(asked, "wandb") {
		t.WandB = d.wandB()
	}
	if t.Aim == nil && t.MLflow == nil && t.WandB == nil {
		d.Ignore("only aim, mlflow and wandb have experiments", "experiment")
	}
	if len(asked) == 0 {
		d.Ignore("no tracker is named; --name names the run", "run_name")
		return
	}
	d.Tracking = &t
}

// trackersIn returns those of a key's names that tutti reports to.
func (d *Draft) trackersIn(key string) (known []string) {
	if e, given := d.given[key]; !given || keys.IsOff(e.value) {
		return nil
	}
	own := []string{"tensorboard", "aim", "mlflow", "wandb"}
	for _, name := range Value[[]string](d, key) {
		switch name = strings.ToLower(name); {
		case slices.Contains(own, name):
			known = append(known, name)
		case slices.Contains(foreignTrackers, name):
			d.Notice(
				"%s %s: no effect, because %s, each when named; `tutti metrics` exports the figures",
				key,
				name,
				ownTrackers,
			)
		case name != "none":
			d.Fail(key, "%q is no tracker: %s%s", name, ownTrackers, document.Suggest(name, own))
		}
	}
	return known
}

func (d *Draft) trackerFolder(key, path string) string {
	if strings.Contains(path, "://") {
		d.Fail(key, "expected a folder, found a URL; leave it out to write inside output_dir")
	}
	return d.trackerPath(path)
}

// trackerPath leaves a cluster's relative path to the tracker, which takes it from the output folder.
func (d *Draft) trackerPath(path string) string {
	if path == "" || d.options.Target.Remote {
		return path
	}
	return absolute(path)
}

func (d *Draft) aimPlace() string {
	key, address, host := "aim_repo", d.text("aim_repo"), d.text("aim_remote_server_ip")
	if host != "" {
		d.Ignore("aim_remote_server_ip is set", "aim_repo")
		key, address = "aim_remote_server_ip", "aim://"+net.JoinHostPort(
			host,
			strconv.Itoa(d.whole("aim_remote_server_port")),
		)
	} else {
		d.Ignore("aim_remote_server_ip is not set", "aim_remote_server_port")
	}
	if !strings.HasPrefix(address, "aim://") {
		return d.trackerFolder(key, address)
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil || host != "" && u.Hostname() != host {
		d.Fail(
			key,
			"expected a host's name or address, without a scheme or a password; the port goes in aim_remote_server_port",
		)
	}
	return strings.TrimRight(address, "/")
}

// mlflowPlace takes the variable too, since a pod does not inherit it. One with a password stays in the environment.
func (d *Draft) mlflowPlace() string {
	given := d.text("mlflow_tracking_uri")
	place := cmp.Or(given, os.Getenv(mlflowURI))
	switch u, err := url.Parse(place); {
	case place == "" || place == "databricks":
		return place
	case err == nil && u.User == nil && u.Scheme == "sqlite" && strings.HasPrefix(place, "sqlite:///"):
		return "sqlite:///" + d.trackerPath(strings.TrimPrefix(place, "sqlite:///"))
	case err == nil && u.User == nil && u.Host != "":
		return place
	case given == "":
		return ""
	case err == nil && u.User != nil:
		d.Fail(
			"mlflow_tracking_uri",
			"holds a password, which would be written to the job; export MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead",
		)
	default:
		d.Fail(
			"mlflow_tracking_uri",
			"expected a server such as http://mlflow:5000, or a database such as sqlite:///mlflow.db",
		)
	}
	return ""
}

func (d *Draft) wandB() *WandB {
	w := &WandB{
		Project: cmp.Or(d.text("experiment"), os.Getenv("WANDB_PROJECT")),
		Entity:  os.Getenv("WANDB_ENTITY"),
		Mode:    os.Getenv("WANDB_MODE"),
	}
	// One with a password stays in the environment.
	if server := os.Getenv("WANDB_BASE_URL"); !secret.InURL(server) {
		w.Server = server
	}
	return w
}
