apiVersion: batch/v1
kind: CronJob
metadata:
  name: catchflow-gc
spec:
  schedule: 17 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: gc
              image: catchflow-flows
              args: [gc]
              envFrom:
                - configMapRef: {name: catchflow}
                - secretRef: {name: catchflow}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
