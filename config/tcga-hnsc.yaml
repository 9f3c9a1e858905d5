# The Symb-xMIL paper's TCGA-HNSC study. The sheet has path, patient_id and label; the clinical file is cBioPortal's.
# The paper's tumour classifier is private, so regions here come from where neoplastic cells prevail.
samples: config/samples.tsv
clinical: data_clinical_patient.txt
columns: {time: OS_MONTHS, event: OS_STATUS}
positive: HPV+
tiles: {mpp: 0.5, size: 256}
features: {backbone: virchow2}
concepts:
  cells: {source: cells, command: cellvit}
  region: {source: regions, map: cells, target: Neoplastic, border_um: 384, rename: {Border: Tumor}}
  paper:
    source: combine
    maps: [region, cells]
    keep: [Tumor-Neoplastic, Tumor-Inflammatory, Tumor-Connective, Non-Tumor-Inflammatory, Non-Tumor-Connective]
cohort: {k: 8, positive_share: 0.2, direction: protective, compare: [AGE], time_unit: months}
report: {title: HPV in TCGA-HNSC}
