import yaml

from pipeline_lib import root
from pipeline_lib.cluster.slurm import profile_warnings


def test_settings_that_hang_and_missing_partitions():
    profile = yaml.safe_load((root() / "slurm/config.yaml").read_text())
    assert profile_warnings(profile, "MinJobAge = 300 sec", ["cpu", "gpu"]) == []
    assert "MinJobAge" in profile_warnings(profile, "MinJobAge = 30 sec", ["cpu", "gpu"])[0]
    assert "sacct" in profile_warnings({}, "", [])[0]
    assert 'no partition "gpu"' in profile_warnings(profile, "", ["cpu"])[0]
