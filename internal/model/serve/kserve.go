package serve

import (
	"errors"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/trainer"
)

const (
	// modelsFolder is where KServe puts storageUri.
	modelsFolder = "/mnt/models"
	gateModule   = "tutti_gate"
	// vllmScript imports the Gate middleware from its own folder, as KServe refuses a pod that sets PYTHONPATH.
	vllmScript = "tutti_vllm.py"
)

// Modes are KServe's deployment modes. Each has two names, and the first is the default.
var Modes = []string{"RawDeployment", "Standard", "Serverless", "Knative"}

// otherName is for a KServe that refuses a mode's name: 0.15 knows only the older ones, and 0.16 only the newer.
var otherName = map[string]string{
	"RawDeployment": "Standard", "Standard": "RawDeployment", "Serverless": "Knative", "Knative": "Serverless",
}

var refusesMode = regexp.MustCompile(`(?i)deployment ?(mode|strategy)`)

// KServe's kinds.
var (
	InferenceService = schema.GroupVersionKind{Group: "serving.kserve.io", Version: "v1beta1", Kind: "InferenceService"}
	ServingRuntime   = schema.GroupVersionKind{Group: "serving.kserve.io", Version: "v1alpha1", Kind: "ServingRuntime"}
)

// HasKServe asks the list of APIs, which every user may read.
func HasKServe(c client.Client) (bool, error) {
	_, err := c.RESTMapper().RESTMapping(InferenceService.GroupKind(), InferenceService.Version)
	if meta.IsNoMatchError(err) {
		return false, nil
	}
	return err == nil, err
}

// storageURI is the model's folder, widened to what else the server needs of the same claim. Some storage drivers
// hang on a pod that has one claim as two volumes.
func (s *Server) storageURI() string {
	parts := strings.Split(s.Model.Folder, "/")
	others := []string{s.cache()}
	if s.needsBase() {
		others = append(others, s.Model.Base.Name)
	}
	for _, adapter := range s.Model.Others {
		others = append(others, adapter.Folder)
	}
	for _, other := range others {
		shared := 0
		for i, part := range strings.Split(other, "/") {
			if shared == i && i < len(parts) && parts[i] == part {
				shared++
			}
		}
		// The first three are "pvc:", "" and the claim.
		if shared >= 3 && parts[0] == "pvc:" {
			parts = parts[:shared]
		}
	}
	return strings.Join(parts, "/")
}

