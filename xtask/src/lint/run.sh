#!/bin/sh
# Run from the root of the checkout. Tools that Debian lacks, or has too old, go under target/lint.
set -eux
tools=$PWD/target/lint
each() {
    pattern=$1
    shift
    git ls-files -z --cached --others --exclude-standard "$pattern" | xargs -0 "$@"
}

[ -x "$tools/bin/pip" ] || /usr/bin/python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
npm install --silent --prefix "$tools" --save-exact eslint@9.39.5 @eslint/js@9.39.5 typescript@5.9.3 \
    @types/node@22.19.1

each '*.sh' shellcheck .ci/*
each '*.py' "$tools/bin/ruff" check --no-cache --line-length 120 --select E,W,F,I,B,UP,ANN
each '*.py' "$tools/bin/ruff" format --no-cache --line-length 120 --diff
# The libraries of grpc and systemd carry no types.
each '*.py' "$tools/bin/mypy" --cache-dir "$tools/mypy" --strict --ignore-missing-imports
each '*.*js' env NODE_PATH="$tools/node_modules" "$tools/node_modules/.bin/eslint" --config xtask/src/lint/eslint.cjs
each '*.js' "$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022
each '*.mjs' "$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 --module node16 \
    --typeRoots "$tools/node_modules/@types" --types node --skipLibCheck
each '*.c' gcc -fsyntax-only -Wall -Wextra -Werror
each '*.java' javac -Xlint:all -Werror -d "$tools/classes"
