package install

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	extv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/gang"
)

// CRD returns the PyTorchJob resource's definition. It refuses what gang.ValidateSpec refuses.
func CRD() *extv1.CustomResourceDefinition {
	return &extv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: extv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: v1.Plural + "." + v1.GroupVersion.Group},
		Spec: extv1.CustomResourceDefinitionSpec{
			Group: v1.GroupVersion.Group,
			Scope: extv1.NamespaceScoped,
			Names: extv1.CustomResourceDefinitionNames{
				Kind: v1.Kind, ListKind: v1.Kind + "List", Plural: v1.Plural, Singular: strings.ToLower(v1.Kind),
			},
			Versions: []extv1.CustomResourceDefinitionVersion{{
				Name: v1.GroupVersion.Version, Served: true, Storage: true,
				Schema: &extv1.CustomResourceValidation{OpenAPIV3Schema: jobSchema()},
				Subresources: &extv1.CustomResourceSubresources{
					Status: &extv1.CustomResourceSubresourceStatus{},
					Scale: &extv1.CustomResourceSubresourceScale{
						SpecReplicasPath:   ".spec.pytorchReplicaSpecs.Worker.replicas",
						StatusReplicasPath: ".status.replicaStatuses.Worker.active",
						LabelSelectorPath:  new(".status.replicaStatuses.Worker.selector"),
					},
				},
				AdditionalPrinterColumns: []extv1.CustomResourceColumnDefinition{
					{Name: "State", Type: "string", JSONPath: ".status.conditions[-1:].type"},
					{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"},
					{Name: "Restarts", Type: "integer", JSONPath: ".status.gang.restarts", Priority: 1},
					{Name: "Message", Type: "string", JSONPath: ".status.conditions[-1:].message", Priority: 1},
				},
			}},
		},
	}
}

func jobSchema() *schema {
	s := new(schemaOf(reflect.TypeFor[v1.PyTorchJob]()))
	s.Properties["metadata"] = schema{Type: "object", Properties: map[string]schema{
		"name": {Type: "string", MaxLength: new(int64(63)), Pattern: "^[a-z]([-a-z0-9]*[a-z0-9])?$"},
	}}
	// A job that was stored with too long a name must stay writable, or it could not even report that.
	s.XValidations = extv1.ValidationRules{{
		Rule:            fmt.Sprintf("%s || oldSelf.hasValue() && !(%s)", namesFit("self"), namesFit("oldSelf.value()")),
		OptionalOldSelf: new(true),
		FieldPath:       ".metadata.name",
		Message:         "the name of the last replica, <name>-worker-<index>, exceeds 63 characters: shorten the job's name",
	}}
	edit(s, "spec", required("pytorchReplicaSpecs"),
		rule("!has(self.elasticPolicy) || 'Worker' in self.pytorchReplicaSpecs", ".elasticPolicy", "needs a Worker in pytorchReplicaSpecs"),
		rule("!has(self.nprocPerNode) || !has(self.elasticPolicy) || !has(self.elasticPolicy.nProcPerNode)",
			".elasticPolicy.nProcPerNode", "set only spec.nprocPerNode"))
	edit(s, "spec.nprocPerNode", about("Processes per replica: a positive integer, auto (the default), cpu, gpu or xpu."),
		func(s *schema) { s.Pattern = gang.ProcsPattern })
	edit(s, "spec.pytorchReplicaSpecs", constrainRoles)
	edit(s, "spec.runPolicy", constrainRunPolicy)
	edit(s, "spec.elasticPolicy", constrainElastic)
	edit(s, "status.gang", about("Attempts, restarts and the first replica to fail."))
	return s
}

// namesFit allows 54 characters for up to 10 Workers, 53 for up to 100, and so on.
func namesFit(job string) string {
	return strings.ReplaceAll("size($.metadata.name) <= 50 || size($.metadata.name) <= 54 && "+
		"[$.spec.pytorchReplicaSpecs[?'Worker'].?replicas.orValue(1), $.spec.?elasticPolicy.?maxReplicas.orValue(1)]"+
		".all(n, n <= [10, 100, 1000, 10000][54 - size($.metadata.name)])", "$", job)
}

