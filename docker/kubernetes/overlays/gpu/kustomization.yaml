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
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/spec/containers/0/image
      value: rollcast:gpu
- target:
    kind: Deployment
    name: example-variable-server
  patch: |
    - op: replace
      path: /spec/selector/matchLabels/rollcast~1settings
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/spec/containers/0/image
      value: rollcast:gpu
- target:
    kind: Job
    name: example-learner
  patch: |
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/spec/initContainers/0/image
      value: rollcast:gpu
    - op: add
      path: /spec/template/spec/tolerations
      value:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
    - op: replace
      path: /spec/template/spec/containers/0/image
      value: rollcast:gpu
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --use_gpu
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value:
        name: shm
        mountPath: /dev/shm
    - op: add
      path: /spec/template/spec/containers/0/resources/limits
      value:
        nvidia.com/gpu: 1
    - op: add
      path: /spec/template/spec/volumes/-
      value:
        name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 1Gi
- target:
    kind: Deployment
    name: example-collector
  patch: |
    - op: replace
      path: /spec/selector/matchLabels/rollcast~1settings
      value: 5b061ae4c231a933
    - op: replace
      path: /spec/template/metadata/labels/rollcast~1settings
      value: 5b061ae4c231a933
