"""What `meson install` puts in place: programs, manual, completion and service, and the packages' lists of them."""

import glob
import os
import re
import shutil

import pytest

from harness import SOURCE, is_mounted, need

pytestmark = pytest.mark.plain_only
PROGRAMS = ["latchctl", "latchd", "latchfs"]


@pytest.fixture
def prefix(installed):
    return installed / "usr/local"


def terms_of_help(text):
    """The flags, mount options and commands that start its indented lines."""
    heads = [line.strip().split("  ")[0] for line in text.splitlines() if re.match(r" {2,6}[-a-z]", line)]
    options = {head.split()[1].split("=")[0] for head in heads if head.startswith("-o ")}
    flags = {flag for head in heads for flag in re.findall(r"(?:^|, )(--?[A-Za-z][-a-z]*)", head)}
    return options | flags | {head.split()[0] for head in heads if head[0] != "-"}


def terms_of_page(source):
    """The bold words that start the entries of its sections on flags, options and commands."""
    sections = re.findall(r"^# [A-Z ]*(?:FLAGS|OPTIONS|COMMANDS)\n(.*?)(?=^# )", source, re.M | re.S)
    heads = re.findall(r"^(\*.*)\n\t", "".join(sections), re.M)
    return {term for head in heads for term in re.findall(r"(?:^|, )\*(-{0,2}[A-Za-z][-a-z_]*)", head)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_man_page_and_help_list_the_same(world, prefix, name):
    page = (SOURCE / f"man/{name}.8.scd").read_text()
    terms = terms_of_help(world.run(prefix / "bin" / name, "--help", check=True).stdout)
    assert "--version" in terms and terms == terms_of_page(page)
    assert "\n# EXAMPLES\n" in page and (prefix / f"share/man/man8/{name}.8").stat().st_size


def test_the_packages_have_the_programs_version(world, prefix):
    version = re.match(r"latchfs \((.*?)\)", (SOURCE / "debian/changelog").read_text())[1]
    for name in PROGRAMS:
        assert world.run(prefix / "bin" / name, "--version", check=True).stdout == f"{name} {version}\n"


def test_every_installed_file_is_in_one_package(prefix):
    patterns = [line for path in SOURCE.glob("debian/*.install") for line in path.read_text().split()]
    packaged = [glob.glob(pattern.removeprefix("usr/"), root_dir=prefix) for pattern in patterns]
    files = [str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()]
    assert all(packaged) and sorted(sum(packaged, [])) == sorted(files)


def test_a_moved_tree_mounts(world, installed):
    moved = shutil.copytree(installed, world.root / "moved", symlinks=True)
    assert all(path.resolve(strict=True).is_relative_to(moved) for path in moved.rglob("*"))
    point = world.directory("point")
    world.run(moved / "usr/sbin/mount.latchfs", world.backing, point, "-o", "local", env={}, check=True)
    assert is_mounted(point) and os.listdir(point) == []


@pytest.mark.parametrize("line, words, expected", [
    ("latchd --li", ["--li"], ["--listen"]),
    ("latchd --log-level w", ["--log-level", "w"], ["warning"]),
    ("latchd --ch", ["--ch"], ["--check"]),
    ("latchctl m", ["m"], ["metrics"]),
    ("latchfs --fore", ["--fore"], ["--foreground"]),
    ("latchfs a b -o local,key", ["a", "b", "-o", "local,key"], ["local,keyfile=", "local,keys="]),
    ("latchfs -o server=a:1,nod", ["-o", "server", "=", "a", ":", "1,nod"], ["1,nodelegate"]),
    ("latchfs -o onlost=k", ["-o", "onlost", "=", "k"], ["kill"]),
    ("latchctl --json do", ["--json", "do"], ["doctor"]),
    ("latchctl doctor s", ["doctor", "s"], []),
])
def test_bash_completes(world, prefix, line, words, expected):
    script = """source "$1"; COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDS=("${@:3}") COMP_CWORD=$(($# - 3))
                _latchfs "$3" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    name = line.split()[0]
    result = world.run("bash", "-c", script, "bash", prefix / "share/bash-completion/completions" / name, line,
                       prefix / "bin" / name, *words, check=True)
    assert (result.stdout.split(), result.stderr) == (expected, "")


def test_the_service_makes_no_ordering_cycle_with_etcds_upstream_unit(world, prefix):
    need("systemd-analyze")
    units = world.directory("units")
    (units / "latchd.service").write_text((prefix / "lib/systemd/system/latchd.service").read_text())
    (units / "etcd.service").write_text("[Unit]\nAfter=remote-fs.target\nWants=remote-fs.target\n"
                                        "[Service]\nExecStart=/bin/true\n")
    (units / "srv.mount").write_text("[Mount]\nWhat=server:/srv\nWhere=/srv\nType=nfs\n")
    (units / "site.target").write_text("[Unit]\nWants=latchd.service etcd.service srv.mount\n")
    result = world.run("systemd-analyze", "verify", "--man=no", units / "site.target")
    assert result.returncode == 0 and "ordering cycle" not in result.stderr, result.stderr


def test_systemd_accepts_the_metrics_units(world, prefix):
    need("systemd-analyze")
    units = (prefix / "lib/systemd/system").glob("latchfs-metrics.*")
    result = world.run("systemd-analyze", "verify", "--man=no", *units)
    assert result.returncode == 0 and "latchfs-metrics" not in result.stderr, result.stderr


def test_systemd_finds_the_service_confined(world, prefix):
    need("systemd-analyze")
    unit = prefix / "lib/systemd/system/latchd.service"
    result = world.run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
    assert result.returncode == 0 and "latchd.service:" not in result.stderr, result.stdout + result.stderr
