import pytest


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "здесь (1) [a]").mkdir()
    monkeypatch.chdir(folder)
    return folder
