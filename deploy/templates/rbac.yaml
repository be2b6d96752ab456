{{- define "tutti.subjects" -}}
[{kind: ServiceAccount, name: tutti-operator, namespace: {{ toJson .Release.Namespace }}}]
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
---
# What the operator needs in each namespace that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tutti-operator
  labels: {app.kubernetes.io/name: tutti-operator}
rules:
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list, watch, delete]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs/status], verbs: [patch]}
  # OpenShift asks for this before it accepts an owner reference that blocks deletion.
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, update, delete]}
  {{- if .Values.gangScheduler }}
  - apiGroups: [{{ if eq (lower .Values.gangScheduler) "volcano" }}scheduling.volcano.sh{{ else }}scheduling.x-k8s.io{{ end }}]
    resources: [podgroups]
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tutti-operator
  namespace: {{ toJson . }}
  labels: {app.kubernetes.io/name: tutti-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tutti-operator}
subjects: {{ template "tutti.subjects" $ }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tutti-operator
  labels: {app.kubernetes.io/name: tutti-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tutti-operator}
subjects: {{ template "tutti.subjects" . }}
{{- end }}
---
# What it needs beyond namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tutti-operator-nodes
  labels: {app.kubernetes.io/name: tutti-operator}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if .Values.secureMetrics }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tutti-operator-nodes
  labels: {app.kubernetes.io/name: tutti-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tutti-operator-nodes}
subjects: {{ template "tutti.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tutti-operator-lease
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tutti-operator], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tutti-operator-lease
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tutti-operator-lease}
subjects: {{ template "tutti.subjects" . }}
