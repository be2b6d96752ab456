package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/spec"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
)

const cleanUpPatience = 30 * time.Second

var inBackground = client.PropagationPolicy(metav1.DeletePropagationBackground)

func kindOf(object client.Object) (schema.GroupVersionKind, error) {
	if _, isJob := object.(*v1.PyTorchJob); isJob {
		return v1.GroupVersion.WithKind(v1.Kind), nil
	}
	return apiutil.GVKForObject(object, scheme.Scheme)
}

// objects is in the order of creation.
func (s *Submission) objects() (all []client.Object) {
	if s.storage.missing != nil {
		all = append(all, s.storage.missing)
	}
	if len(s.secrets) > 0 {
		if s.secret == nil {
			s.secret = &corev1.Secret{ObjectMeta: s.meta("environment"), StringData: s.secrets}
		}
		all = append(all, s.secret)
	}
	for i := range s.ConfigMaps {
		all = append(all, &s.ConfigMaps[i])
	}
	if all = append(append(all, s.parts...), s.Job); s.prepare != nil {
		all = append(all, s.prepare)
	}
	return all
}

// Printable returns the objects for kubectl, which are all but the Secret.
func (s *Submission) Printable() (all []any, err error) {
	for _, object := range s.objects() {
		if object == client.Object(s.Job) && s.target.ray {
			if object, err = toRayJob(s.Job); err != nil {
				return nil, err
			}
		}
		if _, isSecret := object.(*corev1.Secret); !isSecret {
			all = append(all, object)
		}
	}
	return all, nil
}

func (s *Submission) noticeWhatIsNotPrinted() {
	if len(s.secrets) > 0 {
		s.notice(fmt.Sprintf("credentials are not printed: create the Secret %s with the keys %s",
			s.secretName(), strings.Join(slices.Sorted(maps.Keys(s.secrets)), ", ")))
	}
	for _, u := range s.uploads {
		s.notice(fmt.Sprintf("nothing is uploaded; before the job starts, run: tutti stage %s %s", display.Quote(u.from), display.Quote(claimURI(s.mounts, u.to))))
	}
}

// Submit makes all of a run, or nothing.
func (s *Submission) Submit(ctx context.Context) (_ target.Run, err error) {
	c := s.target.Cluster
	for _, object := range s.objects() {
		if err := s.create(ctx, object.DeepCopyObject().(client.Object), client.DryRunAll); err != nil && !isRoleNotThereYet(object, err) {
			return nil, err
		}
	}
	var made []client.Object
	defer func() {
		if s.places.Close(); err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpPatience)
			defer cancel()
			for _, object := range slices.Backward(made) {
				_ = c.Delete(ctx, object, inBackground)
			}
		}
	}()
	objects := s.objects()
	if claim := s.storage.missing; claim != nil {
		// Another run may have made it since.
		if err := c.Create(ctx, claim); err == nil {
			made = append(made, claim)
		} else if !apierrors.IsAlreadyExists(err) {
			return nil, s.target.explain(err)
		}
		objects = objects[1:]
	}
	if err := s.uploadAll(ctx); err != nil {
		return nil, err
	}
	for _, object := range objects {
		if err := s.create(ctx, object); err != nil {
			return nil, err
		}
		made = append(made, object)
	}
	return &handle{Target: s.target, name: s.name}, s.target.entrust(ctx, s.name, s.Job)
}

// isRoleNotThereYet spots the one refusal that comes of a dry run itself.
func isRoleNotThereYet(object client.Object, err error) bool {
	return object.GetObjectKind().GroupVersionKind().Kind == "RoleBinding" && apierrors.IsNotFound(err)
}

func (s *Submission) create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	switch err := s.target.Cluster.Create(ctx, object, options...); {
	case apierrors.IsAlreadyExists(err) && kind == v1.Kind:
		return s.nameInUse()
	case apierrors.IsAlreadyExists(err) && kind == "PersistentVolumeClaim":
		return nil
	case apierrors.IsAlreadyExists(err):
		return target.Mistakef("the namespace %s already has a %s named %s; remove it, or choose another name", s.target.namespace(), kind, object.GetName())
	case apierrors.IsNotFound(err) && strings.HasPrefix(err.Error(), "namespaces "):
		return target.Mistakef("there is no namespace %s; name another with -n", s.target.namespace())
	default:
		return s.target.explain(err)
	}
}

func (s *Submission) uploadAll(ctx context.Context) error {
	for _, u := range s.uploads {
		claim, inside, _ := stage.ParseClaim(claimURI(s.mounts, u.to))
		session, err := s.places.Claim(ctx, s.placement, claim)
		if err == nil {
			err = remote.Copy(ctx, s.target.Screen, "Uploading "+u.from, stage.Local(u.from), session.At(inside), spec.IsUploaded)
		}
		if err != nil {
			return fmt.Errorf("cannot upload %s: %w", u.from, err)
		}
	}
	return nil
}

var partKinds = [][2]string{
	{"batch/v1", "Job"}, {"v1", "ConfigMap"}, {"v1", "Secret"}, {"rbac.authorization.k8s.io/v1", "RoleBinding"},
	{"rbac.authorization.k8s.io/v1", "Role"}, {"v1", "ServiceAccount"},
}

// parts finds a run's objects other than its job.
func (t *Target) parts(ctx context.Context, name string) (all []client.Object, err error) {
	for _, kind := range partKinds {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: kind[0], Kind: kind[1] + "List"}}
		// What somebody may not list, they have not made.
		if listErr := t.list(ctx, list, client.MatchingLabels{labelRun: name}); !apierrors.IsForbidden(listErr) {
			err = errors.Join(err, listErr)
		}
		for i := range list.Items {
			list.Items[i].TypeMeta = metav1.TypeMeta{APIVersion: kind[0], Kind: kind[1]}
			all = append(all, &list.Items[i])
		}
	}
	return all, err
}

// entrust makes a run's parts go when its job does, however that is deleted. With no job it frees them again.
func (t *Target) entrust(ctx context.Context, name string, owner *v1.PyTorchJob) error {
	var owners []metav1.OwnerReference
	if owner != nil {
		owners = []metav1.OwnerReference{t.ownerReference(owner)}
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"ownerReferences": owners}})
	parts, err := t.parts(ctx, name)
	for _, part := range parts {
		err = errors.Join(err, client.IgnoreNotFound(t.Cluster.Patch(ctx, part, client.RawPatch(types.MergePatchType, patch))))
	}
	return t.explain(err)
}
