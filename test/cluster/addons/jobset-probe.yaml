# A dry run of this passes once JobSet's webhooks answer, and Kueue's if it is there.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {generateName: probe-, namespace: default}
spec:
  replicatedJobs:
  - name: node
    template: {spec: {template: {spec: {containers: [{name: node, image: never-pulled}]}}}}
