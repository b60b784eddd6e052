# kubectl apply -k deploy/kubernetes, once the namespace and the secrets of docs/services.md are there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: p2pmr
resources:
  - peers.yaml
  - workers.yaml
images:
  # Set newName to where you pushed the image.
  - name: p2pmr
    newName: p2pmr
    newTag: local
