# The demo: a synthetic study, which `make demo` generates and runs.
samples: resources/demo/samples.tsv
endpoints:
  label: {label: label, positive: positive}
  survival: {time: time, event: event}
covariates: [age]
features:
  backbone: resnet18
concepts:
  cells: {source: cells}
  lesion: {source: annotations, target: [Tumor]}
explain:
  benign: [Connective]  # not Normal: outside the lesion lies the inflammation, which does decide
cohort:
  compare: [age]
  time_unit: months
report:
  title: SlideLogic demo
  synthetic: true
