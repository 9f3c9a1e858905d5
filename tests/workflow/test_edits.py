"""After any sequence of edits, a study's tables are those of a fresh run, and nothing has leaked.

SLIDELOGIC_EDIT_SEEDS=1,2,3 tries other sequences.
"""

import os
import random
import shutil

import numpy as np
import pandas as pd
import pytest

from studies import Study, assert_no_model_spoke_about_a_patient_it_saw, bag_study

ROUNDS, EDITS_PER_ROUND = 3, 4
SEEDS = [int(seed) for seed in os.environ.get("SLIDELOGIC_EDIT_SEEDS", "0").split(",")]


class Editor:
    """Each public method is one edit. It may return arguments for the next run."""

    def __init__(self, study, seed):
        self.study, self.random = study, random.Random(seed)
        self.crashing, self.corrupted = set(), {}

    def _row(self):
        rows = pd.read_csv(self.study.folder / "samples.tsv", sep="\t", dtype=str, keep_default_na=False)
        healthy = rows[~rows["features"].isin([*self.crashing, *self.corrupted])]
        return healthy.iloc[self.random.randrange(len(healthy))]

    def _set(self, row, **values):
        def change(rows):
            rows.loc[rows["slide_id"] == row["slide_id"], list(values)] = list(values.values())
            return rows

        self.study.edit_sheet(change)

    def _add(self, row, **values):
        name = f"new{self.random.randrange(10**6)}"
        np.save(self.study.folder / f"{name}.npy", np.load(self.study.folder / row["features"]) + self.random.random())
        added = dict(row) | {"slide_id": name, "patient_id": name, "features": f"{name}.npy"} | values
        self.study.edit_sheet(lambda rows: pd.concat([rows, pd.DataFrame([added])]))

    def _delete_store(self, row):
        for store in self.study.folder.glob(f"results/features/*/**/{row['slide_id']}.*zarr"):
            shutil.rmtree(store)

    def add_patient(self):
        self._add(self._row())

    def add_unlabelled_slide_of_a_patient(self):
        row = self._row()
        self._add(row, patient_id=row["patient_id"], label="")

    def add_external_slide(self):
        self._add(self._row(), cohort="far")

    def remove_slide(self):
        row = self._row()
        self.study.edit_sheet(lambda rows: rows[rows["slide_id"] != row["slide_id"]])

    def crash(self):
        row = self._row()
        self.crashing.add(row["features"])
        self.study.crash_on(*self.crashing)
        self._delete_store(row)

    def corrupt(self):
        file = self.study.folder / self._row()["features"]
        self.corrupted[file.name] = file.read_bytes()
        file.write_bytes(file.name.encode())

    def repair(self):
        for name in self.crashing:
            os.utime(self.study.folder / name)
        for name, content in self.corrupted.items():
            (self.study.folder / name).write_bytes(content)
        self.crashing, self.corrupted = set(), {}
        self.study.crash_on()

    def lose_store(self):
        self._delete_store(self._row())

    def relabel(self):
        row = self._row()
        self._set(
            row, label=self.random.choice([label for label in ("positive", "negative", "") if label != row["label"]])
        )

    def change_setting(self):
        settings = [
            {"seed": self.random.randrange(2)},
            {"positive": self.random.choice(["positive", "negative"])},
            {"train": {"models": {"abmil": {"epochs": self.random.choice([2, 3]), "width": 16}}}},
            {"explain": {"negation": self.random.random() < 0.5, "shuffles": self.random.choice([2, 3])}},
            {"concepts": {"found": {"source": "clusters", "count": self.random.choice([2, 3])}}},
            {"cohort": {"k": self.random.choice([2, 3])}},
        ]
        self.study.configure(**self.random.choice(settings))

    def force(self):
        rules = ["features", "gather_features", "concepts", "split", "train", "train_fold", "explain", "score_sub_bags"]
        return ["--forcerun", self.random.choice(rules)]

    def stop_short_and_forget(self):
        self.study.run(self.random.choice(["features", "concepts"]))
        shutil.rmtree(self.study.folder / ".snakemake")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_edits(tmp_path, seed):
    study = bag_study(tmp_path / "study", count=30)
    editor, edits = Editor(study, seed), [name for name in vars(Editor) if not name.startswith("_")]
    editor.random.shuffle(edits)
    if edits.index("repair") < edits.index("crash"):  # so that it has something to repair
        edits = [{"repair": "crash", "crash": "repair"}.get(name, name) for name in edits]
    assert len(edits) == ROUNDS * EDITS_PER_ROUND
    study.run("cohort")
    for start in range(0, len(edits), EDITS_PER_ROUND):
        made = edits[start : start + EDITS_PER_ROUND]
        arguments = [word for name in made for word in getattr(editor, name)() or []]
        study.run("cohort", *arguments)
        fresh = tmp_path / f"fresh{start}"
        shutil.copytree(study.folder, fresh, ignore=shutil.ignore_patterns("results", ".snakemake"))
        Study(fresh).run("cohort")
        assert study.tables() == Study(fresh).tables(), made
        assert study.would_run("cohort") == set(), made
        assert_no_model_spoke_about_a_patient_it_saw(study)
