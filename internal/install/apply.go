package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pollInterval = 100 * time.Millisecond

// removable lists the kinds that Uninstall removes, the operator before its rights.
var removable = []schema.GroupVersionKind{
	appsv1.SchemeGroupVersion.WithKind("Deployment"),
	corev1.SchemeGroupVersion.WithKind("Service"),
	rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
	rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
	rbacv1.SchemeGroupVersion.WithKind("ClusterRole"),
	rbacv1.SchemeGroupVersion.WithKind("Role"),
	corev1.SchemeGroupVersion.WithKind("ServiceAccount"),
}

// Installer changes one cluster, and writes a line to Out for each object.
type Installer struct {
	client client.Client
	out    io.Writer
}

// NewInstaller returns an Installer for the cluster that config names.
func NewInstaller(config *rest.Config, out io.Writer) (*Installer, error) {
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), extv1.AddToScheme(types)); err != nil {
		return nil, err
	}
	c, err := client.New(config, client.Options{Scheme: types, FieldOwner: "tutti"})
	return &Installer{client: c, out: out}, err
}

// Install applies the objects, and removes those of an earlier installation that they no longer include.
// It returns once the server takes PyTorchJobs.
func (in *Installer) Install(ctx context.Context, o Options) error {
	if err := checkUpstream(ctx, in.client); err != nil {
		return err
	}
	if o.WatchNamespace != "" && o.WatchNamespace != o.Namespace {
		if err := in.client.Get(ctx, client.ObjectKey{Name: o.WatchNamespace}, &corev1.Namespace{}); err != nil {
			return fmt.Errorf("the namespace to watch must exist: %w", err)
		}
	}
	objects := Objects(o)
	for _, object := range objects {
		if err := in.apply(ctx, object); err != nil {
			return fmt.Errorf("applying %s: %w", describe(object), err)
		}
	}
	if !o.CRDOnly {
		if err := in.prune(ctx, objects); err != nil {
			return err
		}
	}
	return in.awaitCRD(ctx)
}

func (in *Installer) apply(ctx context.Context, object client.Object) error {
	if _, isNamespace := object.(*corev1.Namespace); isNamespace {
		// A namespace that exists has other tenants, whose security level is not ours to raise.
		err := in.client.Get(ctx, client.ObjectKeyFromObject(object), &corev1.Namespace{})
		if !apierrors.IsNotFound(err) {
			return err
		}
	}
	manifest, err := manifestOf(object)
	if err != nil {
		return err
	}
	if err := in.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(manifest), client.ForceOwnership); err != nil {
		return err
	}
	_, err = fmt.Fprintln(in.out, describe(object), "applied")
	return err
}

// Uninstall removes the operator and its rights. Jobs, their pods, the CRD and the namespace stay.
func (in *Installer) Uninstall(ctx context.Context) error { return in.prune(ctx, nil) }

func (in *Installer) prune(ctx context.Context, keep []client.Object) error {
	for _, kind := range removable {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := in.client.List(ctx, &list, client.MatchingLabels(ownLabels())); err != nil {
			return fmt.Errorf("listing each %s of the operator: %w", kind.Kind, err)
		}
		for _, object := range list.Items {
			object.SetGroupVersionKind(kind)
			if slices.ContainsFunc(keep, func(k client.Object) bool { return describe(k) == describe(&object) }) {
				continue
			}
			if err := client.IgnoreNotFound(in.client.Delete(ctx, object.DeepCopy())); err != nil {
				return fmt.Errorf("deleting %s: %w", describe(&object), err)
			}
			if _, err := fmt.Fprintln(in.out, describe(&object), "deleted"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (in *Installer) awaitCRD(ctx context.Context) error {
	key := client.ObjectKeyFromObject(CRD())
	err := wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(ctx context.Context) (bool, error) {
		var crd extv1.CustomResourceDefinition
		err := in.client.Get(ctx, key, &crd)
		return slices.ContainsFunc(crd.Status.Conditions, func(c extv1.CustomResourceDefinitionCondition) bool {
			return c.Type == extv1.Established && c.Status == extv1.ConditionTrue
		}), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the server to take PyTorchJobs: %w", err)
	}
	return nil
}

// Await waits until the operator's latest version is ready, and otherwise says what its pods are waiting for.
func (in *Installer) Await(ctx context.Context, namespace string, timeout time.Duration) error {
	err := wait.PollUntilContextTimeout(ctx, 5*pollInterval, timeout, true, func(context.Context) (bool, error) {
		var d appsv1.Deployment
		err := in.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &d)
		s := d.Status
		return s.ObservedGeneration >= d.Generation && s.AvailableReplicas > 0 && s.UpdatedReplicas == s.Replicas, err
	})
	if !wait.Interrupted(err) {
		return err
	}
	why := fmt.Sprintf("see `kubectl -n %s describe deployment,pod`", namespace)
	var pods corev1.PodList
	if in.client.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels(ownLabels())) == nil {
		for _, pod := range pods.Items {
			for _, s := range pod.Status.ContainerStatuses {
				if w := s.State.Waiting; w != nil {
					why = fmt.Sprintf("pod %s: %s: %s", pod.Name, w.Reason, w.Message)
				}
			}
		}
	}
	return fmt.Errorf("the operator is not ready after %s: %s", timeout, why)
}

func describe(object client.Object) string {
	text := strings.ToLower(object.GetObjectKind().GroupVersionKind().Kind) + "/" + object.GetName()
	if namespace := object.GetNamespace(); namespace != "" {
		text += " in " + namespace
	}
	return text
}
