"""Who a row or folder belongs to. Each remedy that an error offers is followed."""

import re

import pytest

PEOPLE = {"p.csv": "subject,age\nsub-01,30\nsub-02,40\n"}


def table(*ids):
    return "code,a_thickness\n" + "".join(f"{name},{n}\n" for n, name in enumerate(ids, 1))


def volumes(folders):
    text = "# ColHeaders StructName Volume_mm3\nLeft-Hippocampus {}\n"
    return {f"{folder}/stats/aseg.stats": text.format(size) for folder, size in folders.items()}


def values(records):
    return records.features.iloc[:, 0].to_dict()


def offered(message):
    return re.findall(r'ids = ".+?"', message)


@pytest.mark.parametrize(
    "name", ["{}_T1w", "{}_acq-mprage_T1w.nii.gz", "/in/{}.nii", "{}_run-1_T1w"]
)
def test_a_row_named_after_its_image_joins_its_person(read, name):
    files = PEOPLE | {"t.csv": table(name.format("sub-02"), name.format("sub-01"))}
    records = read(files)
    assert (values(records), list(records.y)) == ({"sub-01": 2, "sub-02": 1}, [30, 40])
    assert values(read(files, f'exclude = ["{name.format("sub-02")}"]')) == {"sub-01": 2}


def test_ids_that_need_no_joining_stay_as_they_are(read):
    assert list(values(read(table("a_T1w", "b_T1w")))) == ["a_T1w", "b_T1w"]


def test_any_other_wrapping_gets_the_pattern_that_undoes_it(read, refusal):
    files = PEOPLE | {"t.csv": table("mwp1sub-01_seg", "mwp1sub-02_seg")}
    [line] = offered(refusal(files))
    assert read(files, line).target.to_dict() == {"sub-01": 30, "sub-02": 40}


def test_oasis_scans_are_not_people(read):
    ids = [f"OAS3{person}_MR_d{day}" for person in (1, 2) for day in ("1200", "0090")]
    assert values(read(table(*ids))) == {"OAS31": 2, "OAS32": 4}


@pytest.mark.parametrize(
    "names",
    [
        "P{0}_2 P{0}_1",
        "P{0}_2 P{0}",
        "P{0}-20240105 P{0}-20190630",
        "P{0}_2024-0{0}-05 P{0}_2019-06-1{0}",
        "P{0}_I9{0}234 P{0}_I1{0}234",
        "P{0}_20252_3_0 P{0}_20252_2_0",
        "P{0}_V2_MR P{0}_V1_MR",
        "P{0}v2 P{0}v1",
        "post_P{0} pre_P{0}",
    ],
)
def test_ids_that_may_hide_scans_are_asked_about(read, refusal, names):
    text = table(*(name.format(person) for person in (1, 2, 3) for name in names.split()))
    as_scans, as_people = offered(refusal(text))
    assert list(values(read(text, as_scans)).values()) == [2, 4, 6]
    assert len(values(read(text, as_people))) == 6


@pytest.mark.parametrize("last", ["Mittelwert", "fsaverage"])
def test_a_last_row_unlike_the_others_is_asked_about(read, refusal, last):
    message = refusal(text := table(*(f"s{number}" for number in range(9)), last))
    assert f"it ends with {last!r}" in message
    assert len(values(read(text, *offered(message)))) == 10
    assert len(values(read(text, f"exclude = [{last!r}]"))) == 9


def test_numbered_people_of_several_centres_are_not_asked_about(read):
    ids = [f"{centre:03}_S_{centre}{n}" for centre in range(8) for n in range(3)]
    assert len(values(read(table(*ids)))) == 24


def test_an_id_in_another_case_is_asked_about(read, refusal):
    message = refusal(text := table("sub-01", "sub-02", "SUB-01"))
    assert "'SUB-01' differs only in case from 'sub-01'" in message
    assert len(values(read(text, *offered(message)))) == 3


def test_longitudinal_runs_come_before_templates_and_cross_sectional_ones(read):
    folders = {"s1": 1, "s1_ses-1": 2, "s1_ses-2": 3, "s2_ses-1": 6}
    folders |= {"s1_ses-1.long.s1": 4, "s1_ses-2.long.s1": 5, "s2": 7}
    records = read(volumes(folders) | {"s2/base-tps": "s2_ses-1"}, features="Left-*")
    assert values(records) == {"s1": 4, "s2": 6}
    assert "longitudinal runs were used" in " ".join(records.notes)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"sub-01/FreeSurfer": 1}, {"sub-01": 1}),
        ({"A/T1/fs": 1, "B/T1/fs": 2}, {"A": 1, "B": 2}),
        (
            {"sub-01/ses-2/fs": 1, "sub-01/ses-1/fs": 2, "sub-02/ses-1/fs": 3},
            {"sub-01": 2, "sub-02": 3},
        ),
    ],
)
def test_a_folder_that_everyone_has_is_no_id(read, folders, expected):
    assert values(read(volumes(folders), features="Left-*")) == expected


def test_folders_of_visits_get_a_pattern(read, refusal):
    files = volumes({"A/v2": 1, "A/v1": 2, "B/v1": 3})
    [line] = offered(refusal(files, features="Left-*"))
    assert values(read(files, line, features="Left-*")) == {"A": 2, "B": 3}


@pytest.mark.parametrize("line", ["s1 s2 s3", "s1,s2,s3"])
def test_a_list_on_one_line_is_refused(read, refusal, line):
    files = {"t.csv": table("s1", "s2", "s3", "s4"), "out.txt": line}
    assert re.search("out.txt: .* one ID a line", refusal(files, 'exclude = "out.txt"'))
    assert list(values(read({"out.txt": "s1\ns2\ns3"}))) == ["s4"]
