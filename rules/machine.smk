# How a run uses the machine that it starts on. Nothing here changes a result.

import shutil
import subprocess
import tempfile

from snakemake.utils import available_cpu_count

from pipeline_lib.features import gpus
from pipeline_lib.steps.drafts import WORKSPACE

ON_CLUSTER = workflow.resource_settings.nodes is not None or not workflow.is_main_process
LOCAL_GPUS = [] if ON_CLUSTER or DEVICE == "cpu" else gpus.local_gpus()


def use_every_core():
    """For plain `snakemake`. A default profile cannot say so, as it would beat --profile and limit a cluster."""
    if workflow.resource_settings.cores is None and workflow.resource_settings.nodes is None:
        workflow.resource_settings.cores = available_cpu_count()
        workflow.register_resource("_cores", available_cpu_count())


def let_the_scheduler_rest():
    """Under any limit, each finished job makes it wake once more per second, until it fills a core.

    The default of 100 jobs per second is never reached, and no option removes it.
    """
    limit = workflow.scheduling_settings and workflow.scheduling_settings.max_jobs_per_timespan
    if limit and (limit.max_jobs, limit.timespan) == (100, 1):
        workflow.scheduling_settings.max_jobs_per_timespan = None


def share_local_gpus():
    """One job for each GPU at a time. Each claims its own when it starts."""
    if LOCAL_GPUS:
        (WORKSPACE / "gpus").mkdir(parents=True, exist_ok=True)
        workflow.register_resource("gpu", len(LOCAL_GPUS))
        os.environ.update({gpus.SHARED_GPUS: ",".join(LOCAL_GPUS), gpus.LOCKS: str((WORKSPACE / "gpus").absolute())})


def retry_preempted_jobs():
    """See scripts/slurm/squeue."""
    ours, real = ROOT / "scripts" / "slurm", shutil.which("squeue")
    if ON_CLUSTER and workflow.is_main_process and real and Path(real).parent != ours:
        os.environ.update(SLIDELOGIC_SQUEUE=real, PATH=os.pathsep.join([str(ours), *os.get_exec_path()]))


def start_step_server():
    """Only for jobs on this machine and in this environment. It ends when its input closes, as this process does."""
    os.environ.pop("SLIDELOGIC_STEP_SERVER", None)  # that of a run which has started this one
    if ON_CLUSTER or workflow.deployment_settings.deployment_method or workflow.output_settings.dryrun:
        return None
    address = os.path.join(tempfile.mkdtemp(), "steps")
    os.environ.update(SLIDELOGIC_STEP_SERVER=address)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"), "1")
    command = [sys.executable, ROOT / "scripts" / "run_step.py", "--serve", address]
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | threads, **quiet)


def gpu(wildcards, rulename):
    """Where the profile asks by `gres`, asking again by --gpus would be refused."""
    return int(DEVICE != "cpu" and "gres" not in workflow.resource_settings.overwrite_resources.get(rulename, {}))


def device(wildcards, output):
    """Snakemake does not track a parameter that takes `output`, and another device is no reason to train again."""
    return DEVICE


def inference_device(wildcards, output):
    """Predicting and explaining use a GPU where one is at hand, but are not worth the wait for one on a cluster."""
    return DEVICE if LOCAL_GPUS else "cpu"


INFERENCE_GPUS = int(bool(LOCAL_GPUS))
use_every_core()
let_the_scheduler_rest()
share_local_gpus()
retry_preempted_jobs()
STEP_SERVER = start_step_server()
