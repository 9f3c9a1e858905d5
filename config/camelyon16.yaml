# The Symb-xMIL paper's Camelyon16 study. The sheet has path, label (Normal or Tumor) and annotations.
# To keep the official test set out of training, give its slides a `cohort`.
samples: config/samples.tsv
positive: Tumor
tiles: {mpp: 0.5, size: 256}
features: {backbone: virchow2}
concepts:
  lesion:
    source: annotations
    target: [_0, _1, Tumor]
    exclude: [_2, Exclusion]
    ignore: [None]    # ASAP's name for outlines without a group
explain:
  benign: [Normal]
cohort: {method: kmeans, standardise: false, k: 4, only: Tumor}
report: {title: Camelyon16}
