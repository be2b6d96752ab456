apiVersion: apps/v1
kind: Deployment
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: tutti-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tutti-operator}
      annotations: {sidecar.istio.io/inject: "false"}
    spec:
      serviceAccountName: tutti-operator
      # No user is named, so that OpenShift can choose one. The image's own is not root.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ toJson . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tutti-operator}
          matchLabelKeys: [pod-template-hash]
      # A copy on a lost node should not wait the default five minutes to move.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 15}
      containers:
        - name: operator
          image: {{ toJson .Values.image }}
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - --leader-elect
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --lost-node-timeout={{ .Values.lostNodeTimeout }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.gangScheduler }}
            - {{ toJson (print "--gang-scheduler-name=" .) }}
            {{- end }}
            {{- if .Values.secureMetrics }}
            - --metrics-secure
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
spec:
  # Unlike a minimum, this lets a node be drained where there is one copy.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tutti-operator}
