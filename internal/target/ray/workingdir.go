package ray

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/target"
)

// maxWorkingDir is what Ray's dashboard takes in one request, less room for the trainer.
const maxWorkingDir = 95 << 20

const inputsFolder = "inputs/"

// workingDir is the folder that is uploaded with a job: the job's files under job/, and this machine's under inputs/.
type workingDir struct {
	// inputs maps names in the folder to files here.
	inputs map[string]string
	placed map[input]string
	// kept are files that came with earlier runs.
	kept map[string][]byte
	size int64
	sent outbound.List
}

// input is a file or a folder of this machine, and the files that are taken from it.
type input struct{ from, files string }

// add returns where the ranks find a file or a folder of this machine.
func (w *workingDir) add(needed outbound.Upload) (_ string, err error) {
	from := needed.From
	key := input{from, strings.Join(needed.Files, "\x00")}
	if w.placed[key] != "" {
		return w.placed[key], nil
	}
	at := fmt.Sprintf("%s%d/%s", inputsFolder, len(w.placed), filepath.Base(from))
	if needed.Single {
		w.inputs[at] = from
	}
	for _, name := range needed.Files {
		w.inputs[path.Join(at, name)] = filepath.Join(from, name)
	}
	w.placed[key], w.size = at, w.size+needed.Size
	w.sent.AddUpload(needed)
	if w.size > maxWorkingDir {
		err = fmt.Errorf("with %s, the inputs are more than the %d MiB that can be uploaded with a Ray job; "+
			"put it in S3 with `tutti stage`, or in a folder that all nodes see, and list that in tutti.shared",
			from, maxWorkingDir>>20)
	}
	return at, err
}

// pack is the same for the same content, so that a cluster is sent each archive once.
func pack(files map[string][]byte) ([]byte, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	// Ray would take a single folder at the top for the working folder itself.
	files[".tutti"] = []byte(format)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err == nil {
			_, err = file.Write(files[name])
		}
		if err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return packed.Bytes(), err
}

func (t *Target) workingDirPath(uid string) string {
	return filepath.Join(t.Store.Home, "ray", filepath.Base(uid)+".zip")
}

// keptWorkingDir returns the files that were uploaded with a run.
func (t *Target) keptWorkingDir(r record) (map[string][]byte, error) {
	archive, err := zip.OpenReader(t.workingDirPath(r.Plan.UID))
	if err != nil {
		return nil, target.UsageErrorf(
			"Ray does not keep the code and data that came with %s; resume it on the machine that started it",
			r.Job.Name)
	}
	defer archive.Close()
	files := map[string][]byte{}
	for _, entry := range archive.File {
		file, err := entry.Open()
		if err == nil {
			files[entry.Name], err = io.ReadAll(file)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// launch submits a record as a Ray job, with the files that its job lacks.
func (t *Target) launch(ctx context.Context, r record, files map[string][]byte) error {
	maps.Copy(files, r.Job.Files())
	packed, err := pack(files)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("_ray_pkg_%.20x.zip", sha256.Sum256(packed))
	body, err := r.request("gcs://" + name)
	if err != nil {
		return err
	}
	if err = t.client.call(ctx, http.MethodGet, "/api/packages/gcs/"+name, nil, nil); errors.Is(err, errAbsent) {
		err = t.client.call(ctx, http.MethodPut, "/api/packages/gcs/"+name, packed, nil)
	}
	if err == nil || errors.Is(err, errAbsent) {
		err = t.client.submit(ctx, body)
	}
	if err != nil && strings.Contains(err.Error(), "already exists") {
		return t.nameInUse(r.Job.Name)
	}
	if err == nil && r.Plan.Launch == 0 {
		t.keepWorkingDir(r, packed)
	}
	return err
}

func (t *Target) keepWorkingDir(r record, packed []byte) {
	kept := t.workingDirPath(r.Plan.UID)
	if err := errors.Join(os.MkdirAll(filepath.Dir(kept), 0o700), os.WriteFile(kept, packed, 0o600)); err != nil {
		t.Reporter.Notice(fmt.Sprintf("`tutti resume` will not work for this run: %v", err))
	}
}
