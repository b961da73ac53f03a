"""The schemas of pipeline and blend files, and their loader.

A YAML file goes in. A validated `PipelineConfig` or `Blend` comes out, or a `ConfigError` that names the invalid key.

A section validates itself in `__post_init__` and raises `ValueError`, to which msgspec adds the key's path.
"""
