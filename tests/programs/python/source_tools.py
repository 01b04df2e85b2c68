"""Runs the standard library's parser, tokenizer and difflib on its own sources, until killed."""

import ast
import difflib
import io
import itertools
import pathlib
import tokenize

print("ready", flush=True)
for path in itertools.cycle(sorted(pathlib.Path(ast.__file__).parent.glob("[a-z]*.py"))):
    source = path.read_text("utf-8")
    list(tokenize.generate_tokens(io.StringIO(source).readline))
    unparsed = ast.unparse(ast.parse(source))
    list(difflib.ndiff(source.splitlines()[:120], unparsed.splitlines()[:60]))
