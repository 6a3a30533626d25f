import pytest

from multibrain_client.reading.site_file import SiteFile
from multibrain_core.errors import InputError
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import read_settings

STUDY = 'target = "âge"\nfeatures = ["*"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(write, encoding, line_end):
    folder = write({"s.toml": STUDY.replace("\n", line_end).encode(encoding)})
    assert read_settings(folder / "s.toml", Study) == Study(target="âge", features="*")


def test_keys_in_any_case(write):
    folder = write(
        {"s.toml": 'Target = "Age"\nFEATURES = "b"\nsame-units = "b"\n[Validation]\nLabels = 2'}
    )
    expected = Study(target="Age", features="b", same_units="b", validation={"labels": 2})
    assert read_settings(folder / "s.toml", Study) == expected


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        (Study, STUDY + "covariate = []", "'covariate' is unknown (did you mean 'covariates'?)"),
        (Study, STUDY + "[validation]\nlabel = 1", "'label' under [validation] is unknown (did"),
        (Study, STUDY + "[validation]\nseed = 1", "move it above the first [section]"),
        (Study, STUDY + 'Target = "x"', "'target' is given twice"),
        (Study, 'target = "age"', "the key 'features' is missing"),
        (Study, STUDY + 'seed = "1"', "'seed' has '1'; make it a whole number without quotes"),
        (Study, STUDY + 'classes = ["a"]', "'classes' needs two or more levels"),
        (Study, STUDY + 'methods = ["svm"]', "'methods' has no 'svm'"),
        (Study, STUDY + "[include]\nage = {minimum = 3}", "'include.age.minimum' is unknown"),
        (Study, STUDY + '[include]\nage = {min = "x"}', "'include.age.min' has 'x'"),
        (Study, STUDY + "[include]\nage = {min = 3, max = 2}", "'include.age' has its 'min' above"),
        (Study, "target = “age”", "curly quotes"),
        (Study, 'target: "age"', "in place of the colon"),
        (Study, "target = age", "text in quotes"),
        (Study, 'features = ["a",', "lists in brackets"),
        (Study, "a = " + "[" * 5000, "nested too deeply"),
        (SiteFile, 'tables = ["C:\\data\\x.csv"]', "write paths with /"),
        (SiteFile, "images = 3", "'images' has 3"),
        (SiteFile, "[policy]\nmin_subjects = 9", "'policy.min_subjects' has 9; make it 10 or more"),
        (SiteFile, "[policy]\nopen = true", "'open' under [policy] is unknown"),
        (SiteFile, "[values.sex]\nM = 1\nF = 1.0", "gives '1' two levels of 'sex'"),
        (SiteFile, '[columns]\nage = "x"\nsize = "X"', "gives 'x' two names"),
        (SiteFile, '[values.sex]\nM = 1\nexclude = ["s1"]', "move that line above"),
        (SiteFile, "[expected_rates]\na = 0.5\nb = 0.3", "adds up to 0.8"),
    ],
)
def test_errors_name_the_file_and_the_cause(write, kind, text, words):
    path = write({"s.toml": text}) / "s.toml"
    with pytest.raises(InputError) as caught:
        read_settings(path, kind)
    assert str(caught.value).startswith(f"{path}: ")
    assert words in str(caught.value)


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match=r"s\.toml: cannot be read"):
        read_settings(tmp_path / "s.toml", Study)
