"""Files on disk: atomic writes, typed records, fingerprints, and what has been published."""
