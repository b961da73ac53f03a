"""The model registry: trained models in, verified versions out.

A registry is a directory or a remote store with immutable model files and a manifest, `index.json`, that lists the
versions. `ModelRegistry` writes one, `loader` reads one, and `ModelMirror` copies one to another store.
"""
