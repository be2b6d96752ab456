// Package install puts the operator on a cluster and takes it off again.
// deploy/operator.yaml is generated from it.
package install

import (
	"fmt"
	"io"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"tutti.dev/tutti/internal/operator"
)

const (
	// DefaultNamespace is where the operator runs.
	DefaultNamespace = "tutti-system"
	// name is that of the Deployment, its ServiceAccount and its main role.
	name = "tutti-operator"
	// nameLabel marks what Uninstall removes.
	nameLabel = "app.kubernetes.io/name"
)

// Options says what to install.
type Options struct {
	Namespace, Image string
	// WatchNamespace limits the operator and its rights to one namespace; "" means all.
	WatchNamespace  string
	GangScheduler   string
	LostNodeTimeout time.Duration
	// CRDOnly leaves the operator out, for one that runs outside the cluster.
	CRDOnly bool
}

// Objects returns what Install applies, in order.
func Objects(o Options) []client.Object {
	objects := append([]client.Object{CRD()}, userRoles()...)
	if o.CRDOnly {
		return objects
	}
	namespace := &corev1.Namespace{TypeMeta: coreKind("Namespace"), ObjectMeta: metav1.ObjectMeta{
		Name: o.Namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	objects = append(objects, namespace, &corev1.ServiceAccount{TypeMeta: coreKind("ServiceAccount"), ObjectMeta: meta(o.Namespace, name)})
	return append(append(objects, operatorRBAC(o)...), deployment(o), metricsService(o))
}

// Print writes objects as YAML for kubectl apply.
func Print(w io.Writer, objects []client.Object) error {
	for _, object := range objects {
		manifest, err := manifestOf(object)
		if err != nil {
			return err
		}
		text, err := yaml.Marshal(manifest.Object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(w, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}

func manifestOf(object client.Object) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	delete(fields, "status")
	return &unstructured.Unstructured{Object: fields}, err
}

func deployment(o Options) *appsv1.Deployment {
	pod := corev1.PodSpec{
		ServiceAccountName: name,
		// No user is named, so that OpenShift can choose one. The image's own is not root.
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{container(o)},
	}
	// When the lost node is the operator's own, jobs should not wait the default five minutes for it to move.
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(15)),
		})
	}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		ObjectMeta: meta(o.Namespace, name),
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(1)),
			Selector: &metav1.LabelSelector{MatchLabels: ownLabels()},
			Template: corev1.PodTemplateSpec{Spec: pod, ObjectMeta: metav1.ObjectMeta{
				Labels: ownLabels(), Annotations: map[string]string{"sidecar.istio.io/inject": "false"},
			}},
		},
	}
}

func container(o Options) corev1.Container {
	args := []string{"operator", "--leader-elect", "--metrics-bind-address=:8080", "--health-probe-bind-address=:8081"}
	if o.WatchNamespace != "" {
		args = append(args, "--namespace="+o.WatchNamespace)
	}
	if o.GangScheduler != "" {
		args = append(args, "--gang-scheduler-name="+o.GangScheduler)
	}
	if o.LostNodeTimeout != operator.DefaultLostNodeTimeout {
		args = append(args, "--lost-node-timeout="+o.LostNodeTimeout.String())
	}
	probe := func(path string, period int32) *corev1.Probe {
		return &corev1.Probe{PeriodSeconds: period, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString("health")},
		}}
	}
	return corev1.Container{
		Name: "operator", Image: o.Image, ImagePullPolicy: corev1.PullIfNotPresent, Args: args,
		Ports:          []corev1.ContainerPort{{Name: "metrics", ContainerPort: 8080}, {Name: "health", ContainerPort: 8081}},
		LivenessProbe:  probe("/healthz", 20),
		ReadinessProbe: probe("/readyz", 2),
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func metricsService(o Options) *corev1.Service {
	service := &corev1.Service{TypeMeta: coreKind("Service"), ObjectMeta: meta(o.Namespace, name), Spec: corev1.ServiceSpec{
		Selector: ownLabels(), Ports: []corev1.ServicePort{{Name: "metrics", Port: 8080, TargetPort: intstr.FromString("metrics")}},
	}}
	service.Annotations = map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}
	return service
}

func ownLabels() map[string]string { return map[string]string{nameLabel: name} }

func meta(namespace, objectName string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: objectName, Labels: ownLabels()}
}

func coreKind(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }
