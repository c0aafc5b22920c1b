# Edit the image here and the addresses in settings.yaml, create the secrets, then: kubectl apply -k deploy/kubernetes
#
#   kubectl create secret generic catchflow \
#     --from-literal=CATCHFLOW_OPERATOR_TOKENS="$(openssl rand -hex 24)" \
#     --from-literal=CATCHFLOW_ENCRYPTION_KEYS="first:$(openssl rand -base64 32)" \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#
# Each key of this one is a `secrets.NAME` for flows, and may be changed without a restart:
#
#   kubectl create secret generic catchflow-flow-secrets --from-literal=SHOP_TOKEN=...
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [settings.yaml, worker.yaml, api.yaml, gc.yaml]
images:
  # Built on deploy/Dockerfile's image, with your project at /flows.
  - {name: catchflow-flows, newName: example.com/catchflow-flows, newTag: "1"}
