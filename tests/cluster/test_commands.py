import numpy as np
from command_line import run
from numpy.testing import assert_allclose

import mercer


def test_a_folder_of_parquet_files_gives_the_fit_of_one_file(table, client, tmp_path, monkeypatch):
    """One column is only in the names of the folders, one holds dates as text, and the first file is empty."""
    monkeypatch.chdir(tmp_path)
    days = (np.datetime64("2020-01-01") + (table.north % 30).to_numpy(int)).astype(str)
    table = table.assign(smooth=table.smooth.mask(table.index == 4000), day=days)
    table.to_parquet("rows.parquet")
    table.to_parquet("rows", partition_cols=["soil"])
    table[:0].drop(columns="soil").to_parquet("rows/soil=clay/0.parquet")
    options = "--target Smooth --inputs east,soil,day --model linear --weights weight"
    assert "Dropped" not in run(f"fit rows {options} --backend dask -o folder.mercer").stderr
    run(f"fit rows.parquet {options} -o file.mercer")
    assert_allclose(mercer.load("folder.mercer").coefficients(), mercer.load("file.mercer").coefficients(), 1e-6, 1e-12)
    assert "give --backend dask" in run(f"fit rows {options}", 1).stderr
