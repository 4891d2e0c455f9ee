#!/bin/sh
# Stands between cargo and rustc. cargo's `-C metadata` is a hash that depends on where the source of
# `core` lies, and it ends up in every symbol. The package's name and version do as well.
for argument; do
    shift
    case $argument in
        metadata=*) argument="metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION" ;;
    esac
    set -- "$@" "$argument"
done
exec "$@"
