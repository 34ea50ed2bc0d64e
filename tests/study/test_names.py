import pytest

from phenoloom import InputError
from phenoloom.study.names import read_names
from phenoloom.synthetic.icu_conditions import ACUTE


@pytest.mark.parametrize(
    "text",
    [
        "phenotype,name\nphenotype_1,Sepsis\nphenotype_3,'=Cœur\n",
        "\ufeffName;Phenotype;Seen by\r\n Sepsis\x00;1;me\r\n;2;\r\n=Cœur;Phenotype 3;\r\n",
    ],
)
def test_a_names_file_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    assert read_names(tmp_path / "names.csv", 3) == {0: "Sepsis", 2: "=Cœur"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("phenotype,name\n1,a\n1,b\n", "two names"), ("phenotype,title\n1,a\n", "needs the columns")],
)
def test_an_unclear_names_file_is_refused(tmp_path, text, cause):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_names(tmp_path / "names.csv", 3)


def test_default_names_differ_and_lead_with_a_diagnosis(finished):
    result, _ = finished
    assert len(set(result.names)) == len(result.names)
    diagnoses = tuple(label for condition in ACUTE for label in condition.diagnoses.values())
    assert sum(name.startswith(diagnoses) for name in result.names) >= 4
