"""Runs on other machines: Kubernetes and Vertex AI."""
