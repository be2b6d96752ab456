// Package run keeps the record of each run: what was asked, how it stands, its events and its logs.
package run

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/host/filelock"
	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/host/kubeconfig"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
)

// Format is the version of a run folder.
const Format = 1

// ErrNotFound and ErrExists are mistakes in a run's name.
var (
	ErrNotFound = errors.New("there is no run named")
	ErrExists   = errors.New("there is already a run named")
)

// Store is the folder that TUTTI_HOME names.
type Store struct{ Home string }

// Run is one run's folder.
type Run struct{ Name, Dir string }

// Record is what was asked for. It holds no secrets: those stay in the environment.
type Record struct {
	Format int `json:"format"`
	// Kind, Job and ConfigMaps are what runs, in the form of a kubejob.Bundle.
	Kind       string             `json:"kind"`
	Job        *v1.PyTorchJob     `json:"job"`
	ConfigMaps []corev1.ConfigMap `json:"config_maps"`

	UID     string `json:"uid"`
	WorkDir string `json:"work_dir"`
	// Folders maps volumes and claims, by name, to folders of this machine.
	Folders map[string]string `json:"folders,omitempty"`
	// Script is where a script lies, so that it finds the files beside it.
	Script string `json:"script,omitempty"`
	// Packages are installed for a script, and Tracking names the trackers that get what it logs.
	Packages []string         `json:"packages,omitempty"`
	Tracking *recipe.Tracking `json:"tracking,omitempty"`
	// OwnsOutput says that tutti chose the output folder, and so may remove it when asked.
	OwnsOutput bool `json:"owns_output,omitempty"`
	// Upload is where the finished model goes, if that is not a folder here.
	Upload *Upload `json:"upload,omitempty"`
}

// Upload names a destination, and the cluster that has its claim or its credentials.
type Upload struct {
	URI      string             `json:"uri"`
	S3Secret string             `json:"s3_secret,omitempty"`
	Image    string             `json:"image,omitempty"`
	Cluster  kubeconfig.Address `json:"cluster,omitzero"`
}

// At is the folder for a name, whether or not there is such a run.
func (s Store) At(name string) Run { return Run{name, filepath.Join(s.Home, "runs", name)} }

// EvaluationDir is the folder for a run's answers and unpacked checkpoints, which go when the run is deleted.
func (s Store) EvaluationDir(name string) string { return filepath.Join(s.At(name).Dir, "evaluation") }

// ClaimDir is the folder that stands for a claim unless the user names one.
func (s Store) ClaimDir(claim string) string { return filepath.Join(s.Home, "claims", claim) }

// OutputDir returns an unused folder for a run whose recipe names none. It outlives the run's record.
func (s Store) OutputDir(name string) string {
	return filepath.Join(s.Home, "outputs",
		Unused(name, func(n string) bool { return exists(filepath.Join(s.Home, "outputs", n)) }))
}

// Knows reports whether a run here, or a pointer to one elsewhere, has the name.
func (s Store) Knows(name string) bool { return exists(s.At(name).Dir) || exists(s.pointerPath(name)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Unused returns base, or base with the lowest number that is not taken.
func Unused(base string, taken func(string) bool) string {
	name := base
	for n := 2; taken(name); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

// CheckFree refuses a name that is in use here.
func (s Store) CheckFree(name string) error {
	if exists(s.At(name).Dir) {
		return errExists(name)
	}
	return nil
}

func errExists(name string) error {
	return fmt.Errorf("%w %s; choose another --name, or remove it with `tutti delete %[2]s`", ErrExists, name)
}

// Create makes a run whole or not at all, and returns it with its lock held.
func (s Store) Create(record Record, status Status) (Run, *os.File, error) {
	final := s.At(status.Name)
	if err := os.MkdirAll(filepath.Dir(final.Dir), 0o755); err != nil {
		return final, nil, fmt.Errorf("cannot keep runs (set TUTTI_HOME to another folder): %w", err)
	}
	dir, err := os.MkdirTemp(filepath.Dir(final.Dir), ".new-")
	if err != nil {
		return final, nil, err
	}
	defer os.RemoveAll(dir)
	draft := Run{status.Name, dir}
	lock, err := filelock.Try(draft.lockPath())
	if err != nil {
		return final, nil, err
	}
	record.Format = Format
	err = errors.Join(jsonfile.Replace(draft.recordPath(), record), draft.SetStatus(status),
		os.Mkdir(draft.LogDir(), 0o755))
	if err == nil {
		if err = os.Rename(dir, final.Dir); errors.Is(err, fs.ErrExist) {
			err = errExists(status.Name)
		}
	}
	if err != nil {
		lock.Close()
		return final, nil, err
	}
	return final, lock, nil
}

// Names lists the runs in the order of their names.
func (s Store) Names() []string {
	entries, _ := os.ReadDir(filepath.Join(s.Home, "runs"))
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && entry.Name()[0] != '.' {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Open finds a run.
func (s Store) Open(name string) (Run, error) {
	if r := s.At(name); name != "" && filepath.Base(name) == name && name[0] != '.' && name != "/" {
		if _, err := os.Stat(r.Dir); err == nil {
			return r, nil
		}
	}
	return Run{}, fmt.Errorf("%w %q%s", ErrNotFound, name,
		cmp.Or(document.Suggest(name, s.Names()), "; `tutti ls` lists the runs"))
}

// List returns every readable run's status, oldest first, and the errors of the others.
func (s Store) List() ([]Status, error) {
	all := []Status{}
	var errs []error
	for _, name := range s.Names() {
		if status, err := s.At(name).Status(); err == nil {
			all = append(all, status)
		} else {
			errs = append(errs, err)
		}
	}
	slices.SortStableFunc(all, func(a, b Status) int { return a.Created.Compare(b.Created) })
	return all, errors.Join(errs...)
}

func (r Run) recordPath() string { return filepath.Join(r.Dir, "run.json") }
func (r Run) lockPath() string   { return filepath.Join(r.Dir, "lock") }

// Record reads what was asked for.
func (r Run) Record() (Record, error) {
	var record Record
	err := r.read(r.recordPath(), &record)
	return record, err
}

// SetRecord replaces the record. The caller holds the lock.
func (r Run) SetRecord(record Record) error { return jsonfile.Replace(r.recordPath(), record) }

// Active reports whether a supervisor is alive. It holds the lock for as long as it lives.
func (r Run) Active() bool { return filelock.Held(r.lockPath()) }

// Lock takes an inactive run for a new supervisor.
func (r Run) Lock(ctx context.Context) (*os.File, error) {
	// Readers hold the lock for an instant.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	lock, err := filelock.Wait(ctx, r.lockPath())
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("%s is still running", r.Name)
	}
	return lock, err
}

// Remove deletes an inactive run's folder.
func (r Run) Remove(ctx context.Context) error {
	lock, err := r.Lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return os.RemoveAll(r.Dir)
}

func (r Run) read(path string, into any) error {
	text, err := os.ReadFile(path)
	var header struct{ Format int }
	if err == nil {
		err = json.Unmarshal(text, &header)
	}
	if header.Format > Format {
		return fmt.Errorf("the run %s has format %d, and this tutti reads up to %d; upgrade tutti",
			r.Name, header.Format, Format)
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("the run %s is damaged (`tutti delete %[1]s` removes it): %s: %w",
			r.Name, filepath.Base(path), err)
	}
	return nil
}
