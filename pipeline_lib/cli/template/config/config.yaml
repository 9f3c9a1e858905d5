# Only `samples` is required. The commented values are examples, or the defaults.
samples: config/samples.tsv

# package: /path/to/package                       # apply another study's models; its settings then hold
# clinical: clinical.xlsx                         # one row per patient, joined on patient_id
# columns: {time: OS_MONTHS, event: OS_STATUS}    # our name: your column
# positive: tumor                                 # the class to explain; default: the one whose name says so, else the last
# seed: 0

# Without any endpoint, the sheet's `label` is learnt.
# endpoints:
#   grade: {label: grade, merge: {low: [G1, G2], high: [G3]}}
#   os: {time: OS_MONTHS, event: OS_STATUS}
#   age: {value: age}
# covariates: [age, sex]         # for a baseline without slides, and adjusted hazard ratios
# external: {site: [Utrecht]}    # kept out of all fitting

# tiles: {mpp: 0.5, size: 224}

# Midnight needs a GPU. To try things on a CPU, use resnet18.
# features: {backbone: midnight}

# Without any map, concepts are found by clustering the patches.
# concepts:
#   lesion: {source: annotations, target: [Tumor], exclude: [Exclusion]}    # the sheet's `annotations`
#   cells: {source: cells}                                                  # the sheet's `cells`
#   found: {source: clusters, count: 5}

# train:
#   folds: 5
#   models: {transmil: {}, protomil: {}}

# explain: {benign: [Normal]}    # concepts that should never be enough for a positive call
# cohort: {compare: [age]}
# report: {title: My study}
