"""A real OpenSSH server on the loopback address, with keys and a config of its own."""

import contextlib
import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
# Once it has stored a block, a sweep waits until this file is gone.
HOLD = """
import os, pathlib, time

def fsync(descriptor, real=os.fsync):
    real(descriptor)
    file = pathlib.Path(f"/proc/self/fd/{descriptor}").resolve()
    if file.name == "records.jsonl" and '"type":"block"' in file.read_text().splitlines()[-1]:
        while os.path.exists(__file__):
            time.sleep(0.05)

os.fsync = fsync
"""


class Server:
    """With `env`, `ssh board` reaches it."""

    def __init__(self, folder):
        self._folder = folder
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key], check=True
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
            "KexAlgorithms curve25519-sha256\n"  # the default takes far longer
            f"SetEnv TMPDIR={folder} HOME={folder} PYTHONPATH={folder}/site "
            "INFER_BENCH_MAX_WAIT=0 OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4\n"
            # As a talkative login script does.
            'ForceCommand printf welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        # Whatever name is given, this server is the only one that can be reached.
        (folder / "config").write_text(
            f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nBatchMode yes\n"
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\n"
        )
        (folder / "bin").mkdir()
        real = shlex.join([shutil.which("ssh"), "-F", str(folder / "config")])
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.env = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def start(self):
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # its service would have made this
        log = self._folder / "log"
        log.write_text("")
        self._process = subprocess.Popen(
            [SSHD, "-D", "-f", self._folder / "sshd_config", "-E", log]
        )
        while "listening" not in log.read_text():
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)

    @contextlib.contextmanager
    def holding_sweeps(self):
        """Until this ends, a sweep that starts within it gets no further than its first block."""
        file = self._folder / "site/sitecustomize.py"
        file.parent.mkdir()
        file.write_text(HOLD)
        try:
            yield
        finally:
            file.unlink()

    def drop_connections(self):
        for child in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if child.name().startswith("sshd"):
                    child.kill()

    def stop(self):
        if self._process.poll() is not None:
            return
        self._process.send_signal(signal.SIGSTOP)  # so that no new connection slips in
        self.drop_connections()
        self._process.kill()
        self._process.wait()
