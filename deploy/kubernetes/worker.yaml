apiVersion: apps/v1
kind: Deployment
metadata:
  name: catchflow-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: catchflow, role: worker}
  template:
    metadata:
      labels: {app: catchflow, role: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # The drain of 30 s, and time for writes that are then cut short to be recorded.
      terminationGracePeriodSeconds: 90
      # A service named catchflow would otherwise set CATCHFLOW_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: catchflow-flows
          args: [worker, /flows]
          envFrom:
            - configMapRef: {name: catchflow}
            - secretRef: {name: catchflow}
          ports:
            - {name: status, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: status}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: status}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 1, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: catchflow-flow-secrets, optional: true}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: catchflow-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: catchflow, role: worker}
