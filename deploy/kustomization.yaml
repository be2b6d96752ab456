apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crd.yaml
  - operator.yaml
images:
  # Name the image that `tutti image --push` made, here or in an overlay.
  - name: localhost/tutti
    newName: localhost/tutti
    newTag: latest
