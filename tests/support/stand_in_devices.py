"""Stand-ins for a CUDA driver and for libtpu, which note each process that would take a device."""

import subprocess

_NOTE = r"""
#include <cstdio>
#include <cstdlib>
#include <cstring>
static void note() {
  char command[4096] = {};
  size_t size = fread(command, 1, sizeof command - 1, fopen("/proc/self/cmdline", "r"));
  for (size_t at = 0; at < size; at++) if (!command[at] || command[at] == '\n') command[at] = ' ';
  FILE *notes = fopen(getenv("TAKEN_BY"), "a");
  fprintf(notes, "%s\n", command);
  fclose(notes);
}
"""
# One card, whose memory is full.
_DRIVER = """
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12090; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int) { *device = 0; return 0; }
int cuDeviceGetName(char *name, int, int) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetPCIBusId(char *id, int, int) { strcpy(id, "0000:00:00.0"); return 0; }
int cuDeviceComputeCapability(int *major, int *minor, int) { *major = 8; *minor = 0; return 0; }
int cuDeviceGetAttribute(int *value, int, int) { *value = 8; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { *bytes = 1ul << 33; return 0; }
int cuDevicePrimaryCtxGetState(int, unsigned *flags, int *active) { return *flags = *active = 0; }
int cuDevicePrimaryCtxSetFlags_v2(int, unsigned) { return 0; }
int cuCtxGetCurrent(void **context) { *context = nullptr; return 0; }
int cuCtxSetCurrent(void *) { return 0; }
int cuDevicePrimaryCtxRetain(void **, int) { note(); return 2; }
}
"""
_LIBTPU = "__attribute__((constructor)) static void on_load() { note(); }"
# TensorFlow is never given the name `local`, for which it would ask a metadata server.
_TWO_CPUS_FOR_A_TPU = """
import wrapt

@wrapt.when_imported("distributed.algorithms.devices.strategy")
def replace(strategy):
    def two_cpus():
        from tests.support.mirrored import two_logical_cpus
        return two_logical_cpus()

    strategy._tpu_strategy = two_cpus
"""


class StandIns:
    def __init__(self, folder):
        self._folder = folder / "stand-ins"
        self._folder.mkdir()
        self._notes = self._folder / "notes"
        self._notes.touch()

    def gpu(self):
        """Returns the variables under which a process finds the GPU."""
        self._compile(_DRIVER, "libcuda.so.1")
        return {"LD_LIBRARY_PATH": str(self._folder), "TAKEN_BY": str(self._notes)}

    def tpu(self, python_path, more_code=""):
        """Returns those under which it finds the packages for a TPU, and trains on two CPUs."""
        for name, text in {
            "libtpu/__init__.py": "",
            "sitecustomize.py": _TWO_CPUS_FOR_A_TPU + more_code,
            "tensorflow_tpu-2.15.1.dist-info/METADATA": "Name: tensorflow-tpu\nVersion: 2.15.1\n",
        }.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_text(text)
        self._compile(_LIBTPU, "libtpu/libtpu.so")
        return {
            "PYTHONPATH": f"{self._folder}:{python_path}",
            "TAKEN_BY": str(self._notes),
            "WRAPT_DISABLE_EXTENSIONS": "1",
            # As on a TPU VM, where this would have every role load it.
            "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(self._folder / "libtpu/libtpu.so"),
        }

    def taken_by(self):
        """Returns the command line of each process that has taken the device."""
        return self._notes.read_text().splitlines()

    def _compile(self, source, name):
        command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", self._folder / name]
        subprocess.run(command, input=_NOTE + source, text=True, check=True, timeout=120)