func constrainRoles(s *schema) {
	s.MinProperties, s.MaxProperties = new(int64(1)), new(int64(8))
	edit(s, "", about("The replicas of each role: Master, Worker or both."),
		rule("self.all(role, role in ['Master', 'Worker'])", "", "the only roles are Master and Worker"),
		rule("self[?'Master'].?replicas.orValue(1) == 1", "", "Master.replicas must be 1"))
	edit(s, "*.replicas", about("The default is 1."), upTo(gang.MaxReplicas))
	edit(s, "*.restartPolicy", about("The default is OnFailure. It overrides the template's."),
		enum("", v1.RestartAlways, v1.RestartOnFailure, v1.RestartNever, v1.RestartExitCode))
	edit(s, "*.template", required("spec"))
	edit(s, "*.template.spec", required("containers"))
	edit(s, "*.template.spec.containers",
		rule("self.exists(c, c.name == '"+v1.ContainerName+"')", "", "needs a container named "+v1.ContainerName),
		func(s *schema) { s.MaxItems = new(int64(1000)) })
	edit(s, "*.template.spec.containers.*", required("name", "image"))
	for _, name := range []string{"name", "image"} {
		edit(s, "*.template.spec.containers.*."+name, func(s *schema) { s.MinLength = new(int64(1)) })
	}
}

func constrainRunPolicy(s *schema) {
	// The Python SDK cannot list a namespace in which one job lacks runPolicy.
	s.Default = &extv1.JSON{Raw: []byte("{}")}
	remote := ".?managedBy.orValue('') == '" + v1.ManagedByMultiKueue + "')"
	edit(s, "", rule("(self"+remote+" == (oldSelf"+remote, ".managedBy", "is immutable"))
	edit(s, "managedBy", enum(v1.ManagedByOperator, v1.ManagedByMultiKueue))
	edit(s, "suspend", about("Removes the job's pods until it is false again."),
		func(s *schema) { s.Default = &extv1.JSON{Raw: []byte("false")} })
	edit(s, "cleanPodPolicy", about("Which pods to delete at the end. The default, None, stops them and keeps their logs."),
		enum(v1.CleanNone, v1.CleanRunning, v1.CleanAll))
	edit(s, "ttlSecondsAfterFinished", about("Deletes the job that long after its end."), atLeast(0))
	edit(s, "activeDeadlineSeconds", about("Fails the job that long after it started or last resumed."), atLeast(0))
	edit(s, "backoffLimit", about("How many restarts failures may cause. Evictions do not count. The default is no limit."), atLeast(0))
	edit(s, "schedulingPolicy.minAvailable", atLeast(0))
	edit(s, "schedulingPolicy.scheduleTimeoutSeconds", atLeast(0))
	edit(s, "schedulingPolicy.queue", rule("self == oldSelf", "", "is immutable"))
}

func constrainElastic(s *schema) {
	edit(s, "", about("Lets the number of Workers change while the job runs."),
		rule("!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
			".minReplicas", "must not exceed maxReplicas"))
	edit(s, "minReplicas", upTo(gang.MaxReplicas))
	edit(s, "maxReplicas", upTo(gang.MaxReplicas))
	edit(s, "rdzvPort", upTo(65535))
	edit(s, "rdzvBackend", enum(v1.BackendC10D, v1.BackendETCD, v1.BackendETCDV2))
	edit(s, "nProcPerNode", about("Deprecated: use spec.nprocPerNode."), atLeast(1))
	edit(s, "maxRestarts", atLeast(0))
}

func about(text string) func(*schema) { return func(s *schema) { s.Description = text } }

func required(names ...string) func(*schema) { return func(s *schema) { s.Required = names } }

func atLeast(n float64) func(*schema) { return func(s *schema) { s.Minimum = &n } }

// upTo allows 1 to most.
func upTo(most float64) func(*schema) {
	return func(s *schema) { s.Minimum, s.Maximum = new(1.0), &most }
}

func enum[T ~string](values ...T) func(*schema) {
	return func(s *schema) {
		for _, value := range values {
			s.Enum = append(s.Enum, extv1.JSON{Raw: []byte(strconv.Quote(string(value)))})
		}
	}
}

func rule(expression, fieldPath, message string) func(*schema) {
	return func(s *schema) {
		s.XValidations = append(s.XValidations, extv1.ValidationRule{Rule: expression, FieldPath: fieldPath, Message: message})
	}
}
