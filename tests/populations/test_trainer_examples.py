import runpy
from pathlib import Path

import pytest
from handmade import make_fixed_population

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("script", ["single_file_ppo.py", "train_with_sb3.py"])
def test_an_example_learns_to_match_its_partner(script, tmp_path):
    make_fixed_population("cmg-toy", [0, 3]).save(tmp_path / "run")
    main = runpy.run_path(str(EXAMPLES / script))["main"]
    arguments = [f"{tmp_path}/run[0]", "--iterations=6", "--num-envs=32", "--rollout-length=4"]
    # One action of 6 earns 1 with the training partner, and nothing with the other.
    assert main([*arguments, "--lr=0.01"]) > 0.8
    assert main([*arguments, "--lr=0.01", "--held-out", f"{tmp_path}/run[1]"]) < 0.3
