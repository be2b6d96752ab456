package serve

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
)

// kinds are the kinds of object that a server may have. Those that create pods come first.
var kinds = []schema.GroupVersionKind{InferenceService, appsv1.SchemeGroupVersion.WithKind("Deployment"),
	ServingRuntime, corev1.SchemeGroupVersion.WithKind("Service"), corev1.SchemeGroupVersion.WithKind("ServiceAccount"),
	corev1.SchemeGroupVersion.WithKind("ConfigMap"), corev1.SchemeGroupVersion.WithKind("Secret")}

func secretOf(ctx context.Context, c *cluster.Cluster, name string) (map[string][]byte, error) {
	var stored corev1.Secret
	err := c.Get(ctx, c.Key(name), &stored)
	return stored.Data, client.IgnoreNotFound(err)
}

// TakeSecrets copies the run's credentials, S3's included, into the server's own.
func (s *Server) TakeSecrets(ctx context.Context, c *cluster.Cluster, h Inherited, bucket bool) (err error) {
	for _, name := range slices.DeleteFunc(append([]string{h.OwnSecret}, h.Secrets...),
		func(name string) bool { return name == "" }) {
		data, err := secretOf(ctx, c, name)
		if err != nil {
			return err
		}
		for _, key := range []string{"HF_TOKEN", "PIP_INDEX_URL"} {
			if name == h.OwnSecret && data[key] != nil {
				s.Secrets[key] = cmp.Or(s.Secrets[key], string(data[key]))
			}
		}
		if bucket && (data["AWS_ACCESS_KEY_ID"] != nil || data["AWS_ENDPOINT_URL"] != nil) {
			h.S3Secret = cmp.Or(h.S3Secret, name)
		}
	}
	if bucket && h.S3Secret != "" {
		s.S3, err = stage.LoadCredentials(ctx, c, h.S3Secret)
	}
	return err
}

// Apply makes the server, or changes the one of that name, and keeps its key unless the server has another.
func (s *Server) Apply(ctx context.Context, c *cluster.Cluster) error {
	stored, err := secretOf(ctx, c, objectName(s.Model.Name))
	if err != nil {
		return err
	}
	s.Secrets = maps.Clone(s.Secrets)
	s.Secrets[KeyVariable] = cmp.Or(s.Secrets[KeyVariable], string(stored[KeyVariable]), rand.Text())
	err = s.try(ctx, c)
	if err != nil && s.Mode != "" && refusesMode.MatchString(err.Error()) {
		s.Mode = otherName[s.Mode]
		if s.try(ctx, c) == nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if s.secretVersion, err = apply(ctx, c, s.secret()); err != nil {
		return err
	}
	objects, _ := s.Objects()
	wanted := map[named]bool{nameOf(s.secret()): true}
	for _, object := range objects {
		wanted[nameOf(object)] = true
		if _, err := apply(ctx, c, object); err != nil {
			return err
		}
	}
	_, err = remove(ctx, c, s.Model.Name, wanted)
	return err
}

// try applies every object as a server-side dry run.
func (s *Server) try(ctx context.Context, c *cluster.Cluster) error {
	objects, err := s.Objects()
	if err != nil {
		return target.UsageError{Err: err}
	}
	for _, object := range append(objects, s.secret()) {
		if err := s.checkFree(ctx, c, object); err != nil {
			return err
		}
		if _, err := apply(ctx, c, object, client.DryRunAll); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) checkFree(ctx context.Context, c *cluster.Cluster, object client.Object) error {
	kind, found := object.GetObjectKind().GroupVersionKind(), new(metav1.PartialObjectMetadata)
	found.SetGroupVersionKind(kind)
	err := c.Get(ctx, c.Key(object.GetName()), found)
	if meta.IsNoMatchError(err) {
		return target.UsageErrorf("the cluster has no KServe; leave out --kserve to get a Deployment")
	} else if err == nil && found.Labels[labelServe] != s.Model.Name {
		return target.UsageErrorf("the namespace %s has a %s named %s that tutti did not make; choose another --name",
			s.Namespace, kind.Kind, object.GetName())
	}
	return client.IgnoreNotFound(err)
}

func apply(
	ctx context.Context, c *cluster.Cluster, object client.Object, options ...client.PatchOption,
) (version string, err error) {
	text, err := json.Marshal(object)
	if err != nil {
		return "", err
	}
	kind, result := object.GetObjectKind().GroupVersionKind(), new(unstructured.Unstructured)
	result.SetGroupVersionKind(kind)
	result.SetNamespace(object.GetNamespace())
	result.SetName(object.GetName())
	options = append(options, client.FieldOwner("tutti"), client.ForceOwnership,
		client.FieldValidation(metav1.FieldValidationStrict))
	if err := c.Patch(ctx, result, client.RawPatch(types.ApplyPatchType, text), options...); err != nil {
		return "", fmt.Errorf("cannot apply the %s %s: %w", kind.Kind, object.GetName(), err)
	}
	return result.GetResourceVersion(), nil
}

// Remove takes a server down, and leaves its model.
func Remove(ctx context.Context, c *cluster.Cluster, model string) error {
	removed, err := remove(ctx, c, model, nil)
	if err == nil && removed == 0 {
		return target.UsageErrorf("%s %w in the namespace %s", model, ErrNotServed, c.Address.Namespace)
	}
	return err
}

// named is one of a server's objects.
type named struct {
	kind schema.GroupVersionKind
	name string
}

func nameOf(object client.Object) named {
	return named{object.GetObjectKind().GroupVersionKind(), object.GetName()}
}

// remove goes by names, because KServe copies the label to objects of its own.
func remove(ctx context.Context, c *cluster.Cluster, model string, keep map[named]bool) (removed int, err error) {
	removeOne := func(object named) (exists bool) {
		found := new(metav1.PartialObjectMetadata)
		found.SetGroupVersionKind(object.kind)
		missing := c.Get(ctx, c.Key(object.name), found)
		switch {
		case apierrors.IsNotFound(missing) || meta.IsNoMatchError(missing) ||
			apierrors.IsForbidden(missing) && object.kind.Group == ServingRuntime.Group:
		case missing != nil:
			err = cmp.Or(err, missing)
		case !keep[object] && found.Labels[labelServe] == model:
			found.SetGroupVersionKind(object.kind)
			err = errors.Join(err, client.IgnoreNotFound(c.Delete(ctx, found,
				client.PropagationPolicy(metav1.DeletePropagationBackground))))
			removed++
		}
		return missing == nil
	}
	for _, kind := range kinds {
		name := objectName(model)
		if kind == InferenceService {
			name = model
		}
		if exists := removeOne(named{kind, name}); !exists && err != nil {
			return removed, err
		}
	}
	for part := 0; removeOne(named{corev1.SchemeGroupVersion.WithKind("ConfigMap"), codeName(model, part)}); {
		part++
	}
	return removed, err
}
