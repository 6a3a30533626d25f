import json
from io import BytesIO

import pytest
from openpyxl import Workbook

from multibrain_client.reading import site_files
from multibrain_client.reading.formats.table import MOST_BYTES, MOST_COLUMNS, MOST_ROWS

CLEAN = "subject,age,sex,a_thickness\n007,31.5,F,2.296\nZoë,40,M,1.75\n"
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")

VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": f'{HEADER}\n007,"31,5",F,"2,296"\nZoë,40,M,"1,75"',
    "separator line": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "split accents": CLEAN.replace("ë", "e\u0308"),
    "titles": "Thickness by age, sex\nSubject:,all\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n , ,,\n"),
    "case and spacing": " Subject , AGE,Sex ,A Thickness\n"
    + BODY.replace(",", " , ").replace("F", "f"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals and a footnote": CLEAN + "Mean,35.75,,2.02\nMeasured in May,,,\n",
    "header twice": CLEAN.replace("Zoë", f"{HEADER}\nZoë"),
    "row numbers": ",code,age,sex,a_thickness\n0,007,31.5,F,2.296\n1,Zoë,40,M,1.75\n",
}


def workbook(**sheets):
    book, stream = Workbook(), BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def assert_clean(records):
    assert records.features.to_dict() == {"a_thickness": {"007": 2.296, "Zoë": 1.75}}
    assert records.target.tolist() == [31.5, 40]
    assert records.covariates.sex.tolist() == ["f", "m"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_as_people_save_it(read, variant):
    assert_clean(read(VARIANTS[variant], covariates="sex"))


def test_a_workbook_joins_its_sheets(read):
    book = workbook(
        about=[["Exported in May"]],
        people=[["Our cohort"], [], ["ID", "Age", "Sex"], ["007", 31.5, "F"], ["Zoë", 40, "M"]],
        scans=[["ID", "a_thickness", "note"], ["Zoë", 1.75], ["007", 2.296, "fine"]],
    )
    assert_clean(read({"t.XLSX": book, "~$t.xlsx": b"\0"}, covariates="sex"))


@pytest.mark.parametrize(
    ("cells", "toml", "numbers"),
    [
        (["2,296", "1,750"], "", [2.296, 1.75]),
        (["2.296", "1.750"], "", [2.296, 1.75]),
        (["1.234,5", "1.234.567"], "", [1234.5, 1234567]),
        (["1 234,5", "1'234.5"], "", [1234.5, 1234.5]),
        (["1.200", "950"], 'decimal = ","', [1200, 950]),
        (["1,200", "950"], 'decimal = "."', [1200, 950]),
        (["−1,5", "1,5E+02"], "", [-1.5, 150]),
    ],
)
def test_decimal_marks(read, cells, toml, numbers):
    records = read("id;a_thickness\na;{}\nb;{}".format(*cells), toml)
    assert records.features.a_thickness.tolist() == numbers


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ('id,a_thickness\na,"1,200"', "column 'a_thickness': the ',' in '1,200' may mark"),
        ("id;a_thickness\na;1.200\nb;950", "the '.' in '1.200' may mark"),
        ("id;age;a_thickness\na;31,5;1.200", "the '.' in '1.200' may mark"),
        (CLEAN + "s3,31,5,F,2.2", "t.csv: line 4 has 5 cells under 4 column names"),
        (CLEAN + "s3,31", "line 4 has 2 cells"),
        (CLEAN + f"{HEADER},b_thickness\ns3,1,F,2,3", "line 5 has 5 cells"),
        (CLEAN + 's3,"31,F,2\ns4,3,M,2', "line 4 has a stray quotation mark"),
        (f"{HEADER}\ncode,years,,2\n{BODY}", "'years' (subject 'code') is not a number"),
        (HEADER, "column names but no rows"),
        (BODY, "no row has the names"),
        ("", "no row has the names"),
        ("age,a_thickness\n30,2.1", "no subject column"),
        (",a_thickness\n0,2.1\n1,2.2", "no subject column"),
        ({}, "holds no table"),
        ({"t.xlsx": CLEAN}, "t.xlsx: it is damaged"),
        ({"t.csv": CLEAN, "labels.xls": b"\xd0"}, "labels.xls: this format is not read"),
        ({"t.csv": b"\x81\x8d\xff" * 9}, "no row has the names"),
        ({"t.tsv": CLEAN, "t.json": "{"}, "t.json: it is not valid JSON"),
    ],
)
def test_what_cannot_be_read_is_named(refusal, files, words):
    assert words in refusal(files)


