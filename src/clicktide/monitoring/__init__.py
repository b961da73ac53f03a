"""Health checks of a job. Its status file and its model manifest go in; a report or Prometheus metrics come out."""
