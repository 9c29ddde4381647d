"""Work inside a native sandbox beside the host: the same programs, CPUs and disk, in turns."""

import argparse
import statistics
import subprocess
from pathlib import Path

from benchmarks.table import row, within
from crannog import Size
from tests.support import out, temporary_home

CPUS = 2

PREPARE = r"""
mkdir source tree
perl -e 'for $d (1..50) { mkdir "tree/$d"; for (1..40) { open F, ">tree/$d/$_"; print F "$d $_\n" x 100 } }'
for unit in 1 2 3 4; do
    printf '#include <%s.h>\n' stdio stdlib string unistd pthread >source/$unit.c
    for n in $(seq 25); do
        echo "int f${unit}_$n(char *s) { int h = 1; while (*s) h += h * $n ^ *s++; return putchar(h); }"
    done >>source/$unit.c
done
printf 'all.so: 1.o 2.o 3.o 4.o\n\t$(CC) -shared -o $@ $^\n' >source/Makefile
head -c 256M /dev/urandom >large
"""
SUM = "perl -e '$sum += $_ * $_ for 1..5e6'"
# Each leaves the directory as it found it.
WORKLOADS = {
    "Computing, on both CPUs": f"{SUM} & {SUM}; wait $!",
    "System calls: one-byte reads and writes": "dd if=/dev/zero of=/dev/null bs=1 count=200000 status=none",
    "Starting 400 processes": "for n in $(seq 400); do /bin/true; done",
    "Compiling C with `make -j2`": "make -s -j2 -C source CFLAGS='-O2 -fPIC'; rm source/*o",
    "Copying and deleting 2,000 small files": "cp -r tree copy; rm -r copy",
    "Git: adding and committing 2,000 files": "cd tree; git init -q; git add .; "
    "git -c user.name=a -c user.email=a@example.com commit -qm all; git status -s; rm -rf .git",
    "Scanning 2,000 files 40 times": "for n in $(seq 40); do du -s tree; done",
    "Writing 256 MB and reading it back": "dd if=large of=copy bs=1M status=none; wc -l <copy; rm copy",
}


def timed(script):
    """The shell times itself, so that neither side pays for being started."""
    clocked = f"set -e; TIMEFORMAT='%R %U %S'; time {{ {script}; }} >/dev/null"
    return ["env", "-i", "PATH=/usr/bin:/bin", "LANG=C.UTF-8", "GIT_CONFIG_NOSYSTEM=1", "bash", "-c", clocked]


def inside(sandbox, script):
    result = sandbox.exec(timed(script))
    if not result.success:
        raise SystemExit(result.stderr)
    return result.stderr


def outside(directory, cpus, script):
    argv = ["taskset", "-c", cpus, *timed(script)]
    return subprocess.run(argv, cwd=directory, stderr=subprocess.PIPE, text=True, check=True).stderr


def milliseconds(report, cpu_time):
    wall, user, system = map(float, report.split()[-3:])
    return 1000 * (user + system if cpu_time else wall)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a word of the rows to run")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; leaves out the watchdog")
    options = parser.parse_args()
    with temporary_home() as home:
        sandbox = home.start().create(size=Size(cpus=CPUS))
        cpus = out(sandbox, "taskset -cp $$").split()[-1]
        directory = Path(home.path, "on-the-host")
        directory.mkdir()
        sides = [lambda script: inside(sandbox, script), lambda script: outside(directory, cpus, script)]
        for side in sides:
            side(PREPARE + "sync -f .")
        for name, script in WORKLOADS.items():
            if options.only not in name:
                continue
            samples = [[], []]
            for turn in range(options.rounds):
                for index in (turn % 2, 1 - turn % 2):  # Going first has its own cost.
                    samples[index].append(milliseconds(sides[index](script), options.cpu_time))
            ours, hosts = map(statistics.median, samples)
            row(name, ours, "host", hosts, within(1.05))


if __name__ == "__main__":
    main()
