from coldpac_utils.experiments.progress import Progress


def test_time_left_comes_from_units_of_the_same_stage(toy, capsys):
    units = [unit for sweep in toy.units([0, 1]) for unit in (*sweep.needs, sweep)]
    progress = Progress(units, stored=0)
    for unit, seconds in zip(units, [30, 2, 30], strict=False):
        progress.finish(unit, seconds)
    left = [line.split("about ")[1] for line in capsys.readouterr().err.splitlines()[1:]]
    assert left == ["90 s left", "32 s left", "2.0 s left"]
