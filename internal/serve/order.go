package serve

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/podspec"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/stage"
)

const (
	// labelServe marks all that belongs to a server, with its model's name.
	labelServe = "tutti.dev/serve"
	// annotationVersion changes with anything that a pod reads only as it starts.
	annotationVersion = "tutti.dev/version"

	podPort     = 8080
	filesFolder = "/opt/tutti-serve"
)

// Order describes a server on a cluster. Its Model's Folder, and its Base if that is no Hub id, are URIs.
type Order struct {
	Model Model
	Options
	Namespace string
	// Mode is KServe's deployment mode, or empty for a Deployment.
	Mode   string
	Expose bool
	Surroundings
	// Secrets become variables. The key is among them.
	Secrets map[string]string
	// S3 is for a model in a bucket.
	S3 stage.Credentials
	// secretVersion makes pods start again when the Secret changes.
	secretVersion string
}

// Surroundings are what a server takes over from the pods that trained its model.
type Surroundings struct {
	// Pod has one container, and no volume. Paths are in the fields below.
	Pod corev1.PodSpec
	// Cache is HF_HOME and Root the folder for packages, as pvc:// URIs or empty.
	Cache, Root string
	CAConfigMap string
	GPUResource corev1.ResourceName
}

func objectName(model string) string { return model + "-serve" }

func (o *Order) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: objectName(o.Model.Name), Namespace: o.Namespace, Labels: map[string]string{labelServe: o.Model.Name}}
}

// Objects returns all but the Secret, in the order in which to apply them.
func (o *Order) Objects() ([]client.Object, error) {
	if o.Mode != "" {
		return o.kserveObjects()
	}
	return o.deploymentObjects()
}

func (o *Order) secret() *corev1.Secret {
	s := &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: o.meta(), Data: map[string][]byte{}}
	for name, value := range o.secretValues() {
		s.Data[name] = []byte(value)
	}
	s.Annotations = o.s3Annotations()
	return s
}

func (o *Order) secretValues() map[string]string {
	values := o.S3.Env()
	maps.Copy(values, o.Secrets)
	return values
}

// SecretNotice says what a dry run leaves out.
func (o *Order) SecretNotice() string {
	keys := slices.Sorted(maps.Keys(o.secretValues()))
	if !slices.Contains(keys, KeyVariable) {
		keys = append(keys, KeyVariable)
	}
	return fmt.Sprintf("credentials are not printed: create the Secret %s with the keys %s", objectName(o.Model.Name), strings.Join(keys, ", "))
}

func (o *Order) fromSecret(variable string) corev1.EnvVar {
	return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: objectName(o.Model.Name)}, Key: KeyVariable,
	}}}
}

func (o *Order) files(text map[string]string, binary map[string][]byte) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: o.meta(), Data: text, BinaryData: binary}
}

// podNotes are the pod's annotations.
func (o *Order) podNotes(parts ...any) map[string]string {
	text, _ := json.Marshal(append(parts, o.secretVersion))
	return map[string]string{annotationVersion: fmt.Sprintf("%.8x", sha256.Sum256(text))}
}

// needsBase reports whether the server reads the base model. vLLM serves a full model without it.
func (o *Order) needsBase() bool {
	return o.Model.Base.Name != "" && (o.Model.Adapter != nil || o.Engine != VLLM)
}

// cache is the Hub's cache on a claim, if the server has a use for it.
func (o *Order) cache() string {
	if o.needsBase() && !recipe.IsURI(o.Model.Base.Name) {
		return o.Cache
	}
	return ""
}

// podBuilder makes a server's pod.
type podBuilder struct {
	corev1.PodSpec
	// given maps a URI to the folder at which somebody else mounts it.
	given map[string]string
}

func (b *podBuilder) container() *corev1.Container { return &b.Containers[0] }

// locate returns the path of a URI in the pod, and mounts its claim if need be. Anything else stays as it is.
func (b *podBuilder) locate(uri string) string {
	for root, at := range b.given {
		if inside, ok := strings.CutPrefix(uri+"/", root+"/"); ok {
			return path.Join(at, inside)
		}
	}
	claim, inside, err := stage.ParseClaim(uri)
	if err != nil || !strings.HasPrefix(uri, "pvc://") {
		return uri
	}
	at := podspec.ClaimFolder(claim)
	b.given["pvc://"+claim] = at
	podspec.Mount(&b.PodSpec, fmt.Sprint("claim-", len(b.given)), at, podspec.Claim(claim))
	return path.Join(at, inside)
}

// pod meets the restricted level under any user. It also returns the model with the pod's paths.
func (o *Order) pod(given map[string]string) (*podBuilder, Model) {
	b, m := &podBuilder{PodSpec: *o.Pod.DeepCopy(), given: given}, o.Model
	podspec.Furnish(&b.PodSpec, o.CAConfigMap)
	c := b.container()
	c.Ports = []corev1.ContainerPort{{ContainerPort: podPort, Protocol: corev1.ProtocolTCP}}
	c.ReadinessProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/health", Port: portNumber}},
		PeriodSeconds: 3, TimeoutSeconds: 10, FailureThreshold: 10,
	}
	podspec.Mount(&b.PodSpec, "files", filesFolder, podspec.ConfigMap(objectName(m.Name)))
	podspec.Offer(c, "HF_HOME", b.locate(cmp.Or(o.cache(), podspec.Home+"/huggingface")))
	podspec.Offer(c, "HF_HUB_DISABLE_TELEMETRY", "1")
	// Naming the key keeps the pod from starting without one.
	c.Env = append(c.Env, o.fromSecret(KeyVariable))
	c.EnvFrom = append(c.EnvFrom, corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: objectName(m.Name)}}})
	if m.Folder = b.locate(m.Folder); o.needsBase() {
		m.Base.Name = b.locate(m.Base.Name)
	}
	return b, m
}