def test_limits(write, refusal):
    assert "over the limit" in refusal(HEADER + "\n" * (MOST_ROWS + 2))
    assert "over the limit" in refusal("a," * MOST_COLUMNS + "b")
    with (write({}) / "t.csv").open("wb") as stream:
        stream.truncate(MOST_BYTES + 1)
    assert "over the limit of 250 MB" in refusal({})


@pytest.mark.parametrize(
    "levels",
    [{"1": "Male", "2": "Female"}, {"1": {"Description": "male"}, "2": {"Description": "female"}}],
)
def test_a_bids_sidecar_explains_codes(read, levels):
    files = {
        "participants.tsv": "participant_id\tsex\ta_thickness\nsub-1\t2\t2.5\nsub-2\t1\tn/a\n",
        "participants.json": json.dumps({"sex": {"Levels": levels}}),
    }
    assert read(files, target="sex", classes=["male", "female"]).target.tolist() == [1, 0]


APARC = """# hemi lh
# subjectname output
# Measure Cortex, MeanThickness, Mean Thickness, 2.4, mm
# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, 1400000.5, mm^3
# ColHeaders StructName NumVert SurfArea GrayVol ThickAvg ThickStd MeanCurv GausCurv FoldInd CurvInd
cuneus   1000   700   1500  {} 0.5  0.1  0.02  7  1.0
"""
ASEG = """# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Volume, 1400000.5, mm^3
# NRows 1
# ColHeaders  Index SegId NVoxels Volume_mm3 StructName
  1  10  7000  7100.5  Left-Thalamus-Proper
"""


def test_freesurfer_folders(read):
    files = {"people.csv": "id,age\ns2,50\ns1,30"}
    for subject, thickness in (("s1", 2.1), ("s2", 2.2)):
        files[f"freesurfer/{subject}/stats/lh.aparc.stats"] = APARC.format(thickness)
        files[f"freesurfer/{subject}/stats/lh.aparc.pial.stats"] = APARC.format(9)
        files[f"freesurfer/{subject}/stats/aseg.stats"] = ASEG
    records = read(files, features=["*_thickness", "lh_cuneus_area", "Lthal"], covariates="ICV")
    assert records.features.to_dict("list") == {
        "left_thalamus": [7100.5] * 2,
        "lh_cuneus_area": [700] * 2,
        "lh_cuneus_thickness": [2.1, 2.2],
    }
    assert records.covariates.ICV.tolist() == [1400000.5] * 2
    assert records.target.to_dict() == {"s1": 30, "s2": 50}


def test_a_stats_file_cut_short(refusal):
    message = refusal({"s1/stats/aseg.stats": ASEG.replace("NRows 1", "NRows 2")})
    assert "s1/stats/aseg.stats: it is cut short" in message


def test_which_files_are_read(write, read):
    output = "subject,method,prediction,lower,upper\n007,mean,1,0,2\n"
    used = {"validation.csv": CLEAN, "p.tsv": "id\tx\n007\t1", "p.json": "{}", "out.txt": "s9"}
    used["site.toml"] = 'exclude = "out.txt"'
    others = {"predictions.csv": output, "._t.csv": b"\0", "README.txt": "Has id, age, sex."}
    others |= {"multibrain/aseg.stats": "", ".old/aseg.stats": "", "old/t.csv": "", "a.png": ""}
    folder = write(used | others)
    assert site_files(folder) == sorted(folder / name for name in used)
    assert_clean(read({}, covariates="sex"))


def test_tables_lists_files_and_patterns(read, refusal):
    files = {
        "a/t[1].csv": "id,age\ns1,3",
        "b/x.dat": "id,a_thickness\ns1,2",
        "t.csv": "id,age\ns1,4",
    }
    assert read(files, "tables = ['a\\t[1].csv', 'b/*.dat']").target.tolist() == [3]
    assert "lists 'c.csv', which matches no file" in refusal(files, 'tables = "c.csv"')