func (s *Server) kserveObjects() ([]client.Object, error) {
	if s.needsBase() && job.IsBucket(s.Model.Base.Name) {
		return nil, errors.New(
			"KServe fetches one folder, the adapter's; give --base as a Hub id or pvc://, or add --kserve off")
	}
	if job.IsBucket(s.Model.Folder) && s.S3.SessionToken != "" {
		return nil, errors.New("KServe passes no session token to its download; " +
			"name a Secret with lasting keys with --s3-secret, or add --kserve off")
	}
	if slices.ContainsFunc(s.Model.Others, func(o Other) bool { return !strings.HasPrefix(o.Folder, "pvc://") }) {
		return nil, errors.New("KServe fetches only the first adapter; put the others on a claim, or add --kserve off")
	}
	uri := s.storageURI()
	b, m := s.pod(map[string]string{uri: modelsFolder})
	files := s.files(map[string]string{gateModule + ".py": trainer.Gate, vllmScript: trainer.VLLM}, nil)
	c := b.container()
	c.Name, c.Command = "kserve-container", []string{"python3", path.Join(filesFolder, vllmScript)}
	for _, argument := range vllmArguments(m, s.inPod(), gateModule) {
		c.Args = append(c.Args, kubejob.Literal(argument))
	}
	podspec.SetDefaultEnv(c, "TUTTI_MODELS", strings.Join(m.names(), ","))
	if s.ImageURLs {
		podspec.SetDefaultEnv(c, "TUTTI_ALLOW_IMAGE_URLS", "1")
	}
	c.Env = append(c.Env, s.fromSecret("VLLM_API_KEY"))
	// KServe would otherwise limit the pod to one CPU and 2 GiB.
	for name, amounts := range map[corev1.ResourceName][2]string{corev1.ResourceCPU: {"2", "8"},
		corev1.ResourceMemory: {"8Gi", "48Gi"}} {
		if _, set := c.Resources.Limits[name]; !set {
			reserve(c, name, resource.MustParse(amounts[0]), resource.MustParse(amounts[1]))
		}
	}
	s.reserveGPUs(c)

	objects := []client.Object{files}
	if job.IsBucket(uri) && (b.ServiceAccountName == "" || s.S3.AccessKeyID != "") {
		// KServe takes a bucket's credentials from the Secrets of the pod's account.
		b.ServiceAccountName = objectName(m.Name)
		objects = append(objects, &corev1.ServiceAccount{
			TypeMeta: metav1.TypeMeta{
				APIVersion: "v1",
				Kind:       "ServiceAccount",
			},
			ObjectMeta: s.meta(),
			Secrets:    []corev1.ObjectReference{{Name: objectName(m.Name)}},
		})
	}
	format := map[string]any{"name": "vLLM"}
	runtime, err := custom(ServingRuntime, s.meta(), map[string]any{
		"supportedModelFormats": []any{format}, "multiModel": false, "containers": b.Containers, "volumes": b.Volumes,
	})
	if err != nil {
		return nil, err
	}
	predictor := map[string]any{
		"model": map[string]any{
			"modelFormat": format,
			"runtime":     runtime.GetName(),
			"storageUri":  uri,
			"resources":   c.Resources,
		},
		"minReplicas":        1,
		"maxReplicas":        1,
		"timeout":            600,
		"labels":             s.meta().Labels,
		"annotations":        s.podAnnotations(files, b.PodSpec, uri),
		"securityContext":    b.SecurityContext,
		"serviceAccountName": b.ServiceAccountName,
		"imagePullSecrets":   b.ImagePullSecrets,
		"nodeSelector":       b.NodeSelector,
		"tolerations":        b.Tolerations,
		"enableServiceLinks": false,
	}
	if !s.onKnative() {
		predictor["deploymentStrategy"] = map[string]string{"type": "Recreate"}
	}
	service, err := custom(InferenceService, s.serviceMeta(uri), map[string]any{"predictor": predictor})
	return append(objects, runtime, service), err
}

func (s *Server) onKnative() bool { return s.Mode == "Knative" || s.Mode == "Serverless" }

// serviceMeta names the InferenceService as the model is named, since KServe builds longer names on it.
func (s *Server) serviceMeta(uri string) metav1.ObjectMeta {
	m := s.meta()
	m.Name, m.Annotations = s.Model.Name, map[string]string{"serving.kserve.io/deploymentMode": s.Mode}
	if strings.HasPrefix(s.cache()+"/", uri+"/") {
		m.Annotations["storage.kserve.io/readonly"] = "false"
	}
	visibility := "cluster-local"
	if s.Expose {
		visibility = "exposed"
	}
	m.Labels["networking.kserve.io/visibility"] = visibility
	if s.onKnative() && !s.Expose {
		m.Labels["networking.knative.dev/visibility"] = "cluster-local"
	}
	return m
}

// s3Annotations tell KServe where the bucket is.
func (s *Server) s3Annotations() map[string]string {
	if s.Mode == "" || !job.IsBucket(s.Model.Folder) {
		return nil
	}
	const prefix = "serving.kserve.io/s3-"
	bit := map[bool]string{true: "1", false: "0"}
	notes := map[string]string{prefix + "verifyssl": bit[!s.S3.SkipVerify]}
	if endpoint, err := url.Parse(s.S3.Endpoint); err == nil && endpoint.Host != "" {
		notes[prefix+"endpoint"], notes[prefix+"usehttps"] = endpoint.Host, bit[endpoint.Scheme == "https"]
	}
	if s.S3.Region != "" {
		notes[prefix+"region"] = s.S3.Region
	}
	return notes
}

// custom makes an object of a kind whose Go types would bring in all of Knative. Empty fields are left out.
func custom(
	kind schema.GroupVersionKind, about metav1.ObjectMeta, spec map[string]any,
) (*unstructured.Unstructured, error) {
	object := new(unstructured.Unstructured)
	text, err := yaml.Marshal(map[string]any{"apiVersion": kind.GroupVersion().String(), "kind": kind.Kind,
		"metadata": about, "spec": spec})
	if err == nil {
		err = yaml.Unmarshal(text, object)
	}
	if predictor, found, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "predictor"); found {
		for name, value := range predictor.(map[string]any) {
			if value == nil || value == "" {
				delete(predictor.(map[string]any), name)
			}
		}
	}
	return object, err
}
