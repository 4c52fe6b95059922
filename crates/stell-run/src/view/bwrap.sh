#!/bin/bash
# Stands in for bubblewrap, which cannot start inside a run: it runs the command and confines nothing further.
name=()
while (($#)); do
  case $1 in
    --help) echo 'usage: bwrap [--argv0 VALUE] [--perms OCTAL] [--as-pid-1] [OPTION]... -- COMMAND' && exit ;;
    --version) echo 'bubblewrap 0.11.0' && exit ;;
    --argv0) name=(-a "$2") ;;
    --chdir) cd "$2" || exit ;;
    --setenv) export "$2=$3" ;;
    --) shift && exec "${name[@]}" "$@" ;;
  esac
  shift
done
exit 1
