from pipeline_lib.terminal.progress import Progress


def test_time_left_follows_the_jobs_that_have_ended():
    lines, now = [], [0]
    progress = Progress({"train": 4}, lines.append, lambda: now[0])
    for seconds in (600, 601, 1800, 2400):
        progress.start("train")
        now[0] = seconds
        progress.finish("train")
    assert lines == [
        "train     started, 4 jobs",
        "train     1 of 4 jobs, about 30 min left",
        "train     3 of 4 jobs, about 10 min left",
        "train     done in 40 min",
    ]
