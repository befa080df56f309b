"""The manifests that run a config on Kubernetes."""
