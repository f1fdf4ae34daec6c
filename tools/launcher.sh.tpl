#!/bin/sh
# Starts a Python program on the locked interpreter. Bazel's own launcher would need the host's Python too.
set -eu
runfiles=$0.runfiles
[ -d "$runfiles" ] || runfiles=$RUNFILES_DIR
runfiles=$(cd "$runfiles" && pwd)
main='%main%'
python='%python_binary%'
# Later versions of rules_python fill in these two instead, and their second stage adds the imports.
[ "${main#%}" = "$main" ] || main='%stage2_bootstrap%'
[ -n "$python" ] || python='%python_binary_actual%'
main=${main#*/../}  # a program of another repository is named by way of the main one
imports='%imports%'

# Each folder in _env/ sets the variable of its name: see env_directory.
for folder in "$runfiles"/_env/*; do
  [ ! -e "$folder" ] || export "${folder##*/}=$folder"
done

PYTHONPATH=
IFS=:
for folder in $imports '%workspace_name%' "${main%%/*}"; do
  PYTHONPATH=$PYTHONPATH${PYTHONPATH:+:}$runfiles/$folder
done
export PYTHONPATH PYTHONSAFEPATH=1 PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
exec "$runfiles/$python" "$runfiles/$main" "$@"
