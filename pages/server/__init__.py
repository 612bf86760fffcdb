"""Resources that all sessions share: the job queue, the memory budget and uploads."""
