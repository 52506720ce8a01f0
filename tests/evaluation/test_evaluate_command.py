import json

from handmade import make_fixed_population

from lipo_rllib.populations.population import Provenance


def test_selections_name_members_by_their_original_indices(lipo):
    make_fixed_population("cmg-toy", [0, 1, 3, 5]).save("run")
    result = json.loads(lipo("evaluate", "run[0:2]", "--with", "run[3,1]", "--episodes=1", "--json").out)
    assert result["returns"] == [[0, 0], [0, 2]]
    assert (result["others"], result["partners"]) == (["run[3,1]"], ["run[3]", "run[1]"])


def test_an_unfinished_run_is_reported_in_any_role(lipo):
    population = make_fixed_population("cmg-toy", [0, 1])
    population.iteration = 3
    for name, planned_iterations in (("done", 3), ("stopped", 10)):
        population.provenance = Provenance(planned_iterations=planned_iterations)
        population.save(name)
    note = "stopped is unfinished: its members have had 3 of 10 iterations."
    assert "unfinished" not in lipo("evaluate", "done", "--episodes=1").out
    assert lipo("evaluate", "stopped", "--episodes=1").out.rstrip().endswith(note)
    output = lipo(
        "evaluate", "done", "--with", "stopped[0]", "--with", "stopped[1]", "--episodes=1", "--json"
    )
    assert output.err.count(note) == 1
    assert json.loads(output.out)["returns"] == [[1, 0], [0, 2]]


def test_an_unfinished_run_of_format_2_is_reported_from_its_config(lipo, released_outputs):
    run = released_outputs / "unfinished-run"
    assert "have had 4 of 8 iterations" in lipo("evaluate", run, "--episodes=1").out
    assert "unfinished:" not in lipo("evaluate", f"{run}@2", "--episodes=1").out
    assert "unfinished:" not in lipo("evaluate", released_outputs / "run", "--episodes=1").out


def test_weak_best_responses_and_an_undefined_br_prox_are_reported(lipo):
    make_fixed_population("cmg-toy", [0, 3, (0, 1)]).save("run")
    output = lipo("evaluate", "run[0]", "--with", "run[1]", "--best-responses", "run[0]", "--episodes=2").out
    assert "better in self-play than with their best responses: run[1]." in output
    output = lipo("evaluate", "run[0]", "--with", "run[2]", "--best-responses", "run[1]", "--episodes=2").out
    assert "BR-Prox is undefined" in output
