apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - sandboxes.yaml
configMapGenerator:
  - name: crannog
    namespace: crannog
    literals:
      - CRANNOG_PROVIDERS=kubernetes
      - CRANNOG_KUBERNETES_NAMESPACE=crannog-sandboxes
configurations:
  - images.yaml
