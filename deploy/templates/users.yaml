# These extend the roles of Kubernetes and of Kubeflow's profiles to PyTorchJobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tutti-pytorchjobs-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-view: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, pytorchjobs/scale]
    verbs: [get, list, watch]
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs/status], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tutti-pytorchjobs-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-admin: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, pytorchjobs/scale]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs/status], verbs: [get]}
