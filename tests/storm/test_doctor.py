import os

from support import ROOT, run_cli


def run_doctor(program_directory):
    return run_cli("doctor", env=os.environ | {"PATH": str(program_directory)}, cwd=ROOT)


def write_program(path, output):
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)


def test_missing_programs_are_reported_with_a_remedy(tmp_path):
    result = run_doctor(tmp_path)
    assert result.returncode == 1
    assert "MISSING  Leiningen (lein): apt install leiningen" in result.stdout
    assert "ok       The project's files" in result.stdout


def test_versions_are_compared_as_numbers(tmp_path):
    write_program(tmp_path / "java", 'openjdk version "25.0.1"')
    write_program(tmp_path / "mvn", "Apache Maven 3.9.16")
    output = run_doctor(tmp_path).stdout
    assert "ok       Java 25" in output
    assert "MISSING  Maven 3.10" in output
