"""The workflow's jobs: each reads the stored results of earlier stages and writes its own."""
