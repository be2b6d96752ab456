# An Aim server and its web page: kubectl apply -k deploy/aim. See docs/tracking.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: aim
resources:
  - aim.yaml
