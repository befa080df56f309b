# shellcheck shell=bash
# Makes the virtual environments that the other scripts run in. Source it; do not run it.

ROOT="$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
UV="$ROOT/.venv-uv/bin/uv"

fail() {
  echo "$*" >&2
  exit 2
}

is_python() { # INTERPRETER VERSION
  [[ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" == "$2" ]]
}

# Prints an interpreter of the given version. Each is tried, since pyenv's shims exist even for
# versions that are not selected.
find_python() { # VERSION
  local candidate
  for candidate in "python$1" python3 "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python \
    "$HOME/.local/share/uv/python/cpython-$1".*/bin/python "/usr/bin/python$1"; do
    if is_python "$candidate" "$1"; then
      "$candidate" -c 'import sys; print(sys.executable)'
      return
    fi
  done
  return 1
}

make_venv() { # FOLDER VERSION
  local python
  if [[ -x "$1/bin/python" ]]; then
    is_python "$1/bin/python" "$2" || fail "$1 is not Python $2. Remove it and run this again."
    [[ -x "$1/bin/pip" ]] && return
  fi
  python="$(find_python "$2")" || fail "Rollcast needs Python $2, and none was found." \
    "Install it (apt-get install python$2-venv, or pyenv install $2) and run this again."
  "$python" -m venv "$1" >&2 ||
    fail "$python cannot make a virtual environment. Try: apt-get install python$2-venv"
}

# Runs INSTALLER with the folder, the lock file and any options, unless it has already succeeded.
# Callers that start together take turns; after an interruption, everything is installed afresh.
once() { # FOLDER VERSION LOCK INSTALLER
  local venv="$ROOT/$1" lock="$ROOT/requirements/$3.txt" wanted
  local stamp="$venv/.installed-$3" unfinished="$venv/.unfinished"
  [[ "$(uname -sm)" == "Linux x86_64" ]] ||
    fail "Rollcast needs Linux x86-64, which is all that Reverb is built for. This is $(uname -sm)."
  wanted="$(sha256sum "$lock" "$ROOT/setup.py")"
  is_current() {
    [[ -x "$venv/bin/python" && ! -e "$unfinished" && -e "$stamp" && "$(<"$stamp")" == "$wanted" ]]
  }
  is_current && return
  mkdir -p "$venv"
  (
    flock --timeout 1800 9 || fail "Another process has been setting up $venv for half an hour."
    is_current && exit
    echo "Setting up $1 from requirements/$3.txt, which can take a few minutes. Later runs skip this." >&2
    make_venv "$venv" "$2"
    grep -q '^nes-py==' "$lock" && need_compiler "$venv"
    local options=()
    [[ -e "$unfinished" ]] && options=(--force-reinstall)
    touch "$unfinished"
    "$4" "$venv" "$lock" "${options[@]}" >&2
    echo "$wanted" >"$stamp"
    rm "$unfinished"
  ) 9>"$venv/.turn"
}

install_with_pip() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:3}" -r "$2"
}

install_with_uv() {
  need_uv
  # Importing TensorFlow takes several times as long without compiled bytecode.
  "$UV" pip install --quiet --python "$1/bin/python" --no-deps --compile-bytecode "${@:3}" -r "$2"
}

install_product() {
  install_with_uv "$@"
  "$UV" pip install --quiet --python "$1/bin/python" --no-deps --reinstall --editable "$ROOT"
}

install_collector() {
  install_with_uv "$@"
  "$UV" pip install --quiet --python "$1/bin/python" --no-deps --reinstall \
    --editable "$ROOT/collector"
}

install_peers() {
  # pip finds a CPU build of torch where one is configured; otherwise it adds the CUDA libraries.
  "$1/bin/python" -m pip install --quiet "${@:3}" --constraint "$2" torch
  # Reinstalling torch with uv would swap that build out, so uv gets the other lines.
  install_with_uv "$1" <(grep -v '^torch==' "$2") "${@:3}"
}

need_compiler() { # FOLDER
  local headers
  headers="$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
  [[ -n "$(command -v g++)" && -e "$headers/Python.h" ]] ||
    fail "Mario's emulator is built from source, with g++ and the Python headers." \
      "Try: apt-get install g++ python3.11-dev"
}

need_uv() {
  once .venv-uv 3.11 uv install_with_pip
  # uv does not read pip's configuration, so hand it the mirror that pip would use.
  local pip=("$ROOT/.venv-uv/bin/python" -m pip) mirror
  mirror="${PIP_INDEX_URL:-$("${pip[@]}" config get global.index-url 2>/dev/null || true)}"
  [[ -z "$mirror" ]] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$mirror}"
}

need_product() { once .venv 3.11 product install_product; }
need_everything() { once .venv 3.11 all install_product; }
need_tasks() { once .venv 3.11 tasks install_with_uv; }
need_linters() { once .venv-lint 3.11 lint install_with_uv; }
need_other_python() { once .venv-other 3.13 other install_with_uv; }
need_collector() { once .venv-collector 3.13 collector install_collector; }
need_learner() { once .venv-learner 3.13 learner install_collector; }
need_notebook() { once .venv-notebook 3.11 notebook install_with_uv; }
need_rejax() { once .venv-rejax 3.11 rejax install_with_uv; }
need_peers() { once .venv-peers 3.11 peers install_peers; }
