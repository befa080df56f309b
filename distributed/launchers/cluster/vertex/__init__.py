"""The custom job that runs a config on Vertex AI."""
