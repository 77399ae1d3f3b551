from coldpac_utils.runs.progress import Progress


def stages(toy, seeds, dataset="abalone"):
    return [unit for sweep in toy.units(seeds, dataset=dataset) for unit in (*sweep.needs, sweep)]


def endings(capsys):
    return [line.split("; ")[1] for line in capsys.readouterr().err.splitlines()[1:]]


def test_time_left_comes_only_from_the_same_stage_and_data(toy, capsys):
    units = [*stages(toy, [0, 1]), *stages(toy, [0], "diamonds")]
    progress = Progress(units, stored=0)
    for unit, seconds in zip(units, [30, 2, 30, 2], strict=False):
        progress.finish(unit, seconds)
    assert endings(capsys) == [
        "about 30 s left, plus 4 units not yet timed",
        "about 32 s left, plus 2 units not yet timed",
        "about 2.0 s left, plus 2 units not yet timed",
        "2 units left, not yet timed",
    ]


def test_earlier_times_count_and_workers_share_all_but_the_longest_unit(toy, capsys):
    train, _ = stages(toy, [9])
    units = stages(toy, range(3))
    progress = Progress(units, stored=1, earlier=[(train, 40)])
    progress.finish(units[1], 2, workers=2)
    progress.finish(units[3], 2, workers=100)
    assert endings(capsys) == ["about 62 s left", "about 40 s left"]
