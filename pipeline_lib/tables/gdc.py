"""The GDC's clinical export, which has rows for a patient's other cancers."""

PRIMARY = "diagnosis_is_primary_disease"
PATIENT_COLUMNS = ("cases.submitter_id", "case_submitter_id", "submitter_id", "cases.case_id", "case_id")
ABOUT_THE_PATIENT = ("cases.", "demographic.", "project.")


def blank_other_diagnoses(header: list[str], rows: list[list[str]]) -> None:
    """Only the patient's own columns stay in those rows. Other tables are left alone."""
    names = [name.casefold() for name in header]
    flag = next((column for column, name in enumerate(names) if name.endswith(PRIMARY)), None)
    patient = next((names.index(name) for name in PATIENT_COLUMNS if name in names), None)
    if flag is None or patient is None:
        return
    kept = [name in PATIENT_COLUMNS or name.startswith(ABOUT_THE_PATIENT) for name in names]
    with_primary = {row[patient] for row in rows if row[flag].casefold() == "true"}
    for row in rows:
        primary = row[flag].casefold()
        if primary == "false" or (primary != "true" and row[patient] in with_primary):
            row[:] = [cell if keep else "" for cell, keep in zip(row, kept)]
