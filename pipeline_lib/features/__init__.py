"""Backbones, embedding, the zarr store and exchange with other tools."""
