# For `command: cellvit`. CellViT has its own licence, and downloads its weights on first use.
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
