package push

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/minio/minio-go/v7"

	"tutti.dev/tutti/internal/model/modelcar"
	"tutti.dev/tutti/internal/model/modelcar/ocitest"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/storage/stage/s3test"
)

// overtake pushes two models. The slow push is held at the first request that isWrite chooses, by when it has found
// the destination free, until the fast one has ended. It returns the folders of the pushes that succeeded.
func overtake(t *testing.T, wire *line, slow Config, isWrite func(*http.Request) bool) (succeeded []string) {
	fast := slow
	fast.Subject = adapter(t, 2, 1000)
	var isHeld atomic.Bool
	held, release, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	wire.cut.Store(new(func(r *http.Request) bool {
		if isWrite(r) && isHeld.CompareAndSwap(false, true) {
			close(held)
			<-release
		}
		return false
	}))
	go func() {
		_, err := slow.Push(t.Context())
		ended <- err
	}()
	select {
	case <-held:
	case err := <-ended:
		t.Fatalf("the push ended before it wrote: %v", err)
	}
	if _, err := fast.Push(t.Context()); err == nil {
		succeeded = append(succeeded, fast.Subject)
	}
	close(release)
	if err := <-ended; err == nil {
		succeeded = append(succeeded, slow.Subject)
	} else if !strings.Contains(err.Error(), "choose another") {
		t.Errorf("the refusal has no remedy: %v", err)
	}
	return succeeded
}

func TestOfTwoPushesToOneS3FolderOneSucceedsAndItsModelIsThere(t *testing.T) {
	server := s3test.Start(t, "")
	wire := lineTo(t, server.Endpoint)
	for _, variable := range server.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	t.Setenv("AWS_ENDPOINT_URL", "http://"+wire.host)
	putOf := func(name string) func(*http.Request) bool {
		return func(r *http.Request) bool { return r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, name) }
	}
	for _, race := range []struct {
		heldAt    string
		size      int
		overwrite bool
	}{{sumsFile, 1000, false}, {weights, 1000, false}, {weights, 1000, true}, {weights, 20 << 20, true}} {
		bucket := server.Bucket(t)
		c := config(t, adapter(t, 1, race.size), "s3://"+bucket+"/pets")
		c.Overwrite = race.overwrite
		succeeded := overtake(t, wire, c, putOf(race.heldAt))
		if len(succeeded) != 1 {
			t.Fatalf("%+v: %d pushes succeeded", race, len(succeeded))
		}
		files := map[string]string{}
		for o := range server.Client.ListObjects(t.Context(), bucket, minio.ListObjectsOptions{Recursive: true}) {
			files[strings.TrimPrefix(o.Key, "pets/")] = string(server.Get(t, bucket, o.Key))
		}
		checkArrived(t, succeeded[0], files)
	}
}

func TestOfTwoPushesToOneTagOneSucceedsAndItsModelIsThere(t *testing.T) {
	wire := lineTo(t, "http://"+ocitest.Start(t, "127.0.0.1:0", ""))
	c := config(t, adapter(t, 1, 1000), "oci://"+wire.host+"/team/pets:v1")
	c.BaseImage = "scratch"
	succeeded := overtake(t, wire, c, func(r *http.Request) bool {
		return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/blobs/")
	})
	if len(succeeded) != 1 {
		t.Fatalf("%d pushes succeeded", len(succeeded))
	}
	files, _ := pulled(t, c.Destination)
	checkArrived(t, succeeded[0], files)
}

func TestAPushWhoseTagIsTakenAtTheLastMomentFails(t *testing.T) {
	wire := lineTo(t, "http://"+ocitest.Start(t, "127.0.0.1:0", ""))
	c := config(t, adapter(t, 1, 1000), "oci://"+wire.host+"/team/pets:other")
	c.BaseImage = "scratch"
	other, err := c.Push(t.Context())
	must(t, err)
	var puts atomic.Int32
	wire.cut.Store(new(func(r *http.Request) bool {
		isTag := strings.HasSuffix(r.URL.Path, "/manifests/v1")
		if isTag && r.Method == http.MethodPut {
			puts.Add(1)
		} else if isTag && puts.CompareAndSwap(1, 2) {
			return crane.Tag(strings.TrimPrefix(other.URI, modelcar.Scheme), "v1") != nil
		}
		return false
	}))
	c.Subject, c.Destination = adapter(t, 2, 1000), "oci://"+wire.host+"/team/pets:v1"
	refused(t, c, "pushed at the same time; choose another tag")
}

func TestAFileThatIsTooLargeForALayerGetsAWarning(t *testing.T) {
	files := []stage.LocalFile{{Name: "shard.safetensors", Size: 5e9}, {Name: "pets-f16.gguf", Size: 16e9}}
	if oversized(files[:1]) != "" || !strings.HasPrefix(oversized(files), "pets-f16.gguf has") {
		t.Errorf("got %q and %q", oversized(files[:1]), oversized(files))
	}
}
