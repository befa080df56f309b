# Written by docker/kubernetes/generate.py. Change it in an overlay of your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
patches:
- target:
    kind: Deployment
    name: example-replay-server
  patch: |
    - op: replace
      path: /spec/selector/matchLabels/rollcast~1settings
      value: 7b19003c7a874bed
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 7b19003c7a874bed
- target:
    kind: Deployment
    name: example-variable-server
  patch: |
    - op: replace
      path: /spec/selector/matchLabels/rollcast~1settings
      value: 7b19003c7a874bed
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 7b19003c7a874bed
- target:
    kind: Job
    name: example-learner
  patch: |
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 7b19003c7a874bed
    - op: add
      path: /spec/template/spec/nodeSelector/cloud.google.com~1gke-tpu-accelerator
      value: tpu-v5-lite-podslice
    - op: add
      path: /spec/template/spec/nodeSelector/cloud.google.com~1gke-tpu-topology
      value: 2x2
    - op: add
      path: /spec/template/spec/tolerations
      value:
      - key: google.com/tpu
        operator: Exists
        effect: NoSchedule
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --tpu=local
    - op: add
      path: /spec/template/spec/containers/0/resources/limits
      value:
        google.com/tpu: 4
- target:
    kind: Deployment
    name: example-collector
  patch: |
    - op: replace
      path: /spec/selector/matchLabels/rollcast~1settings
      value: 7b19003c7a874bed
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 7b19003c7a874bed
