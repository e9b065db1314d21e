"""python -m tcgemm tune."""

import pytest
from support.tuning import entries_of

from tcgemm.__main__ import main

gpu = pytest.mark.gpu


@gpu
def test_the_command(store, capsys):
    assert main(["tune", "24x16x512", "8X40x64", "--dtype", "bfloat16", "--layout", "CF"]) == 0
    assert capsys.readouterr().out.count(f"kept in {store}") == 2
    shapes = [tuple(e["product"][field] for field in "mnka") for e in entries_of(store)]
    assert shapes == [(24, 16, 512, "bfloat16"), (8, 40, 64, "bfloat16")]


@pytest.mark.parametrize("arguments", [["16x16"], ["0x1x1"], ["1x1x1", "--dtype", "float17"]])
def test_the_command_names_a_bad_argument(arguments, capsys):
    with pytest.raises(SystemExit):
        main(["tune", *arguments])
    assert f"'{arguments[-1]}' is not" in capsys.readouterr().err
