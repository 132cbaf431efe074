import polars as pl
import pyreadstat

from foldwise.io.writers.sav import write_sav


def test_name_with_invalid_first_character_is_prefixed_and_becomes_label(tmp_path):
    names = ["@2019", "#count", "$", "_id", "2020", "v@2019"]
    write_sav(pl.DataFrame({name: [float(index)] for index, name in enumerate(names)}), tmp_path / "scored.sav", {})
    frame, metadata = pyreadstat.read_sav(tmp_path / "scored.sav")
    assert frame.iloc[0].tolist() == [0, 1, 2, 3, 4, 5]
    assert metadata.column_labels == names
