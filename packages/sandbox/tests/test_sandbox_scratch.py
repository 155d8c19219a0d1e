from ferrule_sandbox.guest.process.scratch import Quota


def test_a_scan_changes_the_mode_of_nothing_but_a_folder(tmp_path):
    file = tmp_path / "file"
    file.touch(0o600)
    assert Quota([str(file)], 1).excess() is None
    assert file.stat().st_mode & 0o777 == 0o600
