package housekeeping

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target/kube"
	"tutti.dev/tutti/internal/target/kube/workload"
	"tutti.dev/tutti/internal/target/kube/workload/kinds"
)

// user is a run, a server or a pod that may read the claim.
type user struct {
	// text is all that its objects say, in which the paths that it was given stand.
	text string
	// needs are kinds of which it may read any entry, without naming it.
	needs []string
}

// users are keyed by a name for people, such as "run gsm8k".
type users map[string]*user

func (u users) add(name string, object any, needs ...string) {
	if u[name] == nil {
		u[name] = &user{}
	}
	text, _ := json.Marshal(object)
	u[name].text += string(text)
	u[name].needs = append(u[name].needs, needs...)
}

// of returns an entry's users. To be safe, any text that looks like the entry's path counts as a use.
func (u users) of(entry Entry, root string) []string {
	names := []string{}
	if entry.Kind == Other {
		return names
	}
	inside := strings.TrimPrefix(strings.TrimPrefix(entry.Path, root), "/")
	folder, base := path.Split(inside)
	pattern := "/" + regexp.QuoteMeta(inside) + `([^\w.-]|$)`
	// Naming the folder names all in it, though every run names those of the caches.
	if entry.Kind != Caches {
		pattern += `|/` + regexp.QuoteMeta(folder) + `?\\*"`
	}
	if _, repository, isHub := strings.Cut(base, "s--"); isHub && strings.HasPrefix(folder, "huggingface/") {
		// A run that is resumed must find the revision that it began with.
		pattern += `|[^\w.-]` + regexp.QuoteMeta(strings.Replace(repository, "--", "/", 1)) + `[^\w.-]`
	}
	mention := regexp.MustCompile(pattern)
	for _, name := range slices.Sorted(maps.Keys(u)) {
		// A run's logs are under its name and a random ending.
		ownLogs := entry.Kind == Logs && name == "run "+base[:max(0, strings.LastIndex(base, "-"))]
		if ownLogs || slices.Contains(u[name].needs, entry.Kind) || mention.MatchString(u[name].text) {
			names = append(names, name)
		}
	}
	return names
}

// users fails if anything that could use the claim cannot be listed, other than kinds of job, whose pods and
// ConfigMaps tell the same.
func (c Claim) users(ctx context.Context) (users, error) {
	found, namespace := users{}, client.InNamespace(c.Cluster.Address.Namespace)
	var configs corev1.ConfigMapList
	var deployments appsv1.DeploymentList
	var pods corev1.PodList
	for _, list := range []client.ObjectList{&configs, &deployments, &pods} {
		if err := c.Cluster.List(ctx, list, namespace); err != nil {
			return nil, fmt.Errorf("cannot tell what uses the claim: %w", err)
		}
	}
	for _, config := range configs.Items {
		if name := ownerOf(&config); name != "" {
			found.add(name, config.Data)
		}
	}
	for _, deployment := range deployments.Items {
		if name := ownerOf(&deployment); name != "" {
			found.add(name, deployment.Spec, Caches)
		}
	}
	for i := range pods.Items {
		c.addPod(found, &pods.Items[i])
	}
	return found, errors.Join(c.addJobs(ctx, found), c.addInferenceServices(ctx, found))
}

func ownerOf(object metav1.Object) string {
	objectLabels := object.GetLabels()
	if name := objectLabels[podspec.LabelServe]; name != "" {
		return "server " + name
	}
	run := objectLabels[podspec.LabelRun]
	for _, kind := range kinds.All {
		run = cmp.Or(run, objectLabels[kind.Info().PodLabel])
	}
	if run == "" {
		return ""
	}
	return "run " + run
}

func (c Claim) mountedBy(pod *corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == c.Name
	})
}

func (c Claim) addPod(found users, pod *corev1.Pod) {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch owner := ownerOf(pod); {
	case ended || !c.mountedBy(&pod.Spec) || pod.Name == c.Session.Pod:
	case pod.Labels[stage.HelperLabel] == "" && owner != "":
		found.add(owner, pod.Spec, Caches)
	case pod.Labels[stage.HelperLabel] == "":
		found.add("pod "+pod.Name, pod.Spec)
	case pod.DeletionTimestamp == nil:
		// A run is made only after its uploads, and a pull may be reading an output.
		found.add("a copy under way", nil, Uploads, Outputs)
	}
}

func (c Claim) list(ctx context.Context, kind schema.GroupVersionKind) ([]unstructured.Unstructured, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := c.Cluster.List(ctx, &list, client.InNamespace(c.Cluster.Address.Namespace))
	if meta.IsNoMatchError(err) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	return list.Items, err
}

func (c Claim) addJobs(ctx context.Context, found users) error {
	for _, kind := range kinds.All {
		objects, err := c.list(ctx, kind.Info().GroupVersionKind)
		if err != nil {
			return err
		}
		for i := range objects {
			found.add("run "+objects[i].GetName(), objects[i].Object, c.needsOf(ctx, kind, &objects[i])...)
		}
	}
	return nil
}

// needsOf says what a job that has yet to end may read. Only a recipe names all its inputs.
func (c Claim) needsOf(ctx context.Context, kind workload.Kind, object *unstructured.Unstructured) []string {
	stored, err := kind.Read(object, workload.FindOn(ctx, c.Cluster))
	if err != nil || kind.Observe(stored, nil).Finished() {
		return nil
	}
	mounts := func(template *corev1.PodTemplateSpec) bool { return c.mountedBy(&template.Spec) }
	switch {
	case !slices.ContainsFunc(workload.Templates(stored.Spec), mounts):
		return nil
	case kube.IsRecipe(stored):
		return []string{Caches}
	}
	return []string{Caches, Uploads, Outputs}
}

// addInferenceServices finds the models of servers that have no pod at the moment, whoever made them.
func (c Claim) addInferenceServices(ctx context.Context, found users) error {
	for _, kind := range []schema.GroupVersionKind{serve.InferenceService, serve.ServingRuntime} {
		objects, err := c.list(ctx, kind)
		if err != nil {
			return err
		}
		for i := range objects {
			found.add(cmp.Or(ownerOf(&objects[i]), "server "+objects[i].GetName()), objects[i].Object["spec"])
		}
	}
	return nil
}
