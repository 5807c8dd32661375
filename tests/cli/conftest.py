import dataclasses
import json

import pytest

from tfpp.cli.main import main


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def examples(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    @property
    def error(self):
        """The one message of a refusal."""
        assert self.status != 0
        assert self.err.count("error: ") == 1
        assert "Traceback" not in self.err
        return self.err[self.err.index("error: ") :]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `tfpp` in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or a list of JSON objects to a file, and returns its name."""

    def write_file(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(example) + "\n" for example in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file
