import pytest

from multibrain_client.reading import read_site
from multibrain_core.errors import InputError
from multibrain_core.study.schema import Study


@pytest.fixture
def write(tmp_path):
    """Put {name: text or bytes} into the folder of a site called 'north'."""

    def write(files):
        folder = tmp_path / "north"
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return write


@pytest.fixture
def read(write):
    """Read files, or the text of t.csv, against a study of age from `*_thickness`."""

    def read(files, toml=None, **study):
        files = files if isinstance(files, dict) else {"t.csv": files}
        folder = write(files if toml is None else files | {"site.toml": toml})
        return read_site(
            folder,
            Study(**{"target": "age", "features": "*_thickness", "release": "exact"} | study),
        )

    return read


@pytest.fixture
def refusal(read):
    """The message with which `read` fails: one line that names the site."""

    def refusal(*files, **study):
        with pytest.raises(InputError) as caught:
            read(*files, **study)
        message = str(caught.value)
        assert message.startswith("Site 'north', ")
        assert message.endswith(".")
        assert "\n" not in message
        return message

    return refusal
