package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube/workload"
)

const cleanUpTimeout = 30 * time.Second

var inBackground = client.PropagationPolicy(metav1.DeletePropagationBackground)

func kindOf(object client.Object) (schema.GroupVersionKind, error) {
	if kind := object.GetObjectKind().GroupVersionKind(); !kind.Empty() {
		return kind, nil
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
	all = append(all, s.parts...)
	if s.built != nil {
		all = slices.Concat(all, s.built.Needs, s.built.Parts, []client.Object{s.built.Job})
	}
	if s.prepare != nil {
		all = append(all, s.prepare)
	}
	return all
}

// printable returns the objects for kubectl, which are all but the Secret.
func (s *Submission) printable() []any {
	var all []any
	for _, object := range s.objects() {
		if _, isSecret := object.(*corev1.Secret); !isSecret {
			all = append(all, object)
		}
	}
	return all
}

func (s *Submission) noticeWhatIsNotPrinted() {
	if len(s.secrets) > 0 {
		s.notice(fmt.Sprintf("credentials are not printed: create the Secret %s with the keys %s",
			s.secretName(), strings.Join(slices.Sorted(maps.Keys(s.secrets)), ", ")))
	}
	for _, u := range s.uploads {
		s.notice("nothing is uploaded; before the job starts, run: " + u.StageCommand(claimURI(s.mounts, u.to)))
	}
}

// Submit makes all of a run, or nothing.
func (s *Submission) Submit(ctx context.Context) (_ target.Run, err error) {
	c := s.target.Cluster
	for _, object := range s.objects() {
		err := s.create(ctx, object.DeepCopyObject().(client.Object), client.DryRunAll)
		if err != nil && !isRoleNotThereYet(object, err) && !s.built.LacksNeed(err) {
			return nil, err
		}
	}
	var made []client.Object
	defer func() {
		if s.stores.Close(); err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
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
	h := &handle{Target: s.target, name: s.name, kind: s.kind}
	return h, s.target.setOwners(ctx, s.name, workload.OwnerReference(s.kind, s.built.Job))
}

// isRoleNotThereYet spots the error that a dry run causes by not having created the Role.
func isRoleNotThereYet(object client.Object, err error) bool {
	return object.GetObjectKind().GroupVersionKind().Kind == "RoleBinding" && apierrors.IsNotFound(err)
}

func (s *Submission) create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	kind := object.GetObjectKind().GroupVersionKind().Kind
	var err error
	if s.built != nil && object == s.built.Job {
		err = s.built.Create(ctx, s.target.Cluster, object, options...)
	} else {
		err = s.target.Cluster.Create(ctx, object, options...)
	}
	switch {
	case apierrors.IsAlreadyExists(err) && s.kind != nil && kind == s.kind.Info().Kind:
		return s.nameInUse()
	case apierrors.IsAlreadyExists(err) && kind == "PersistentVolumeClaim":
		return nil
	case apierrors.IsAlreadyExists(err):
		return target.UsageErrorf("the namespace %s already has a %s named %s; remove it, or choose another name",
			s.target.namespace(), kind, object.GetName())
	case apierrors.IsNotFound(err) && strings.HasPrefix(err.Error(), "namespaces "):
		return target.UsageErrorf("there is no namespace %s; name another with -n", s.target.namespace())
	default:
		return s.target.explain(err)
	}
}

func (s *Submission) uploadAll(ctx context.Context) error {
	for _, u := range s.uploads {
		claim, inside, _ := stage.ParseClaim(claimURI(s.mounts, u.to))
		session, err := s.stores.Claim(ctx, s.placement, claim)
		if err == nil {
			err = remote.Copy(ctx, s.target.Reporter, "Uploading "+u.From, u.Source(), session.At(inside), u.Has)
		}
		if err != nil {
			return fmt.Errorf("cannot upload %s: %w", u.From, err)
		}
	}
	return nil
}
