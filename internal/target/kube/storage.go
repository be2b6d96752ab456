package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/target"
)

const (
	defaultClaim = podspec.DefaultClaim
	defaultSize  = 200 << 30
	storageMount = "/mnt/tutti"
)

// storage is where a namespace's runs keep caches, checkpoints, logs and output.
type storage struct {
	claim string
	// root is the pods' path to tutti's folder.
	root string
	// missing is the claim to create, if any.
	missing *corev1.PersistentVolumeClaim
}

// chooseStorage takes the claim that is named, or tutti's own, or a shared one among the volumes, or else a new one.
func (s *Submission) chooseStorage(ctx context.Context) error {
	maps.Copy(s.mounts, s.placement.Volumes)
	name := cmp.Or(s.placement.StorageClaim, defaultClaim)
	candidates := []string{name}
	if s.placement.StorageClaim == "" && s.placement.StorageClass == "" {
		candidates = slices.AppendSeq(candidates, slices.Values(slices.Sorted(maps.Keys(s.placement.Volumes))))
	}
	for _, candidate := range candidates {
		var claim corev1.PersistentVolumeClaim
		if !s.online {
			break
		} else if err := s.target.Cluster.Get(ctx, s.target.Cluster.Key(candidate), &claim); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return s.target.explain(err)
		}
		shared := slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany)
		if !shared && candidate == name && s.placement.Nodes > 1 {
			return target.UsageErrorf("the claim %s is not ReadWriteMany, so %d nodes cannot share it; "+
				"name another with tutti.storage_claim", name, s.placement.Nodes)
		}
		if shared || candidate == name {
			s.useClaim(candidate)
			s.noticeSmallClaim(candidate, cmp.Or(claim.Status.Capacity.Storage().Value(),
				claim.Spec.Resources.Requests.Storage().Value()))
			return nil
		}
	}
	s.useClaim(name)
	if s.placement.StorageClaim != "" && s.placement.StorageClass == "" && s.placement.StorageSize == "" {
		// A named claim must exist, which checkReferences verifies.
		return nil
	}
	return s.planClaim(ctx, name)
}

func (s *Submission) useClaim(name string) {
	s.storage = storage{claim: name, root: storageMount}
	if at, mounted := s.mounts[name]; mounted {
		s.storage.root = at
	}
	s.mounts[name] = s.storage.root
	// A user's claim may hold other files, so tutti uses a subfolder.
	if name != defaultClaim {
		s.storage.root += "/tutti"
	}
}

func (s *Submission) planClaim(ctx context.Context, name string) error {
	size := cmp.Or(s.placement.StorageSize, withRoom(s.spec.DiskBytes, defaultSize).String())
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)},
			},
		},
	}
	s.storage.missing = claim
	class := s.placement.StorageClass
	var classes storagev1.StorageClassList
	// A namespace's admin may list the classes on OpenShift, but seldom elsewhere.
	if known := s.online && s.target.Cluster.List(ctx, &classes) == nil; known && class == "" {
		var names []string
		for _, c := range classes.Items {
			if names = append(names, c.Name); cluster.SharesFiles(c) && (class == "" || isDefault(c)) {
				class = c.Name
			}
		}
		if class == "" && s.placement.Nodes <= 1 && slices.ContainsFunc(classes.Items, isDefault) {
			claim.Spec.AccessModes[0] = corev1.ReadWriteOnce
			s.notice(
				"no storage class is known to offer ReadWriteMany, so the claim " + name + " serves one node at a time")
		} else if class == "" && !s.spec.DryRun {
			return target.UsageErrorf("a run needs a ReadWriteMany claim for its cache, "+
				"checkpoints and output, and no storage class is known to "+"offer one (the cluster has: "+
				"%s). Name a class that does with tutti.storage_class, or a claim with tutti.storage_claim; "+
				"NFS and CephFS are the usual ones", cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	if class != "" {
		claim.Spec.StorageClassName = &class
	}
	s.notice("the claim " + name + " is new: " + size + " of the " + cmp.Or(class, "default") +
		" storage class, for this and later runs")
	if s.spec.Recipe != nil && s.spec.DiskBytes == 0 && s.placement.StorageSize == "" {
		s.notice("that is the default size, since this run has no estimate (`tutti check` says why); " +
			"tutti.storage_size sets another")
	}
	s.noticeSmallClaim(name, claim.Spec.Resources.Requests.Storage().Value())
	return nil
}

func (s *Submission) noticeSmallClaim(name string, size int64) {
	if size < s.spec.DiskBytes {
		s.notice("the claim " + name + " has " + textfmt.Size(size) + ", and this run would write about " +
			textfmt.Size(s.spec.DiskBytes) + ": enlarge it, or keep fewer checkpoints with save_total_limit")
	}
}

// withRoom adds a fifth to an estimate, and gives whole GiB.
func withRoom(estimate, least int64) *resource.Quantity {
	return resource.NewQuantity((max(estimate+estimate/5, least)+1<<30-1)>>30<<30, resource.BinarySI)
}

func isDefault(c storagev1.StorageClass) bool {
	return c.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
}
