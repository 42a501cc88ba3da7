import numpy as np
from command_line import run
from numpy.testing import assert_allclose

import mercer


def test_a_folder_of_parquet_files_gives_the_fit_of_one_file(table, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = table.assign(smooth=table.smooth.mask(np.arange(len(table)) == 9000))
    (tmp_path / "rows").mkdir()
    for at in range(3):
        table[4000 * at : 4000 * (at + 1)].to_parquet(f"rows/{at}.parquet")
    table.to_parquet("rows.parquet")
    options = "--target Smooth --inputs east,soil --model linear --weights weight"
    run(f"fit rows {options} --backend dask -o folder.mercer")
    run(f"fit rows.parquet {options} -o file.mercer")
    assert_allclose(mercer.load("folder.mercer").coefficients(), mercer.load("file.mercer").coefficients(), 1e-6, 1e-12)
    assert "give --backend dask" in run(f"fit rows {options}", 1).stderr
