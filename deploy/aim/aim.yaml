apiVersion: v1
kind: Namespace
metadata:
  name: aim
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: aim
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aim
spec:
  # Two servers must not write one repository.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: aim
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aim
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise set AIM_PORT and the like.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        # On OpenShift, remove these two: the namespace supplies its own.
        runAsUser: 1000
        fsGroup: 1000
      initContainers:
        - name: init
          # The server refuses a client that is older than itself, so this is the version that tutti installs.
          image: &image docker.io/aimstack/aim:3.29.1
          command: [aim, init, --repo, /data, --skip-if-exists]
          env: &env
            - {name: HOME, value: /tmp}
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: server
          image: *image
          command: [aim, server, --repo, /data, --host, 0.0.0.0, --port, "53800"]
          ports:
            - {name: tracking, containerPort: 53800}
          readinessProbe:
            httpGet: {path: /status/, port: tracking}
          resources: &resources
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          env: *env
          securityContext: *confined
          volumeMounts: *mounts
        # Aim has no login, so its page is reached only through `kubectl port-forward`.
        - name: ui
          image: *image
          command: [aim, up, --repo, /data, --host, 127.0.0.1, --port, "43800"]
          resources: *resources
          env: *env
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: aim
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: aim
spec:
  selector:
    app.kubernetes.io/name: aim
  ports:
    - {name: tracking, port: 53800, targetPort: tracking}
