"""The YAML config groups, their schemas, and composing a run's config from overrides or a job."""
