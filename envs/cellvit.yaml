# For `command: cellvit`. CellViT has its own licence. Its weights go to CELLVIT_CACHE, or ~/.cache/cellvit.
channels:
  - conda-forge
dependencies:
  - python=3.10
  - libvips
  - openslide
  - pip
  - pip:
      - torch
      - torchvision
      - cellvit==1.0.9
