import numpy as np
import pytest
from scipy import sparse

from phenoloom import InputError, load_model
from phenoloom.core import model_file
from phenoloom.core.model_file import read_model_file, write_model_file


def test_nested_contents_come_back(tmp_path):
    contents = {"factors": [np.eye(2, dtype=np.float32)], "graph": sparse.eye_array(3), "n": np.int64(4)}
    write_model_file(tmp_path / "model", contents)
    back = read_model_file(tmp_path / "model")
    assert back["n"] == 4
    np.testing.assert_array_equal(back["factors"][0], contents["factors"][0], strict=True)
    np.testing.assert_array_equal(back["graph"].toarray(), np.eye(3))


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    write_model_file(tmp_path / "model.npz", {"n": 1})
    with pytest.raises(ValueError, match="pickle"):
        write_model_file(tmp_path / "model.npz", {"n": np.array([object()])})
    assert read_model_file(tmp_path / "model.npz")["n"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: data[:90] + bytes(40) + data[130:]]
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = tmp_path / "model.npz"
    write_model_file(path, {"factor": np.arange(100.0)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        read_model_file(path)


def test_a_newer_format_is_refused(tmp_path):
    write_model_file(tmp_path / "model.npz", {"format_version": model_file.FORMAT_VERSION + 1})
    with pytest.raises(InputError, match="newer phenoloom"):
        read_model_file(tmp_path / "model.npz")


@pytest.mark.parametrize(
    "fitted",
    [{"components_": [np.array([[1, np.nan]])]}, {"intercept_": np.nan}, {"coef_": np.array([np.inf])}],
)
def test_a_model_that_holds_nan_is_refused(tmp_path, fitted):
    write_model_file(tmp_path / "model.npz", {"model": "NonNegativeCP", "parameters": {}, "fitted": fitted})
    with pytest.raises(InputError, match=f"damaged: its {min(fitted)} holds NaN"):
        load_model(tmp_path / "model.npz")
