//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/storage/stage/s3test"
)

// stagingClaim binds a claim to a folder of this machine, which both nodes see.
func stagingClaim(s space, name string) (dir string) {
	dir = s.TempDir()
	must(s.T, os.Chmod(dir, 0o777))
	bindClaim(s, name, dir)
	return dir
}

func TestStageThroughAClaim(t *testing.T) {
	needOwnCluster(t)
	s := parallelSpace(t)
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	onClaim, server := stagingClaim(s, "data"), s3test.Start(t, "")
	bucket, weights := server.Bucket(t), make([]byte, 20<<20)
	_, _ = rand.Read(weights)
	server.Put(t, bucket, "model/weights.bin", weights)
	server.Put(t, bucket, "model/sub/config.json", []byte("{}"))
	s.create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "storage"}, StringData: map[string]string{
		"AWS_ACCESS_KEY_ID":     s3test.AccessKey,
		"AWS_SECRET_ACCESS_KEY": s3test.SecretKey,
		"AWS_S3_ENDPOINT":       server.Endpoint,
	}})
	try := func(args ...string) (string, error) {
		return execute(
			nil,
			binary,
			append([]string{"stage", "-n", s.namespace, "--image", image, "--secret", "storage"}, args...)...)
	}

	out, err := try("s3://"+bucket+"/model", "pvc://data/base")
	must(t, err)
	must(t, contains(out, "Copied 2 files"))
	info, err := os.Stat(filepath.Join(onClaim, "base/weights.bin"))
	must(t, err)
	if user := info.Sys().(*syscall.Stat_t).Uid; user != 1000 || info.Mode().Perm() != 0o664 {
		t.Errorf("the file belongs to %d, with mode %v", user, info.Mode())
	}
	back := t.TempDir()
	_, err = try("pvc://data/base", back)
	must(t, err)
	if got, _ := os.ReadFile(filepath.Join(back, "weights.bin")); !bytes.Equal(got, weights) {
		t.Error("the weights came back changed")
	}

	for says, args := range map[string][]string{
		"has no claim other":               {"pvc://other", back},
		"pvc://data/absent does not exist": {"pvc://data/absent", back},
		"has no Secret wrong":              {"s3://" + bucket, back, "--secret", "wrong"},
		"InvalidImageName":                 {"pvc://data", back, "--image", "NOT/an/Image"},
	} {
		if _, err := try(args...); err == nil || contains(err.Error(), says) != nil {
			t.Errorf("%v: got %v, want %q", args, err, says)
		}
	}
	eventually(t, func() error {
		left := s.kubectl("get", "pods", "--selector", stage.HelperLabel, "--output", "name")
		return expect(left == "", "helpers are left: %s", left)
	})
}
