import pytest

from jaxlesion.runtime import plugins


@pytest.mark.parametrize(
    ("statement", "files"),
    [
        ("import users_values", ["users_values.py"]),
        (
            "from users_package import users_values",
            ["users_package/users_values.py", "users_package/__init__.py"],
        ),
        ("from users_folder import users_values", ["users_folder/users_values.py"]),
    ],
    ids=["module", "package", "folder"],
)
def test_what_a_file_imports_is_neither_stale_nor_another_folders(tmp_path, statement, files):
    found = []
    for value, folder in enumerate("aab"):
        (tmp_path / folder / files[0]).parent.mkdir(parents=True, exist_ok=True)
        for name in files:
            (tmp_path / folder / name).write_text(f"VALUE = {value}\n")
        (tmp_path / folder / "mine.py").write_text(f"{statement}\nvalue = users_values.VALUE\n")
        found.append(plugins.load(f"{tmp_path / folder}/mine.py:value"))
    assert found == [0, 1, 2]
