# Written by docker/kubernetes/generate.py. Change it in an overlay of your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- manifests.yaml
