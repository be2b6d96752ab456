package install

import (
	"fmt"
	"math"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	extv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type schema = extv1.JSONSchemaProps

const quantityPattern = `^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$`

// embeddedMeta is the part of a template's metadata that means something.
type embeddedMeta struct {
	Name              string            `json:"name,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	Finalizers        []string          `json:"finalizers,omitempty"`
	CreationTimestamp metav1.Time       `json:"creationTimestamp,omitempty"`
}

// templateDefaults are those that Kueue's Workload CRD applies. Kueue compares a job's containers with its
// Workload's, and stops the job when they differ.
var templateDefaults = map[reflect.Type]map[string]string{
	reflect.TypeFor[corev1.ContainerPort]():   {"protocol": `"TCP"`},
	reflect.TypeFor[corev1.GRPCAction]():      {"service": `""`},
	reflect.TypeFor[corev1.FileKeySelector](): {"optional": "false"},
}

// schemaOf describes a Go type completely, and without the prose that makes generated CRDs too large to apply.
// Completeness matters: one stored job that does not decode would break the listing of all jobs for every client.
func schemaOf(t reflect.Type) schema {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return schema{XIntOrString: true, Pattern: quantityPattern}
	case reflect.TypeFor[intstr.IntOrString]():
		return schema{XIntOrString: true, Minimum: new(float64(math.MinInt32)), Maximum: new(float64(math.MaxInt32))}
	case reflect.TypeFor[metav1.Time]():
		return schema{Type: "string", Format: "date-time", Pattern: `T[0-9:]{8}(\.[0-9]+)?(Z|[+-][01][0-9]:[0-5][0-9])$`}
	case reflect.TypeFor[metav1.MicroTime]():
		return schema{Type: "string", Format: "date-time", Pattern: `T[0-9:]{8}\.[0-9]{6}Z$`}
	case reflect.TypeFor[metav1.ObjectMeta]():
		return schemaOf(reflect.TypeFor[embeddedMeta]())
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem())
	case reflect.String:
		return schema{Type: "string"}
	case reflect.Bool:
		return schema{Type: "boolean"}
	case reflect.Int32:
		// The server does not hold a number to its format.
		return schema{Type: "integer", Format: "int32", Minimum: new(float64(math.MinInt32)), Maximum: new(float64(math.MaxInt32))}
	case reflect.Int64:
		return schema{Type: "integer", Format: "int64"}
	case reflect.Slice:
		return schema{Type: "array", Items: &extv1.JSONSchemaPropsOrArray{Schema: new(schemaOf(t.Elem()))}}
	case reflect.Map:
		return schema{Type: "object", AdditionalProperties: &extv1.JSONSchemaPropsOrBool{Allows: true, Schema: new(schemaOf(t.Elem()))}}
	case reflect.Struct:
		s := schema{Type: "object", Properties: map[string]schema{}}
		addFields(&s, t)
		return s
	}
	panic(fmt.Sprintf("no schema for %s", t))
}

func addFields(s *schema, t reflect.Type) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			addFields(s, field.Type)
			continue
		}
		property := schemaOf(field.Type)
		if value, ok := templateDefaults[t][name]; ok {
			property.Default = &extv1.JSON{Raw: []byte(value)}
		}
		s.Properties[name] = property
		// Kubernetes marks an optional field with omitempty, but for a few pointers and lists.
		if kind := field.Type.Kind(); !strings.Contains(options, "omit") && kind != reflect.Pointer && kind != reflect.Slice {
			s.Required = append(s.Required, name)
		}
	}
}

// edit changes the schema at a dotted path, in which "*" stands for a list's items or a map's values.
func edit(s *schema, path string, changes ...func(*schema)) {
	step, rest, _ := strings.Cut(path, ".")
	switch {
	case path == "":
		for _, change := range changes {
			change(s)
		}
	case step == "*" && s.Items != nil:
		edit(s.Items.Schema, rest, changes...)
	case step == "*":
		edit(s.AdditionalProperties.Schema, rest, changes...)
	default:
		property, ok := s.Properties[step]
		if !ok {
			panic("no field " + step)
		}
		edit(&property, rest, changes...)
		s.Properties[step] = property
	}
}
