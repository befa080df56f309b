"""Runs commands as a cluster would, without one.

Each container is process 1 and an ordinary user, on a read-only root that holds only the
installed software and the mounts it was given. Each machine is a network namespace on one switch.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.commands import ROOT
from tests.support.namespaces import Host

USER = 10001
TIMEOUT_S = 600
_SOFTWARE = ("/usr", "/bin", "/lib", "/lib64", "/etc/fonts", ROOT, sys.prefix, sys.base_prefix)
_ENTER = """
set -e
umask 022
root=$1
mount -t tmpfs -o mode=755 root "$root"
for _ in $(seq "$2"); do
  mkdir -p "$root$4"
  mount --bind -o "$5" "$3" "$root$4"
  set -- "$1" "$2" "${@:6}"
done
mkdir -p "$root"/{proc,dev,sys,etc}
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
cp /etc/ld.so.cache "$root/etc"
echo "$HOSTS" >"$root/etc/hosts"
echo "hosts: files" >"$root/etc/nsswitch.conf"
mount -o remount,ro "$root"
exec chroot --userspec="$USER_ID:$USER_ID" "$root" env --unset=HOSTS "${@:3}"
"""


class Cluster(contextlib.ExitStack):
    """`names` are its machines, which know each other by those names and by no others."""

    def __init__(self, folder, names):
        super().__init__()
        self._folder = folder
        self.addresses = {name: f"10.77.0.{n}" for n, name in enumerate(names, 2)}
        self.machines = {name: self.enter_context(Host()) for name in names}
        switch = self.enter_context(Host())
        _configure(switch, "link add switch up type bridge")
        for number, (name, machine) in enumerate(self.machines.items()):
            switch.connect("10.77.0.1", machine, self.addresses[name])
            _configure(
                switch,
                "address flush dev eth0",
                "link set eth0 down",
                f"link set eth0 name port{number}",
                f"link set port{number} up master switch",
            )

    def volume(self):
        """Returns an empty folder that containers may write to."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        os.chown(folder, USER, USER)
        return folder

    def start(self, machine, command, mounts, variables):
        """`mounts` has a folder for each path in the container."""
        binds = [(folder, path, "rw") for path, folder in mounts.items()]
        binds += [(path, path, "ro") for path in _SOFTWARE if os.path.exists(path)]
        hosts = {"localhost": "127.0.0.1"} | self.addresses
        environment = {
            "PATH": f"{sys.prefix}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOSTS": "\n".join(f"{address} {name}" for name, address in hosts.items()),
            "USER_ID": str(USER),
        }
        isolated = ["unshare", "--mount", "--pid", "--fork", "bash", "-c", _ENTER, "enter"]
        words = [self.volume(), len(binds), *(word for bind in binds for word in bind), *command]
        log = self.volume() / "log"
        with self.machines[machine].entered(), log.open("wb") as output:
            process = subprocess.Popen(
                [*isolated, *map(str, words)],
                env=environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        container = Container(process, log)
        self.callback(container.kill)
        return container


class Container:
    def __init__(self, process, log):
        self._process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def is_running(self):
        return self._process.poll() is None

    def terminate(self):
        psutil.Process(self._process.pid).children()[0].terminate()

    def kill(self):
        """Ends its process 1, and with that all the others."""
        if self.is_running:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._process.pid).children():
                    child.kill()
            self._process.kill()
            self._process.wait(TIMEOUT_S)

    def expect(self, status):
        assert self._process.wait(TIMEOUT_S) == status, self.log


def _configure(host, *commands):
    with host.entered():
        script = "\n".join(commands) + "\n"
        subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True, timeout=60)
