apiVersion: apps/v1
kind: Deployment
metadata:
  name: catchflow-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: catchflow, role: api}
  template:
    metadata:
      labels: {app: catchflow, role: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # The drain of 30 s, and time for writes that are then cut short to be recorded.
      terminationGracePeriodSeconds: 90
      # A service named catchflow would otherwise set CATCHFLOW_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: api
          image: catchflow-flows
          args: [serve, /flows, --no-worker]
          envFrom:
            - configMapRef: {name: catchflow}
            - secretRef: {name: catchflow}
          env:
            - {name: CATCHFLOW_HOST, value: 0.0.0.0}
            - {name: CATCHFLOW_PORT, value: "8080"}
            - {name: CATCHFLOW_ALLOWED_HOSTS, value: catchflow-api}
          ports:
            - {name: status, containerPort: 9464}
            - {name: http, containerPort: 8080}
          startupProbe: {httpGet: {path: /healthz, port: status}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: status}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: status}, timeoutSeconds: 5}
          # Requests keep coming for a moment after a pod is told to stop.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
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
  name: catchflow-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: catchflow, role: api}
---
apiVersion: v1
kind: Service
metadata:
  name: catchflow-api
spec:
  selector: {app: catchflow, role: api}
  ports:
    - {name: http, port: 80, targetPort: http}
